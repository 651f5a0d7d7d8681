/* Follows `extends`. The supervisor runs this on callers' text inside its event loop, so the number
 * of files, their size, depth and values, and the length of their names are all bounded. */
#include "lib/policy/policy.h"

#include "lib/policy/file.h"
#include "lib/policy/policy_fold.h"
#include "lib/text/spelling.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define VALUES_MAX 2048
#define SHOWN_NAME_MAX 256

/* A caller's files, then installed ones; each extends the next. */
struct chain {
    struct document documents[2 * POLICY_CHAIN_MAX];
    size_t count, own_count;
    bool lacks_base;
};

static void chain_done(struct chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        document_done(&chain->documents[i]);
}

/* Every origin repeats the name, so only the end of a very long one is kept. */
static const char *shown_name(const char *name)
{
    size_t length = strlen(name);

    name += length > SHOWN_NAME_MAX ? length - SHOWN_NAME_MAX : 0;
    while (length > SHOWN_NAME_MAX && (*name & 0xc0) == 0x80)
        name++;
    return name;
}

/* Parses one more file. `ret_extends->json` is NULL if it extends nothing. */
static int chain_add(struct chain *chain, const struct policy_file *file, struct node *ret_extends,
                     struct error *err)
{
    struct document *document = &chain->documents[chain->count++];
    const char *name = shown_name(file->name);

    *ret_extends = (struct node){ 0 };
    if (file->size > POLICY_FILE_MAX)
        return error_set(err, EINVAL, "%s is larger than %d bytes", name, (int)POLICY_FILE_MAX);
    if (document_parse(document, name, file->text, file->size, VALUES_MAX, err) < 0)
        return -EINVAL;
    if (!node_find(&document->root, "extends", ret_extends))
        return 0;
    return node_expect(ret_extends, JSON_STRING);
}

static int chain_add_installed(struct chain *chain, const struct policy_set *set,
                               const struct policy *installed, struct error *err)
{
    for (size_t depth = 1;; depth++) {
        struct policy_file file = { installed->path, installed->text, strlen(installed->text) };
        struct node extends;
        if (chain_add(chain, &file, &extends, err) < 0)
            return -EINVAL;
        if (!extends.json)
            return 0;
        if (depth == POLICY_CHAIN_MAX)
            return node_refuse(&extends, "\"extends\" goes in a circle or through over %d files",
                               POLICY_CHAIN_MAX);
        installed = policy_set_find(set, json_string_value(extends.json), err);
        if (!installed)
            return node_blame(&extends);
    }
}

static int chain_fold(const struct chain *chain, struct policy *policy)
{
    for (size_t i = chain->count; i-- > 0;) {
        unsigned flags =
            (i < chain->own_count ? FOLD_OWN : 0) | (chain->lacks_base ? FOLD_WITHOUT_BASE : 0);
        if (policy_fold(policy, &chain->documents[i], flags) < 0)
            return -EINVAL;
    }
    policy_finish(policy);
    return 0;
}

static struct policy *policy_new(const char *name, const struct policy_file *file)
{
    struct policy *policy = must_calloc(1, sizeof(*policy));

    policy->name = must_strdup(name);
    policy->path = must_strdup(file->name);
    policy->text = must(strndup(file->text, file->size));
    return policy;
}

bool policy_names_file(const char *name_or_file)
{
    const char *dot = strrchr(name_or_file, '.');

    return strchr(name_or_file, '/') || (dot && str_equal(dot, ".json"));
}

/* `ret_base` is the installed policy that the last file extends, or stays NULL. */
static int chain_add_own(struct chain *chain, const struct policy_set *set,
                         const struct policy_file *files, const struct policy **ret_base,
                         struct error *err)
{
    struct node extends = { 0 };
    size_t values = 0;

    for (size_t i = 0; i < chain->own_count; i++) {
        if (chain_add(chain, &files[i], &extends, err) < 0)
            return -EINVAL;
        values += chain->documents[i].value_count;
        if (values > VALUES_MAX)
            return node_refuse(&chain->documents[i].root,
                               "these files have more than %d values together", VALUES_MAX);
        bool wants_file = extends.json && policy_names_file(json_string_value(extends.json));
        if (wants_file && i + 1 == chain->own_count)
            return node_refuse(&extends, "the file that this extends was not sent with it");
        if (!wants_file && i + 1 < chain->own_count)
            return node_refuse(&chain->documents[i].root,
                               "another file was sent after this one, which extends no file");
    }
    chain->lacks_base = extends.json && !set;
    if (!extends.json || !set)
        return 0;
    *ret_base = policy_set_find(set, json_string_value(extends.json), err);
    return *ret_base ? chain_add_installed(chain, set, *ret_base, err) : node_blame(&extends);
}

int policy_from_files(const struct policy_set *set, const struct policy_file *files, size_t count,
                      struct policy **ret_policy, struct error *err)
{
    __attribute__((cleanup(chain_done))) struct chain chain = { .own_count = count };
    const struct policy *base = NULL;

