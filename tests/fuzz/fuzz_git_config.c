/* The host's configuration, a jail's copy before and that copy after, with form feeds between. */
#include "helper/git/keys.h"
#include "helper/git/merge.h"

#include <stdlib.h>
#include <string.h>

#define WORKTREE "../w"

static void require(bool holds)
{
    if (!holds)
        abort();
}

static bool is_allowed(const struct git_entry *entry)
{
    return git_key_is_harmless(entry->key, entry->value) ||
           (str_equal(entry->key, "core.worktree") && entry->value &&
            str_equal(entry->value, WORKTREE));
}

static bool same_entry(const struct git_entry *a, const struct git_entry *b)
{
    return str_equal(a->key, b->key) &&
           (a->value && b->value ? str_equal(a->value, b->value) : a->value == b->value);
}

static const struct git_entry *next_of(const struct git_config *config, const char *key, size_t *at)
{
    while (*at < config->count)
        if (str_equal(config->entries[(*at)++].key, key))
            return &config->entries[*at - 1];
    return NULL;
}

static bool same_values(const struct git_config *a, const struct git_config *b, const char *key)
{
    for (size_t in_a = 0, in_b = 0;;) {
        const struct git_entry *left = next_of(a, key, &in_a), *right = next_of(b, key, &in_b);
        if (!left || !right || !same_entry(left, right))
            return !left && !right;
    }
}

enum { HOST, BEFORE, AFTER, RESULT, FILES };

/* A key has the host's values, or else the tool changed it and it has the tool's harmless ones. */
static void check_key(const struct git_config *files, const char *key)
{
    const struct git_entry *entry;
    bool changed = !same_values(&files[BEFORE], &files[AFTER], key);
    bool harmless = true;
    size_t count = 0;

    for (size_t at = 0; (entry = next_of(&files[AFTER], key, &at)); count++)
        harmless &= is_allowed(entry) && !str_equal(key, "core.bare"); /* it can only be removed */
    bool is_hosts = same_values(&files[RESULT], &files[HOST], key);
    bool is_tools = same_values(&files[RESULT], &files[AFTER], key);
    require(!changed || !harmless ? is_hosts : is_tools || (count == 0 && is_hosts));
}

static void check_merge(char *const *texts, struct strv *held)
{
    AUTO_FREE char *merged =
        git_config_merge(texts[HOST], texts[BEFORE], texts[AFTER], WORKTREE, held);
    struct git_config files[FILES] = { 0 };
    bool readable = true;

    for (size_t i = 0; i < RESULT; i++)
        readable &= git_config_parse(texts[i], strlen(texts[i]), &files[i]) == 0;
    require(readable == (merged != NULL));
    require(!merged || git_config_parse(merged, strlen(merged), &files[RESULT]) == 0);
    for (size_t i = 0; merged && i < FILES; i++)
        for (size_t k = 0; k < files[i].count; k++)
            check_key(files, files[i].entries[k].key);
    for (size_t i = 0; i < FILES; i++)
        git_config_done(&files[i]);
}

static void check_sift(const char *text, size_t size, struct strv *held)
{
    AUTO_FREE char *sifted = git_config_sift(text, size, WORKTREE, held);
    AUTO_GIT_CONFIG struct git_config config;

    require(git_config_parse(sifted ? sifted : text, sifted ? strlen(sifted) : size, &config) == 0);
    for (size_t i = 0; i < config.count; i++)
        require(is_allowed(&config.entries[i]));
    require(!sifted || !git_config_sift(sifted, strlen(sifted), WORKTREE, held));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 16 * KIB) /* the checks here are quadratic */
        return 0;

    AUTO_FREE char *copy = must(strndup((const char *)data, size));
    AUTO_STRV struct strv held = { 0 };
    char *texts[RESULT], *rest = copy;

    for (size_t i = 0; i < RESULT; i++) {
        char *feed = strchr(rest, '\f');
        texts[i] = rest;
        if (feed) {
            *feed = '\0';
            rest = feed + 1;
        }
    }
    check_merge(texts, &held);
    check_merge((char *[]){ texts[HOST], texts[HOST], texts[AFTER] }, &held);
    check_sift((const char *)data, size, &held);
    STRV_FOREACH (key, &held)
        for (const char *at = *key; *at; at++)
            require(*at >= ' ' && *at <= '~' && *at != '@' && *at != ':');
    return 0;
}
