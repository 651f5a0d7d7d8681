#include "client/base/toolchains_survey.h"

#include "client/base/options.h"
#include "client/base/request_policy.h"
#include "client/base/workspace_at.h"

#include <stdarg.h>
#include <stdlib.h>

#define ADDED_MAX 128
#define PATHS_MAX 240 /* a request may name 256, and the command protects a few files later */

/* The part of policies/view.list that programs and certificates lie in. */
static const char *const system_view[] = {
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc/alternatives",
    "/etc/localtime",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ca-certificates/extracted",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
};

/* As the supervisor reads a path of a request or a policy. What is missing keeps its name. */
static void add_named(struct survey *survey, struct strv *list, const char *path)
{
    bool tilde = path && (str_equal(path, "~") || str_starts(path, "~/"));
    const char *base = tilde ? survey->home : survey->workspace;

    if (!path || (path[0] != '/' && !base))
        return;

    AUTO_FREE char *whole = path[0] == '/'
                                ? must_strdup(path)
                                : must_printf("%s%s%s", base, tilde ? "" : "/", path + tilde);
    AUTO_WAY struct way way = way_find(whole);
    strv_add(list, way.real ? way.real : whole);
    for (size_t i = 0; list != &survey->hidden && i < way.links.count; i += 2)
        strv_add(&survey->seen, way.links.items[i]);
}

static size_t add_field(struct survey *survey, struct strv *list, const char *field)
{
    const json_t *paths = json_object_get(survey->request, field);

    add_named(survey, list, json_string_value(paths));
    for (size_t i = 0; i < json_array_size(paths); i++)
        add_named(survey, list, json_string_value(json_array_get(paths, i)));
    return json_array_size(paths);
}

static void add_strings(struct strv *list, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_string(json_array_get(array, i)))
            strv_add(list, json_string_value(json_array_get(array, i)));
}

/* Only the supervisor knows the ceiling and the installed policies. */
static void add_plan(struct survey *survey, const json_t *plan)
{
    const json_t *rules = json_object_get(plan, "rules");

    survey->bounded = json_is_array(json_object_get(plan, "readRoots"));
    add_strings(&survey->roots, json_object_get(plan, "readRoots"));
    add_strings(&survey->roots, json_object_get(plan, "writeRoots"));
    add_strings(&survey->seen, json_object_get(plan, "view"));
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const char *kind, *path;
        if (json_unpack(json_array_get(rules, i), "{ss ss}", "kind", &kind, "path", &path) < 0)
            continue;
        if (str_equal(kind, "write"))
            add_named(survey, &survey->written, path);
        else if (str_equal(kind, "read"))
            add_named(survey, &survey->seen, path);
        else if (str_equal(kind, "hide") && path[0] == '/')
            add_named(survey, &survey->hidden, path);
    }
}

static char *real_field(const json_t *request, const char *field)
{
    const char *path = json_string_value(json_object_get(request, field));
    char *real = path ? realpath(path, NULL) : NULL;

    return real || !path ? real : must_strdup(path);
}

void survey_init(struct survey *survey, json_t *request, const json_t *plan)
{
    AUTO_STRV struct strv of_policy = { 0 };

    *survey = (struct survey){ .request = request,
                               .home = real_field(request, "callerHome"),
                               .workspace = real_field(request, "workspace"),
                               .has_image = json_is_string(json_object_get(request, "rootfs")) };
    for (size_t i = 0; i < ARRAY_LEN(system_view) && !survey->has_image; i++)
        strv_add(&survey->seen, system_view[i]);
    add_field(survey, &survey->written, "workspace");
    add_field(survey, &survey->written, "home");

    size_t named = add_field(survey, &survey->written, "write");
    named += add_field(survey, &survey->seen, "read");
    named += add_field(survey, &survey->hidden, "hide");
    named += add_field(survey, &survey->caches, "cache");
    survey->room = MIN(ADDED_MAX, PATHS_MAX - MIN(named, PATHS_MAX));
    request_policy_list_writes(request, &of_policy);
    STRV_FOREACH (path, &of_policy)
        add_named(survey, &survey->written, *path);
    add_plan(survey, plan);
    strv_add_all(&survey->seen, &survey->written);
    strv_add_all(&survey->seen, &survey->caches);
    strv_add_all(&survey->given, &survey->seen);
}

void survey_done(struct survey *survey)
{
    free(survey->home);
    free(survey->workspace);
    free(survey->notice);
    strv_done(&survey->seen);
    strv_done(&survey->given);
    strv_done(&survey->written);
    strv_done(&survey->hidden);
    strv_done(&survey->caches);
    strv_done(&survey->managed);
    strv_done(&survey->roots);
}

void survey_notice(struct survey *survey, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!survey->notice || survey->only_missing) { /* a missing program shows by itself */
        free(survey->notice);
        survey->only_missing = false;
        if (vasprintf(&survey->notice, format, arguments) < 0)
            abort();
    }
    va_end(arguments);
}

void survey_notice_outside(struct survey *survey, const char *variable, const char *path)
{
    survey_notice(survey,
                  "%s in the jail lacks %s, which is outside its view; if you trust it, grant it "
                  "with --read",
                  variable, path);
}

bool survey_sees(const struct survey *survey, const char *real)
{
    return path_within_any(real, &survey->seen) && !path_within_any(real, &survey->hidden);
}

bool survey_reaches(const struct survey *survey, const struct way *way)
{
    for (size_t i = 0; i < way->links.count; i += 2)
        if (!survey_sees(survey, way->links.items[i]))
            return false;
    return way->real && survey_sees(survey, way->real);
}

bool survey_reaches_name(const struct survey *survey, const char *path)
{
    AUTO_WAY struct way way = way_find(path);

    return survey_reaches(survey, &way);
}

void survey_pass_path(struct survey *survey, const char *variable, const char *path)
{
    AUTO_FREE char *in_jail = path_in_jail(survey->request, path);

    options_default_variable(survey->request, variable, in_jail);
}

void colon_list_add(char **list, const char *item)
{
    AUTO_FREE char *before = *list;

    *list = before ? must_printf("%s:%s", before, item) : must_strdup(item);
}
