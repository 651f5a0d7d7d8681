/* The files that git's configuration names: its includes, and its hooks. */

#include "helper/git/config.h"
#include "helper/survey/search.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define INCLUDE_DEPTH_MAX 10 /* as in git */
#define LINK_STEPS 100       /* the mount plan has to follow it, and refuses too many */

static bool protects(const struct search *search, const char *rule)
{
    for (size_t i = 0; i < search->git_rule_count; i++)
        if (str_equal(search->git_rules[i]->path, rule))
            return true;
    return false;
}

/* The mount plan follows a link, and guards where it leads. It can do neither in /proc. */
static void protect(struct search *search, const char *path)
{
    AUTO_FREE char *tidy = path_resolve("/", path);
    AUTO_FREE char *in_view = path_in_view(search->plan, tidy);

    if (strlen(path) < PATH_MAX && !path_within(tidy, "/proc") && !path_within(tidy, "/dev"))
        search_note(search, FOUND_NAMED, HOLD_MOUNT, search->inside ? in_view : path, GIT_ORIGIN);
}

void search_protect_linked_hooks(struct search *search, const char *folder)
{
    AUTO_FREE char *real = search_follow(search, folder);
    struct stat status;
    bool is_seen = real && search_can_see(search, real) &&
                   search_stamp(search, STAMP_HOSTS_TIME, real, &status) == 0;
    AUTO_CLOSEDIR DIR *hooks = is_seen ? open_folder(real) : NULL;
    const struct dirent *entry;

    while ((entry = next_name(hooks)) &&
           search_afford(search, entry->d_type == DT_LNK ? LINK_STEPS : 1)) {
        AUTO_FREE char *path = entry->d_type == DT_LNK ? path_join(real, entry->d_name) : NULL;
        if (path)
            protect(search, path);
    }
}

/* Husky's hooks, in .husky/_, run the scripts beside that folder. */
void search_protect_hooks(struct search *search, const char *path)
{
    AUTO_FREE char *tidy = path_resolve("/", path);
    AUTO_FREE char *parent = path_parent(tidy);

    if (!protects(search, ".git/hooks") || !search_afford(search, LINK_STEPS))
        return;
    if (str_equal(strrchr(tidy, '/'), "/_") && str_equal(strrchr(parent, '/'), "/.husky")) {
        protect(search, parent);
        search_protect_linked_hooks(search, parent);
    }
    protect(search, strstr(path, "/..") ? path : tidy);
    search_protect_linked_hooks(search, tidy);
}

char *search_expand(const struct search *search, const char *value, const char *file)
{
    const char *home = search->spec->caller_home;

    if (!value || !value[0] || str_starts(value, "%(prefix)/"))
        return NULL;
    if (value[0] == '~')
        return value[1] == '/' && home && home[0] ? path_join(home, value + 2) : NULL;
    if (value[0] == '/' || !file)
        return must_strdup(value);
    AUTO_FREE char *folder = path_parent(file);
    return path_join(folder, value);
}

static bool is_in_grant(const struct search *search, const char *path)
{
    return path && mount_plan_find(search->plan, path);
}

char *search_locate(struct search *search, const char *path, bool *ret_is_tainted)
{
    AUTO_FOUND struct found at = { .fd = -1 };
    AUTO_STRV struct strv links = { 0 };
    struct stat status;
    bool is_missing = path_is_tidy(path) && stat_exact(path, &status) == -ENOENT; /* as most are */
    int r = is_missing ? -ENOENT : search_resolve(search, path, &at, &links);
    const char *end = is_missing ? path : at.missing ? at.missing : at.path;

    *ret_is_tainted = is_in_grant(search, end);
    for (size_t i = 0; i < links.count; i += 2) {
        *ret_is_tainted |= is_in_grant(search, links.items[i]);
        search_stamp(search, STAMP_HOSTS_TIME, links.items[i], &status);
    }
    if (*ret_is_tainted && protects(search, ".git/config"))
        protect(search, path);
    if (!end || search_stamp(search, STAMP_HOSTS_TIME, end, &status) < 0 ||
        !S_ISREG(status.st_mode))
        return NULL;
    search_afford(search, search->spec->rule_count / 8 * (1 + strlen(end) / BYTES_A_STEP));
    if ((r < 0 && !is_missing) || search_has_hidden_name(search, path) ||
        search_has_hidden_name(search, end) ||
        !(search_is_in_roots(search, end) || str_equal(path, SYSTEM_CONFIG)))
        return NULL;
    return must_strdup(end);
}

static void take_hooks(struct reader *reader, const char *value)
{
    AUTO_FREE char *path = search_expand(reader->search, value, NULL);

    if (path && path[0] == '/')
        search_protect_hooks(reader->search, path);
    else if (path && search_afford(reader->search, reader->hooks->count) &&
             !strv_contains(reader->hooks, path))
        strv_add(reader->hooks, path);
}

/* The condition of an include's key, "" if it has none, or NULL for any other key. */
static char *condition_of(const char *key)
{
    const char *last = strrchr(key, '.');
    size_t length = strlen("includeif.");

    if (str_equal(key, "include.path"))
        return must_strdup("");
    if (!str_starts(key, "includeif.") || last <= key + length || !str_equal(last, ".path"))
        return NULL;
    return must(strndup(key + length, (size_t)(last - key) - length));
}

// NOLINTNEXTLINE(misc-no-recursion): to INCLUDE_DEPTH_MAX
void reader_take_text(struct reader *reader, const char *path, const char *text)
{
    AUTO_GIT_CONFIG struct git_config config = { 0 };

    git_config_parse(text, strlen(text), &config);
    search_afford(reader->search, config.count);
    for (size_t i = 0; i < config.count && search_afford(reader->search, 0); i++) {
        const struct git_entry *entry = &config.entries[i];
        AUTO_FREE char *condition = condition_of(entry->key);
        AUTO_FREE char *included =
            condition ? search_expand(reader->search, entry->value, path) : NULL;
        if (included && reader->depth < INCLUDE_DEPTH_MAX) {
            struct reader inner = *reader;
            inner.depth++;
            inner.is_muted |=
                condition[0] && reader->applies && !reader->applies(reader, condition, path);
            reader_take_file(&inner, included);
        }
        if (str_equal(entry->key, "core.hookspath"))
            take_hooks(reader, entry->value);
        if (reader->visit && !reader->is_muted)
            reader->visit(reader, entry->key, entry->value);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): see above
void reader_take_file(struct reader *reader, const char *path)
{
    struct search *search = reader->search;
    struct reader inner = *reader;
    bool is_tainted = false;

    AUTO_FREE char *real = search_locate(search, path, &is_tainted);
    AUTO_FREE char *text = real ? search_read(search, real) : NULL;
    inner.is_tainted |= is_tainted;
    if (text)
        reader_take_text(&inner, path, text);
}
