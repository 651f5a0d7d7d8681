#include "client/base/toolchains_path.h"

#include "client/base/options.h"
#include "client/base/toolchains_command.h"
#include "client/base/toolchains_layouts.h"
#include "client/base/toolchains_lost.h"
#include "client/base/workspace_at.h"
#include "lib/base/layout.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENTRIES_MAX 256
#define FILES_MAX 4096 /* that are looked at in one folder */

/* Passed on if the jail can see some of the folder that they name. */
static const struct {
    const char *name;
    const char *program; /* which builds find through the variable, and not on PATH */
} folder_variables[] = {
    { "JAVA_HOME", "java" },  { "GOROOT", "go" },          { "VIRTUAL_ENV", NULL },
    { "CONDA_PREFIX", NULL }, { "HOMEBREW_PREFIX", NULL },
};

static void add_entries(struct strv *entries, const char *path)
{
    AUTO_FREE char *copy = must_strdup(path);

    for (char *rest = copy, *entry; (entry = strsep(&rest, ":"));) {
        for (size_t length = strlen(entry); length > 1 && entry[length - 1] == '/'; length--)
            entry[length - 1] = '\0';
        if (!strv_contains(entries, entry[0] ? entry : "."))
            strv_add(entries, entry[0] ? entry : ".");
    }
}

/* The supervisor refuses a grant through a link that a tool can write, so the rest of the way is
 * named from that link's target. */
static bool grant_way(struct survey *survey, const char *name, const struct way *way)
{
    for (size_t i = 0; i < way->links.count; i += 2)
        if (path_within_any(way->links.items[i], &survey->written))
            name = way->links.items[i + 1];

    AUTO_WAY struct way rest = way_find(name);
    if (rest.real && str_equal(rest.real, way->real))
        survey_grant_links(survey, name, &rest);
    return survey_reaches(survey, way);
}

/* Returns the real program if it took a grant to reach it. */
static char *follow(struct search *search, const char *path, bool may_trust)
{
    struct survey *survey = search->survey;
    AUTO_WAY struct way way = way_find(path);

    if (!way.real || survey_reaches(survey, &way) || !is_program(way.real))
        return NULL;
    if (!survey_sees(survey, way.real))
        layouts_grant_target(survey, way.real, may_trust && survey_trusts(survey, &way));
    if (grant_way(survey, path, &way))
        return must_strdup(way.real);
    strv_add(&search->lost, path);
    return NULL;
}

/* The Python that the virtual environment around `folder` was made from. */
static void grant_base(struct search *search, const char *folder)
{
    AUTO_FREE char *file = must_printf("%s/../pyvenv.cfg", folder);
    AUTO_FREE char *text = read_small_file(file);

    if (!text)
        return;

    AUTO_FREE char *python = must_printf("%s/python", folder);
    free(follow(search, python, false));
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (str_starts(line, "home = /")) {
            AUTO_FREE char *base = must_printf("%s/python3", strchr(line, '/'));
            free(follow(search, base, false));
            break;
        }
}

/* A link to a neighbour needs nothing of its own, nor does a relative one in a project. */
static void follow_links(struct search *search, const char *folder)
{
    bool is_written = path_within_any(folder, &search->survey->written);
    AUTO_CLOSEDIR DIR *stream = opendir(folder);
    const struct dirent *file;

    for (int i = 0; stream && i < FILES_MAX && (file = readdir(stream)); i++) {
        char target[PATH_MAX] = "";
        if ((file->d_type != DT_LNK && file->d_type != DT_UNKNOWN) ||
            readlinkat(dirfd(stream), file->d_name, target, sizeof(target) - 1) < 0 ||
            !strchr(target, '/') || (is_written && target[0] != '/') ||
            (path_within(target, "/usr") && survey_reaches_name(search->survey, target)))
            continue;

        AUTO_FREE char *link = must_printf("%s/%s", folder, file->d_name);
        AUTO_FREE char *real = follow(search, link, true);
        if (real) {
            *strrchr(real, '/') = '\0';
            grant_base(search, real);
        }
    }
}

static void lose_folder(struct search *search, const char *entry)
{
    AUTO_CLOSEDIR DIR *stream = opendir(entry);
    const struct dirent *file;

    for (int i = 0; stream && i < FILES_MAX && (file = readdir(stream)); i++)
        if (file->d_type != DT_DIR)
            strv_take(&search->lost, must_printf("%s/%s", entry, file->d_name));
}

/* These hold too many links to follow for each call. */
static bool is_distributions(const char *folder)
{
    const char *name = str_starts(folder, "/usr/") ? folder + strlen("/usr") : folder;

    return str_equal(name, "/bin") || str_equal(name, "/sbin");
}

static void grant_entry(struct search *search, const char *entry)
{
    struct survey *survey = search->survey;
    AUTO_WAY struct way way = way_find(entry);
    size_t withheld = survey->withheld;
    bool has_links = false;

    if (!way.real || !S_ISDIR(way.mode) || is_distributions(way.real))
        return;
    if (str_equal(way.real, "/usr/local/bin") || str_equal(way.real, "/usr/local/sbin"))
        has_links = true;
    else if (survey_trusts(survey, &way))
        has_links = layouts_grant_entry(survey, way.real);
    else
        layouts_grant_target(survey, way.real, false);

    bool reached = grant_way(survey, entry, &way);
    if (reached)
        grant_base(search, way.real);
    if (survey->withheld > withheld)
        survey_notice(survey,
                      "the jail lacks %s%s from your PATH, so a program may be missing or another "
                      "one: %s; --no-toolchains does without your PATH",
                      reached ? "a part of what belongs to " : "", entry,
                      survey->bounded ? "the supervisor does not allow you that grant"
                                      : "it takes too many grants");
    if (!reached)
        lose_folder(search, entry);
    else if (has_links)
        strv_add(&search->linking, way.real);
}

