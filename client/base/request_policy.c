#include "client/base/request_policy.h"

#include "lib/policy/own_files.h"

#include <errno.h>

static int set_files(json_t *request, const char *path, struct error *err)
{
    __attribute__((cleanup(own_files_done))) struct own_files files = { 0 };
    json_auto_t *array = must(json_array());

    if (own_files_load(&files, path, err) < 0)
        return -err->code;
    for (const struct policy_file *file = files.items; file < files.items + files.count; file++) {
        json_t *item = json_pack("{s:s, s:s%}", "name", file->name, "text", file->text, file->size);
        if (json_array_append_new(array, item) < 0)
            return error_set(err, EINVAL, "%s: the name or the text is not UTF-8", file->name);
    }
    json_object_del(request, "policy");
    json_object_set(request, "policyFiles", array);
    return 0;
}

int request_policy_set(json_t *request, const char *name_or_file, struct error *err)
{
    if (policy_names_file(name_or_file))
        return set_files(request, name_or_file, err);
    json_object_del(request, "policyFiles");
    if (json_object_set_new(request, "policy", json_string(name_or_file)) < 0)
        return error_set(err, EINVAL, "\"%s\" is not UTF-8", name_or_file);
    return 0;
}

struct policy_file *policy_files_from_json(const json_t *array, const char *name_key)
{
    struct policy_file *files = must_calloc(json_array_size(array), sizeof(*files));

    for (size_t i = 0; i < json_array_size(array); i++) {
        files[i] = (struct policy_file){ "", "", 0 };
        json_unpack(json_array_get(array, i), "{s:s, s:s%}", name_key, &files[i].name, "text",
                    &files[i].text, &files[i].size);
    }
    return files;
}

int request_policy_fold(const json_t *request, const struct policy_set *set,
                        struct policy **ret_policy, struct error *err)
{
    const json_t *array = json_object_get(request, "policyFiles");
    AUTO_FREE struct policy_file *files = policy_files_from_json(array, "name");

    return policy_from_files(set, files, json_array_size(array), ret_policy, err);
}

/* NULL if there are no files, or if they have a mistake, which the supervisor will report. */
static struct policy *own_policy(const json_t *request)
{
    struct policy *policy = NULL;
    struct error ignored;

    if (json_object_get(request, "policyFiles"))
        request_policy_fold(request, NULL, &policy, &ignored);
    return policy;
}

bool request_policy_sets_limit(const json_t *request, enum limit limit)
{
    struct policy *policy = own_policy(request);
    bool found = policy && policy->limit_is_own[limit];

    policy_free(policy);
    return found;
}

bool request_policy_sets_variable(const json_t *request, const char *name)
{
    struct policy *policy = own_policy(request);
    AUTO_FREE char *prefix = must_printf("%s=", name);
    bool found = false;

    for (size_t i = 0; policy && i < policy->env.values.count; i++)
        found |= str_starts(policy->env.values.items[i], prefix);
    policy_free(policy);
    return found;
}

void request_policy_list_writes(const json_t *request, struct strv *paths)
{
    struct policy *policy = own_policy(request);

    if (policy)
        strv_add_all(paths, &policy->write.values);
    policy_free(policy);
}
