/* What the jail's git gets of the host's and the caller's configuration. */

#include "helper/git/config.h"
#include "helper/git/keys.h"
#include "helper/survey/search.h"
#include "lib/base/layout.h"
#include "lib/wildcard/wildcard.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define CONDITION_MAX 512
#define SETTINGS_MAX (64 * KIB)

/* Files of patterns, which the jail gets as they are. */
static const struct carried {
    const char *key, *usual, *in_jail;
    enum finding_kind kind;
} carried[] = {
    { "core.excludesfile", "ignore", JAIL_GIT_IGNORES, FOUND_IGNORES },
    { "core.attributesfile", "attributes", JAIL_GIT_ATTRIBUTES, FOUND_ATTRIBUTES },
};

struct settings {
    FILE *out;
    const char *git_folder;
    bool is_repositorys; /* the jail's git reads that file itself, but may lack what it includes */
    struct strv filters; /* that stay behind */
    struct {
        char *value;
        bool is_tainted;
    } files[ARRAY_LEN(carried)];
};

static void print_filter(FILE *out, const char *filter, const char *step, const char *value)
{
    AUTO_FREE char *key = must_printf("%s.%s", filter, step);

    git_config_print(out, key, value);
}

/* A filter's command stays behind, and git would store other content without a word. */
static void replace_filter(struct settings *settings, const char *key, const char *value)
{
    static const char fails[] = "echo 'This filter is in the global configuration, which a jail "
                                "lacks; set it in the repository, outside the jail.' >&2; false";
    const char *step = strrchr(key, '.') + 1;
    AUTO_FREE char *filter = must(strndup(key, (size_t)(step - 1 - key)));
    bool is_lfs = str_equal(filter, "filter.lfs"), is_both = str_equal(step, "process");

    if (!value || !value[0] || str_equal(value, "cat") ||
        !(is_both || str_equal(step, "clean") || str_equal(step, "smudge")))
        return;
    if (!strv_contains(&settings->filters, filter)) {
        strv_add(&settings->filters, filter);
        print_filter(settings->out, filter, "required", "true");
        print_filter(settings->out, filter, "clean", is_lfs ? "git-lfs clean -- %f" : "cat");
        print_filter(settings->out, filter, "smudge", is_lfs ? "git-lfs smudge -- %f" : "cat");
    }
    if (!is_lfs && (is_both || step[0] == 'c'))
        print_filter(settings->out, filter, "clean", fails);
    if (!is_lfs && (is_both || step[0] == 's'))
        print_filter(settings->out, filter, "smudge", fails);
}

static void visit(struct reader *reader, const char *key, const char *value)
{
    struct settings *settings = reader->data;
    AUTO_FREE char *hooks =
        str_equal(key, "core.hookspath") ? search_expand(reader->search, value, NULL) : NULL;

    if (settings->is_repositorys && reader->depth == 0)
        return;
    if (ftell(settings->out) > (long)SETTINGS_MAX)
        reader->search->findings->n.is_cut = true;
    else if (hooks || git_key_comes_along(key, value))
        git_config_print(settings->out, key, hooks ? hooks : value);
    else if (str_starts(key, "filter.") && strrchr(key, '.') > strchr(key, '.'))
        replace_filter(settings, key, value);
    for (size_t i = 0; value && i < ARRAY_LEN(carried); i++) {
        if (!str_equal(key, carried[i].key))
            continue;
        free(settings->files[i].value);
        settings->files[i].value = must_strdup(value);
        settings->files[i].is_tainted = reader->is_tainted;
    }
}

static bool matches(const char *before, const char *pattern, const char *text, bool folds_case)
{
    bool is_folder = pattern[0] && pattern[strlen(pattern) - 1] == '/';
    AUTO_FREE char *whole = must_printf("%s%s%s", before, pattern, is_folder ? "**" : "");
    AUTO_FREE char *copy = must_strdup(text);

    for (char *c = whole; folds_case && *c; c++)
        *c = (char)tolower((uint8_t)*c);
    for (char *c = copy; folds_case && *c; c++)
        *c = (char)tolower((uint8_t)*c);
    return wildcard_matches(whole, copy);
}

/* The home may be named through a link. */
static bool is_git_folder_in(const struct reader *reader, const char *pattern, const char *file,
                             bool folds_case)
{
    const struct settings *settings = reader->data;
    const char *home = reader->search->spec->caller_home;
    AUTO_FREE char *folder = str_starts(pattern, "./")           ? path_parent(file)
                             : str_starts(pattern, "~/") && home ? must_strdup(home)
                                                                 : NULL;
    AUTO_FREE char *real = folder ? search_follow(reader->search, folder) : NULL;

    return folder ? real && matches(real, pattern + 1, settings->git_folder, folds_case)
                  : matches(pattern[0] == '/' ? "" : "/**/", pattern, settings->git_folder,
                            folds_case);
}

static char *read_own(const struct reader *reader, const char *folder, const char *name)
{
    AUTO_FREE char *path = path_join(folder, name);
    struct stat status;

    return search_can_see(reader->search, folder) && stat_exact(path, &status) == 0 &&
                   search_stamp(reader->search, STAMP_HOSTS_TIME, path, &status) == 0
               ? search_read(reader->search, path)
               : NULL;
}

