#include "client/base/toolchains_survey.h"

#include "client/base/options.h"
#include "client/base/request_policy.h"
#include "client/base/workspace_at.h"
#include "worker/paths/resolve.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ADDED_MAX 128
#define PATHS_MAX 240  /* a request may name 256, and the command protects a few files later */
#define NAMES_MAX 4096 /* that a wildcard in the middle of a part is tried on */
#define TEXT_MAX (4 * MIB)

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

static const char *const never_granted[] = { "/run", "/proc", "/sys", "/dev", "/jail" };
static const char *const key_folders[] = { "*/.ssh", "*/.gnupg", "*/.aws" };
static const char *const shared_folders[] = { "/etc",     "/home",    "/media",    "/mnt",
                                              "/opt",     "/root",    "/srv",      "/tmp",
                                              "/var/lib", "/var/tmp", "/usr/local" };
static const char *const shared_in_home[] = { "/.cache", "/.config", "/.local/share",
                                              "/.local/state" };

/* The usual case, which is worth two system calls of its own: the command starts for every call. */
static bool has_no_links(const char *name)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, AT_FDCWD, name, &how, sizeof(how));

    return fd >= 0;
}

struct way way_find(const char *name)
{
    struct way way = { 0 };
    struct stat status;

    if (name[0] != '/' || lstat(name, &status) < 0)
        return way;
    if (!S_ISLNK(status.st_mode) && path_is_tidy(name) && has_no_links(name))
        return (struct way){ .real = must_strdup(name), .mode = status.st_mode };

    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_FOUND struct found found = { .fd = -1 };
    if (resolve(root, name, &found, &way.links) == 0) {
        way.real = must_strdup(found.path);
        way.mode = found.mode;
    }
    return way;
}

void way_done(struct way *way)
{
    free(way->real);
    strv_done(&way->links);
}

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
                               .workspace = real_field(request, "workspace") };
    for (size_t i = 0; i < ARRAY_LEN(system_view); i++)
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

bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool survey_reaches_name(const struct survey *survey, const char *path)
{
    AUTO_WAY struct way way = way_find(path);

    return survey_reaches(survey, &way);
}

static bool is_planted(const struct survey *survey, const struct way *way)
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
        AUTO_FREE char *folder = must(strndup(link, (size_t)MAX(1, strrchr(link, '/') - link)));
        if (!is_own_folder(survey, folder) &&
            (survey_is_shared(survey, folder) || !is_sibling(folder, way->links.items[i + 1])))
            return false;
    }
    return !is_planted(survey, way);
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
    if (!way->real || !survey_sees(survey, way->real) || is_planted(survey, way) ||
        !is_allowed(survey, way->real) || !append(survey, "read", name))
        return false;
    for (size_t i = 0; i < way->links.count; i += 2)
        strv_add(&survey->seen, way->links.items[i]);
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each wildcard of the part
static void list_part(const char *folder, const char *part, struct strv *paths)
{
    AUTO_FREE char *path = must_printf("%s/%s", folder, part);
    char *pattern = strchr(path + strlen(folder), '*');

    if (!pattern) {
        if (access(path, F_OK) == 0)
            strv_add(paths, path);
        return;
    }
    while (pattern[-1] != '/')
        pattern--;
    pattern[-1] = '\0';

    char *rest = pattern;
    strsep(&rest, "/");

    AUTO_CLOSEDIR DIR *stream = opendir(path);
    const struct dirent *file;
    for (int i = 0; stream && (!rest || i < NAMES_MAX) && (file = readdir(stream)); i++) {
        if ((rest && file->d_type == DT_REG) || fnmatch(pattern, file->d_name, FNM_PERIOD) != 0)
            continue;
        AUTO_FREE char *match = must_printf("%s/%s", path, file->d_name);
        if (rest)
            list_part(match, rest, paths);
        else
            strv_add(paths, match);
    }
}

void survey_list_parts(const char *folder, const char *const *parts, struct strv *paths)
{
    for (; parts && *parts; parts++)
        list_part(folder, *parts, paths);
}

bool survey_grant_parts(struct survey *survey, const char *folder, const char *const *parts)
{
    AUTO_STRV struct strv paths = { 0 };
    AUTO_STRV struct strv linked = { 0 };
    bool any = false;

    survey_list_parts(folder, parts, &paths);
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

    list_part(folder, part, &paths);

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

void survey_pass_path(struct survey *survey, const char *variable, const char *path)
{
    AUTO_FREE char *in_jail = path_in_jail(survey->request, path);

    options_default_variable(survey->request, variable, in_jail);
}

char *survey_read(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || (uint64_t)status.st_size > TEXT_MAX)
        return NULL;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char *text = must_calloc((size_t)status.st_size + 1, 1);
    if (fd >= 0 && read(fd, text, (size_t)status.st_size) == status.st_size)
        return text;
    free(text);
    return NULL;
}
