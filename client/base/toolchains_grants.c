/* The only ways to add a path to a request, within its room and the ceiling. */
#include "client/base/options.h"
#include "client/base/toolchains_survey.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

static const char *const never_granted[] = { "/run", "/proc", "/sys", "/dev", "/jail" };
static const char *const key_folders[] = { "*/.ssh", "*/.gnupg", "*/.aws" };

static bool append(struct survey *survey, const char *field, const char *path)
{
    json_t *text = json_string(path); /* NULL unless it is UTF-8 */

    if (!text)
        return false;
    json_array_append_new(options_member(survey->request, field, json_array), text);
    survey->room--;
    survey->added++;
    return true;
}

static bool is_allowed(struct survey *survey, const char *real)
{
    for (size_t i = 0; i < ARRAY_LEN(never_granted); i++)
        if (path_within(real, never_granted[i]) && !str_starts(real, "/dev/shm/") &&
            !str_starts(real, "/run/media/"))
            return false;
    for (size_t i = 0; i < ARRAY_LEN(key_folders); i++)
        if (fnmatch(key_folders[i], real, FNM_LEADING_DIR) == 0)
            return false;
    if (path_within_any(real, &survey->hidden) || access(real, R_OK) < 0)
        return false;
    if (survey->room > 0 && (!survey->bounded || path_within_any(real, &survey->roots)))
        return true;
    survey->withheld++;
    return false;
}

bool survey_add(struct survey *survey, const char *field, const char *real)
{
    return is_allowed(survey, real) && append(survey, field, real);
}

bool survey_grant(struct survey *survey, const char *real)
{
    if (survey_sees(survey, real))
        return true;
    if (survey_is_shared(survey, real) || !survey_add(survey, "read", real))
        return false;
    strv_add(&survey->seen, real);
    return true;
}

/* The supervisor copies the links that lead to a grant. */
bool survey_grant_links(struct survey *survey, const char *name, const struct way *way)
{
    if (survey_reaches(survey, way))
        return true;
    if (!way->real || !survey_sees(survey, way->real) || survey_is_planted(survey, way) ||
        !is_allowed(survey, way->real) || !append(survey, "read", name))
        return false;
    for (size_t i = 0; i < way->links.count; i += 2)
        strv_add(&survey->seen, way->links.items[i]);
    return true;
}

bool survey_grant_parts(struct survey *survey, const char *folder, const char *const *parts)
{
    AUTO_STRV struct strv paths = { 0 };
    AUTO_STRV struct strv linked = { 0 };
    bool any = false;

    list_parts(folder, parts, &paths);
    STRV_FOREACH (path, &paths) {
        AUTO_WAY struct way way = way_find(*path);
        if (way.links.count > 0)
            strv_add(&linked, *path);
        else if (way.real && (S_ISDIR(way.mode) || S_ISREG(way.mode)))
            any |= survey_grant(survey, way.real);
    }
    STRV_FOREACH (path, &linked) {
        AUTO_WAY struct way way = way_find(*path);
        if (way.real && path_within(way.real, folder))
            survey_grant_links(survey, *path, &way);
    }
    return any;
}

static bool is_real(const char *path)
{
    AUTO_WAY struct way way = way_find(path);

    return way.real && way.links.count == 0;
}

static bool needs_hiding(const struct survey *survey, const char *path)
{
    if (survey->bounded && !path_within_any(path, &survey->roots))
        return false; /* it will not be granted */
    return !path_within_any(path, &survey->given) && !path_within_any(path, &survey->hidden) &&
           is_real(path);
}

/* The last place in the request is left for the grant. */
static bool add_hidden(struct survey *survey, const char *path)
{
    if (survey->room > 1)
        return append(survey, "hide", path);
    survey->withheld++;
    return false;
}

bool survey_hide(struct survey *survey, const char *real)
{
    if (!needs_hiding(survey, real))
        return true;
    if (!add_hidden(survey, real))
        return false;
    strv_add(&survey->hidden, real);
    return true;
}

/* One pattern stands for all of its matches, unless it would hide one that has to stay. */
static bool hide_part(struct survey *survey, const char *folder, const char *part)
{
    AUTO_STRV struct strv paths = { 0 };
    AUTO_FREE char *pattern = must_printf("%s/%s", folder, part);

    list_parts(folder, LIST(part), &paths);

    bool as_pattern = paths.count > 1;
    STRV_FOREACH (path, &paths)
        as_pattern = as_pattern && needs_hiding(survey, *path);
    if (as_pattern) {
        if (!add_hidden(survey, pattern))
            return false;
        strv_add_all(&survey->hidden, &paths);
        return true;
    }
    STRV_FOREACH (path, &paths)
        if (!survey_hide(survey, *path))
            return false;
    return true;
}

bool survey_hide_parts(struct survey *survey, const char *folder, const char *const *parts)
{
    for (; parts && *parts; parts++)
        if (!hide_part(survey, folder, *parts))
            return false;
    return true;
}