static bool is_on_branch(const struct reader *reader, const char *pattern)
{
    const struct settings *settings = reader->data;
    AUTO_FREE char *head = read_own(reader, settings->git_folder, "HEAD");

    if (head)
        head[strcspn(head, "\n")] = '\0';
    return head && strlen(head) < PATH_MAX && matches("ref: refs/heads/", pattern, head, false);
}

static bool has_remote(const struct reader *reader, const char *pattern)
{
    const struct settings *settings = reader->data;
    AUTO_FREE char *common = common_folder(settings->git_folder);
    AUTO_FREE char *text = read_own(reader, common ? common : settings->git_folder, "config");
    AUTO_GIT_CONFIG struct git_config config = { 0 };
    bool found = false;

    if (text)
        git_config_parse(text, strlen(text), &config);
    for (size_t i = 0; i < config.count; i++) {
        const struct git_entry *entry = &config.entries[i];
        found |= search_afford(reader->search, 1) && entry->value &&
                 strlen(entry->value) < PATH_MAX && str_starts(entry->key, "remote.") &&
                 str_equal(strrchr(entry->key, '.'), ".url") &&
                 matches("", pattern, entry->value, false);
    }
    return found;
}

static const char *after(const char *text, const char *prefix)
{
    return str_starts(text, prefix) ? text + strlen(prefix) : NULL;
}

/* Each is judged once, for the workspace's repository. */
static bool applies(struct reader *reader, const char *condition, const char *file)
{
    const char *pattern;

    if (!((struct settings *)reader->data)->git_folder || strlen(condition) > CONDITION_MAX ||
        !search_afford(reader->search, strlen(condition)))
        return false;
    if ((pattern = after(condition, "gitdir:")))
        return is_git_folder_in(reader, pattern, file, false);
    if ((pattern = after(condition, "gitdir/i:")))
        return is_git_folder_in(reader, pattern, file, true);
    if ((pattern = after(condition, "onbranch:")))
        return is_on_branch(reader, pattern);
    return (pattern = after(condition, "hasconfig:remote.*.url:")) && has_remote(reader, pattern);
}

/* A file of ~/.config/git, wherever that is; or NULL. */
static char *usual_file(const struct search *search, const char *name)
{
    const char *moved = search->spec->config_home;
    AUTO_FREE char *path = must_printf("%s/git/%s", moved && moved[0] ? moved : "~/.config", name);

    return search_expand(search, path, NULL);
}

/* A tool that can write the name could have any file copied in. So then the jail's git gets only
 * the name, and reads what the jail can. */
static void carry(struct search *search, struct settings *settings, size_t index)
{
    const char *value = settings->files[index].value;
    AUTO_FREE char *path =
        value ? search_expand(search, value, NULL) : usual_file(search, carried[index].usual);
    bool is_tainted = false;
    AUTO_FREE char *real = path && path[0] == '/' ? search_locate(search, path, &is_tainted) : NULL;

    is_tainted |= settings->files[index].is_tainted;
    AUTO_FREE char *text = real && !is_tainted ? search_read(search, real) : NULL;
    if (text)
        findings_add(search->findings, carried[index].kind, HOLD_NONE, "", "", text);
    if (text || (path && (is_tainted || path[0] != '/')))
        git_config_print(settings->out, carried[index].key, text ? carried[index].in_jail : path);
    free(settings->files[index].value);
}

static void read_global_files(struct reader *reader)
{
    const char *named = reader->search->spec->git_config;
    bool is_moved = named && named[0];
    AUTO_FREE char *first = is_moved ? NULL : usual_file(reader->search, "config");
    AUTO_FREE char *last = search_expand(reader->search, is_moved ? named : "~/.gitconfig", NULL);

    reader_take_file(reader, SYSTEM_CONFIG);
    if (first)
        reader_take_file(reader, first);
    if (last)
        reader_take_file(reader, last);
}

/* The search for repositories sees to its hooks. */
static void read_includes_of_repository(struct reader reader, struct settings *settings)
{
    AUTO_FREE char *common = common_folder(settings->git_folder);
    AUTO_FREE char *path = path_join(common ? common : settings->git_folder, "config");
    AUTO_FREE char *text = read_own(&reader, common ? common : settings->git_folder, "config");
    AUTO_STRV struct strv hooks = { 0 };

    settings->is_repositorys = reader.is_tainted = true;
    reader.hooks = &hooks;
    if (text)
        reader_take_text(&reader, path, text);
}

void search_settings(struct search *search, const char *git_folder)
{
    AUTO_STRV struct strv hooks = { 0 };
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    struct settings settings = { must(open_memstream(&text, &size)), .git_folder = git_folder };
    struct reader reader = { visit, applies, search, &settings, .hooks = &hooks };

    read_global_files(&reader);
    if (git_folder)
        read_includes_of_repository(reader, &settings);
    strv_done(&settings.filters);
    for (size_t i = 0; i < ARRAY_LEN(carried); i++)
        carry(search, &settings, i);
    fclose(settings.out);
    if (size > 0)
        findings_add(search->findings, FOUND_SETTINGS, HOLD_NONE, "", "", must(text));
    STRV_FOREACH (path, &hooks)
        findings_add(search->findings, FOUND_GLOBAL_HOOKS, HOLD_NONE, *path, "", "");
}
