/* Which of the caller's folders and links an automatic grant may rest on. */
#include "client/base/toolchains_survey.h"
#include "lib/path/path.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static const char *const shared_folders[] = { "/etc",     "/home",    "/media",    "/mnt",
                                              "/opt",     "/root",    "/srv",      "/tmp",
                                              "/var/lib", "/var/tmp", "/usr/local" };
static const char *const shared_in_home[] = { "/.cache", "/.config", "/.local/share",
                                              "/.local/state" };

bool survey_is_planted(const struct survey *survey, const struct way *way)
{
    for (size_t i = 0; i < way->links.count; i += 2)
        if (path_within_any(way->links.items[i], &survey->written))
            return true;
    return false;
}

bool survey_is_shared(const struct survey *survey, const char *real)
{
    const char *home = survey->home, *workspace = survey->workspace;

    for (size_t i = 0; i < ARRAY_LEN(shared_folders); i++)
        if (path_within(shared_folders[i], real))
            return true;
    if ((home && path_within(home, real)) ||
        (workspace && path_within(workspace, real) && !str_equal(workspace, real)))
        return true;
    for (size_t i = 0; home && path_within(real, home) && i < ARRAY_LEN(shared_in_home); i++)
        if (path_within(shared_in_home[i], real + strlen(home)))
            return true;
    return fnmatch("/home/*", real, FNM_PATHNAME) == 0;
}

/* Any project may have been an earlier call's workspace, so only links in the folders where people
 * and installers put them count as the caller's own. */
static bool is_own_folder(const struct survey *survey, const char *folder)
{
    const char *home = survey->home;
    const char *in_home = home && path_within(folder, home) ? folder + strlen(home) : "";

    for (size_t i = 0; in_home[0] && i < ARRAY_LEN(shared_in_home); i++)
        if (path_within(shared_in_home[i], in_home))
            return true;
    return (home && path_within(home, folder)) || str_equal(in_home, "/bin") ||
           str_equal(in_home, "/.local/bin") || str_equal(folder, "/") ||
           str_equal(folder, "/opt") || path_within(folder, "/usr") || path_within(folder, "/etc");
}

/* As from python to python3.12, or from current to v20: whoever made it had the target too. */
static bool is_sibling(const char *folder, const char *target)
{
    const char *name = path_within(target, folder) ? target + strlen(folder) : target;

    name += name != target && name[0] == '/';
    name += str_starts(name, "./") ? strlen("./") : 0;

    size_t length = strcspn(name, "/");
    return length > strspn(name, ".") && (!name[length] || !name[length + 1]);
}

bool survey_trusts(const struct survey *survey, const struct way *way)
{
    for (size_t i = 0; i < way->links.count; i += 2) {
        const char *link = way->links.items[i];
        AUTO_FREE char *folder = path_parent(link);
        if (!is_own_folder(survey, folder) &&
            (survey_is_shared(survey, folder) || !is_sibling(folder, way->links.items[i + 1])))
            return false;
    }
    return !survey_is_planted(survey, way);
}

char *survey_folder(const struct survey *survey, const char *named, const char *usual)
{
    const char *path = named && named[0] == '/' ? named : usual;

    if (!path || (path[0] != '/' && !survey->home))
        return NULL;

    AUTO_FREE char *whole =
        path[0] == '/' ? must_strdup(path) : must_printf("%s/%s", survey->home, path);
    AUTO_WAY struct way way = way_find(whole);
    if (!way.real || !S_ISDIR(way.mode) || !survey_trusts(survey, &way) ||
        survey_is_shared(survey, way.real))
        return NULL;
    return must_strdup(way.real);
}
