#include "client/base/toolchains_path.h"

#include "client/base/options.h"
#include "client/base/toolchains_layouts.h"
#include "client/base/workspace_at.h"
#include "lib/base/layout.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENTRIES_MAX 256
#define FILES_MAX 4096 /* that are looked at in one folder */

/* Passed on if the jail can see some of the folder that they name. */
static const char *const folder_variables[] = { "JAVA_HOME", "GOROOT", "VIRTUAL_ENV",
                                                "CONDA_PREFIX", "HOMEBREW_PREFIX" };

struct search {
    struct survey *survey;
    struct strv entries; /* of the caller's PATH */
    struct strv kept;    /* of the jail's, by the host's names */
    struct strv linking; /* real folders whose links are still to be followed */
    struct strv lost;    /* programs that the jail may not reach */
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

static bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static bool is_reached(const struct survey *survey, const char *path)
{
    AUTO_WAY struct way way = way_find(path);

    return survey_reaches(survey, &way);
}

/* Any project may have been an earlier call's workspace, so only links in the folders where people
 * and installers put them count as the caller's own. */
static bool is_own_link(const struct survey *survey, const char *link)
{
    AUTO_FREE char *folder = must(strndup(link, (size_t)MAX(1, strrchr(link, '/') - link)));
    const char *home = survey->home;
    const char *in_home = home && path_within(folder, home) ? folder + strlen(home) : "";

    if (path_within_any(link, &survey->written))
        return false;
    return (home && path_within(home, folder)) || str_equal(in_home, "/bin") ||
           str_equal(in_home, "/.local") || str_equal(in_home, "/.local/bin") ||
           str_equal(folder, "/") || str_equal(folder, "/opt") || path_within(folder, "/usr") ||
           str_equal(folder, "/etc/alternatives");
}

/* A link in the folder that it leads into, as from python to python3.12, changes nothing. */
static bool is_trusted(const struct survey *survey, const struct way *way)
{
    for (size_t i = 0; i < way->links.count; i += 2) {
        const char *link = way->links.items[i];
        bool is_sibling = S_ISREG(way->mode) && !strchr(way->links.items[i + 1], '/') &&
                          !path_within_any(link, &survey->written);
        if (!is_sibling && !is_own_link(survey, link))
            return false;
    }
    return true;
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
        layouts_grant_target(survey, way.real, may_trust && is_trusted(survey, &way));
    if (grant_way(survey, path, &way))
        return must_strdup(way.real);
    strv_add(&search->lost, path);
    return NULL;
}

/* The Python that the virtual environment around `folder` was made from. */
static void grant_base(struct search *search, const char *folder)
{
    AUTO_FREE char *file = must_printf("%s/../pyvenv.cfg", folder);
    AUTO_FREE char *text = survey_read(file);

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
            (path_within(target, "/usr") && is_reached(search->survey, target)))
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
    else if (is_trusted(survey, &way))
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
    return is_reached(survey, above);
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
        AUTO_FREE char *before = path;
        AUTO_FREE char *in_jail = path_in_jail(request, *entry);
        path = before ? must_printf("%s:%s", before, in_jail) : must_strdup(in_jail);
    }
    if (!path || str_equal(path, JAIL_PATH))
        return;

    AUTO_FREE char *whole = layout_jail_path(path, home ? home : JAIL_HOME);
    options_default_variable(request, "PATH", whole);
}

static void pass_folders(struct survey *survey)
{
    for (size_t i = 0; i < ARRAY_LEN(folder_variables); i++) {
        const char *folder = getenv(folder_variables[i]);
        AUTO_FREE char *programs = folder ? must_printf("%s/bin", folder) : NULL;
        if (folder && folder[0] == '/' && is_kept(survey, programs))
            survey_pass_path(survey, folder_variables[i], folder);
    }
}

/* With a `survey`, as the jail would. */
static char *find_program(const struct strv *entries, const char *name, const struct survey *survey)
{
    STRV_FOREACH (entry, entries) {
        char *path = must_printf("%s/%s", *entry, name);
        if (is_program(path) && (!survey || path[0] != '/' || is_reached(survey, path)))
            return path;
        free(path);
    }
    return NULL;
}

static bool is_on(const struct strv *entries, const char *program)
{
    AUTO_FREE char *folder = must(strndup(program, (size_t)(strrchr(program, '/') - program)));

    return strv_contains(entries, folder);
}

/* A program that is only missing needs no notice: the call fails, and says why. */
static void compare(const struct search *search, const char *name)
{
    AUTO_FREE char *callers = find_program(&search->entries, name, NULL);

    if (!callers || (is_reached(search->survey, callers) && is_on(&search->kept, callers)))
        return;

    AUTO_FREE char *jails = find_program(&search->kept, name, search->survey);
    AUTO_FREE char *real = jails && !str_equal(callers, jails) ? realpath(callers, NULL) : NULL;
    AUTO_FREE char *other = real ? realpath(jails, NULL) : NULL;

    if (!other || str_equal(real, other))
        return;
    if (callers[0] != '/')
        survey_notice(search->survey, "%s is %s in the jail, whose PATH lacks \".\"; write %s",
                      name, jails, callers);
    else
        survey_notice(search->survey,
                      "%s is %s in the jail, and not your %s, since %s is outside its view; if "
                      "you trust it, grant it with --read",
                      name, jails, callers, real);
}

static bool is_name_part(char letter)
{
    return isalnum((unsigned char)letter) || (letter && strchr("._-+/", letter));
}

static bool mentions(char *const *command, const char *name)
{
    for (char *const *word = command; *word; word++)
        for (const char *at = *word; (at = strstr(at, name)); at++)
            if ((at == *word || !is_name_part(at[-1])) && !is_name_part(at[strlen(name)]))
                return true;
    return !command[0];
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
    pass_folders(survey);
    set_path(&search);
    if (!is_chosen && command[0] && !strchr(command[0], '/'))
        compare(&search, command[0]);
    STRV_FOREACH (program, &search.lost)
        if (!is_chosen && !survey->notice && mentions(command, strrchr(*program, '/') + 1))
            compare(&search, strrchr(*program, '/') + 1);
    strv_done(&search.entries);
    strv_done(&search.kept);
    strv_done(&search.linking);
    strv_done(&search.lost);
}