    if (count == 0 || count > POLICY_CHAIN_MAX)
        return error_set(err, EINVAL, "a policy is made of 1 to %d files, not %zu",
                         POLICY_CHAIN_MAX, count);
    if (chain_add_own(&chain, set, files, &base, err) < 0)
        return -EINVAL;

    struct policy_file first = { shown_name(files[0].name), files[0].text, files[0].size };
    struct policy *policy = policy_new(first.name, &first);
    policy->base = base ? must_strdup(base->name) : NULL;
    if (chain_fold(&chain, policy) < 0) {
        policy_free(policy);
        return -EINVAL;
    }
    *ret_policy = policy;
    return 0;
}

int policy_file_extends(const struct policy_file *file, char **ret_extends, struct error *err)
{
    __attribute__((cleanup(chain_done))) struct chain chain = { 0 };
    struct node extends;

    if (chain_add(&chain, file, &extends, err) < 0)
        return -EINVAL;
    *ret_extends = extends.json ? must_strdup(json_string_value(extends.json)) : NULL;
    return 0;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    struct traced_list *lists[] = { &policy->read,     &policy->write,  &policy->protect,
                                    &policy->hide,     &policy->env,    &policy->hosts,
                                    &policy->requests, &policy->secrets };
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        strv_done(&lists[i]->values);
        strv_done(&lists[i]->origins);
    }
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        free(policy->limit_origins[limit]);
    free(policy->name);
    free(policy->base);
    free(policy->description);
    free(policy->path);
    free(policy->text);
    free(policy->workspace_origin);
    free(policy->syscalls);
    free(policy->syscalls_origin);
    free(policy);
}

/* Puts an installed file in the set, in place of one of the same name. set_fold completes it. */
static int set_put(struct policy_set *set, const struct policy_file *file, struct error *err)
{
    AUTO_FREE char *extends = NULL;
    AUTO_FREE char *name = must_strdup(basename(file->name));
    char *dot = strrchr(name, '.');
    size_t i = 0;

    /* Checked now, while its true size is known: the copy ends at a NUL. */
    if (policy_file_extends(file, &extends, err) < 0)
        return -EINVAL;
    if (dot)
        *dot = '\0';
    while (i < set->count && !str_equal(set->items[i]->name, name))
        i++;
    if (i < set->count)
        policy_free(set->items[i]);
    else
        set->items = (struct policy **)must(
            reallocarray((void *)set->items, ++set->count, sizeof(struct policy *)));
    set->items[i] = policy_new(name, file);
    set->items[i]->base = must_strdup(name);
    return 0;
}

/* Hands the set over if `r` and the folding of each policy are good, and frees it otherwise. */
static int set_fold(struct policy_set *set, int r, struct policy_set *ret_set, struct error *err)
{
    for (size_t i = 0; r >= 0 && i < set->count; i++) {
        __attribute__((cleanup(chain_done))) struct chain chain = { 0 };
        r = chain_add_installed(&chain, set, set->items[i], err);
        if (r >= 0)
            r = chain_fold(&chain, set->items[i]);
    }
    if (r < 0)
        policy_set_done(set);
    else
        *ret_set = *set;
    return r;
}

static int set_put_folder(struct policy_set *set, const char *folder, bool trusted,
                          struct error *err)
{
    AUTO_STRV struct strv names = { 0 };
    int r = file_list(folder, ".json", trusted, &names, err);

    for (size_t i = 0; r >= 0 && i < names.count; i++) {
        AUTO_FREE char *path = must_printf("%s/%s.json", folder, names.items[i]);
        AUTO_FREE char *text = NULL;
        size_t size = 0;
        r = file_load(path, POLICY_FILE_MAX, trusted, &text, &size, err);
        if (r >= 0)
            r = set_put(set, &(struct policy_file){ path, text, size }, err);
    }
    return r;
}

int policy_set_load(const struct strv *folders, bool trusted, struct policy_set *ret_set,
                    struct error *err)
{
    struct policy_set set = { 0 };
    int r = 0;

    for (size_t i = 0; r >= 0 && i < folders->count; i++)
        r = set_put_folder(&set, folders->items[i], trusted && i > 0, err);
    return set_fold(&set, r, ret_set, err);
}

int policy_set_from_files(const struct policy_file *files, size_t count, struct policy_set *ret_set,
                          struct error *err)
{
    struct policy_set set = { 0 };
    int r = 0;

    for (size_t i = 0; r >= 0 && i < count; i++)
        r = set_put(&set, &files[i], err);
    return set_fold(&set, r, ret_set, err);
}

const struct policy *policy_set_find(const struct policy_set *set, const char *name,
                                     struct error *err)
{
    for (size_t i = 0; i < set->count; i++)
        if (str_equal(set->items[i]->name, name))
            return set->items[i];

    AUTO_STRV struct strv names = { 0 };
    for (size_t i = 0; i < set->count; i++)
        strv_add(&names, set->items[i]->name);
    spelling_refuse(err, "policy", name, (const char *const *)names.items, names.count);
    return NULL;
}

void policy_set_done(struct policy_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        policy_free(set->items[i]);
    free((void *)set->items);
    *set = (struct policy_set){ 0 };
}