static bool has_granted_program(const struct survey *survey, const char *entry)
{
    STRV_FOREACH (path, &survey->seen)
        if (path_within(*path, entry) && strrchr(*path, '/') == *path + strlen(entry) &&
            is_program(*path))
            return true;
    return false;
}

/* What is missing now may be made in a grant later. A relative entry means the same in the jail. */
static bool is_kept(const struct survey *survey, const char *entry)
{
    AUTO_WAY struct way way = way_find(entry);

    if (entry[0] != '/')
        return !str_equal(entry, ".") && entry[0] != '~';
    if (way.real)
        return survey_reaches(survey, &way) || has_granted_program(survey, entry);

    AUTO_FREE char *above = must_strdup(entry);
    while (above[0] && access(above, F_OK) < 0)
        *strrchr(above, '/') = '\0';
    return survey_reaches_name(survey, above);
}

/* What `go install` makes in a jail lands in the jail's home. */
static void add_install_folder(const struct search *search, char **path, const char *jail_home,
                               const char *folder)
{
    const char *home = json_string_value(json_object_get(search->survey->request, "callerHome"));
    AUTO_FREE char *callers = home ? must_printf("%s/%s", home, folder) : NULL;

    if (callers && strv_contains(&search->entries, callers) && !strchr(jail_home, ':')) {
        AUTO_FREE char *before = *path;
        *path = must_printf("%s:%s/%s", before, jail_home, folder);
    }
}

/* The caller's in its order, less what the jail cannot see, then the rest of the jail's. */
static void set_path(struct search *search)
{
    json_t *request = search->survey->request;
    const char *home = json_string_value(json_object_get(request, "home"));
    AUTO_STRV struct strv standard = { 0 };
    AUTO_FREE char *path = NULL;

    add_entries(&standard, JAIL_PATH);
    STRV_FOREACH (entry, &search->entries) {
        json_auto_t *as_utf8 = json_string(*entry);
        if (as_utf8 && (strv_contains(&standard, *entry) || is_kept(search->survey, *entry)))
            strv_add(&search->kept, *entry);
    }
    add_entries(&search->kept, JAIL_PATH);
    STRV_FOREACH (entry, &search->kept) {
        AUTO_FREE char *in_jail = path_in_jail(request, *entry);
        colon_list_add(&path, in_jail);
    }
    if (!path || str_equal(path, JAIL_PATH))
        return;

    AUTO_FREE char *whole = layout_jail_path(path, home ? home : JAIL_HOME);
    for (const char *const *folder = LIST("go/bin", ".cargo/bin"); *folder; folder++)
        add_install_folder(search, &whole, home ? home : JAIL_HOME, *folder);
    options_default_variable(request, "PATH", whole);
}

static void pass_folders(struct search *search, bool tells)
{
    for (size_t i = 0; i < ARRAY_LEN(folder_variables); i++) {
        const char *name = folder_variables[i].name, *folder = getenv(name);
        if (!folder || folder[0] != '/' || options_sets_variable(search->survey->request, name))
            continue;

        const char *wanted = folder_variables[i].program;
        AUTO_FREE char *programs = must_printf("%s/bin", folder);
        AUTO_FREE char *program = wanted ? must_printf("%s/%s", programs, wanted) : NULL;
        if (program)
            free(follow(search, program, true));
        if (is_kept(search->survey, programs))
            survey_pass_path(search->survey, name, folder);
        else if (tells && program && is_program(program))
            survey_notice_outside(search->survey, name, folder);
    }
}

/* It brings no grant: what belongs to a program on PATH has come with that. */
static void pass_libraries(struct survey *survey, bool tells)
{
    const char *variable = "LD_LIBRARY_PATH", *named = getenv(variable);
    AUTO_STRV struct strv entries = { 0 };
    AUTO_FREE char *value = NULL;

    if (named && !options_sets_variable(survey->request, variable))
        add_entries(&entries, named);
    STRV_FOREACH (entry, &entries) {
        if (survey_reaches_name(survey, *entry)) {
            AUTO_FREE char *in_jail = path_in_jail(survey->request, *entry);
            colon_list_add(&value, in_jail);
        } else if (tells && (*entry)[0] == '/' && access(*entry, F_OK) == 0) {
            survey_notice_outside(survey, variable, *entry);
        }
    }
    options_default_variable(survey->request, variable, value);
}

void toolchains_add_path(struct survey *survey, char *const *command)
{
    const char *path = getenv("PATH");
    bool is_chosen = options_sets_variable(survey->request, "PATH");
    struct search search = { .survey = survey };

    if (path)
        add_entries(&search.entries, path);
    for (size_t i = 0; i < MIN(search.entries.count, ENTRIES_MAX); i++)
        if (!is_distributions(search.entries.items[i]))
            grant_entry(&search, search.entries.items[i]);
    layouts_grant_managed(survey, &search.entries);
    STRV_FOREACH (folder, &search.linking)
        follow_links(&search, *folder);
    pass_folders(&search, !command_is_plain(command));
    set_path(&search);
    if (!is_chosen)
        lost_tell(&search, command);
    pass_libraries(survey, !command_is_plain(command));
    strv_done(&search.entries);
    strv_done(&search.kept);
    strv_done(&search.linking);
    strv_done(&search.lost);
}
