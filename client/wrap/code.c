/* A server's program and scripts, with what they load. */
#include "client/base/toolchains_layouts.h"
#include "client/wrap/wrap.h"
#include "lib/base/layout.h"
#include "lib/path/path.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INTERPRETERS_MAX 3
#define LOADED "node_modules", ".venv", "venv"
#define MANIFESTS                                                                                  \
    "package.json", "pyproject.toml", "setup.py", "requirements.txt", "deno.json", "Gemfile",      \
        "composer.json"

static bool has_any(const char *folder, const char *const *names)
{
    AUTO_STRV struct strv found = { 0 };

    list_parts(folder, names, &found);
    return found.count > 0;
}

bool is_script(const char *path)
{
    const char *dot = strrchr(base_name(path), '.');

    for (const char *const *end = LIST("js", "mjs", "cjs", "ts", "mts", "py", "pyz", "rb", "php",
                                       "pl", "sh", "jar", "dll", "whl", "tgz");
         dot && *end; end++)
        if (str_equal(dot + 1, *end))
            return true;
    return false;
}

char *find_program(const char *name, const char *folders)
{
    AUTO_FREE char *copy = must_strdup(folders);

    for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
        char *path = folder[0] == '/' ? path_resolve(folder, name) : NULL;
        if (path && is_program(path))
            return path;
        free(path);
    }
    return NULL;
}

static void go_up(char *path)
{
    path[MAX(1, strrchr(path, '/') - path)] = '\0';
}

/* The folder of the package that holds `real`, or NULL. */
static char *find_package(const struct survey *survey, const char *real)
{
    const char *modules = strstr(real, "/node_modules/");

    if (modules)
        return must(strndup(real, (size_t)(modules - real) + strlen("/node_modules")));

    char *folder = must_strdup(real);
    for (; !survey_is_shared(survey, folder); go_up(folder))
        if (has_any(folder, LIST(MANIFESTS)))
            return folder;
    free(folder);
    return NULL;
}

static void grant(struct server *server, const char *real)
{
    if (!survey_sees(&server->survey, real) && server_may_have(server, real, true))
        survey_grant(&server->survey, real);
}

/* A folder that the server is to work in cannot be read-only as a whole. */
static void grant_within(struct server *server, const char *folder, const char *real)
{
    size_t length = strlen(folder) + (real[strlen(folder)] == '/');
    AUTO_FREE char *part = must(strndup(real, length + strcspn(real + length, "/")));

    if (!strv_contains(&server->writable, part) && server_may_have(server, part, true) &&
        survey_add(&server->survey, "read", part))
        strv_add(&server->survey.seen, part);
    survey_grant_parts(&server->survey, folder, LIST(LOADED, MANIFESTS));
    server_note(server, "it can write %s, where only the listed parts of its code are read-only",
                folder);
}

static void grant_folder(struct server *server, const char *folder, const char *real)
{
    if (!strv_contains(&server->writable, folder))
        grant(server, folder);
    STRV_FOREACH (writable, &server->writable)
        if (path_within(*writable, folder) && path_within(real, *writable))
            grant_within(server, *writable, real);
}

/* Node looks in every folder above. */
static void grant_modules(struct server *server, const char *real)
{
    AUTO_FREE char *folder = must_strdup(real);

    for (go_up(folder); folder[1]; go_up(folder))
        survey_grant_parts(&server->survey, folder, LIST("node_modules"));
}

static void grant_real(struct server *server, const char *real, bool is_folder)
{
    AUTO_FREE char *package = find_package(&server->survey, real);
    AUTO_FREE char *folder = is_folder ? must_strdup(real) : path_parent(real);
    AUTO_FREE char *above = path_parent(folder);

    if (package) {
        grant_folder(server, package, real);
    } else if (is_folder) {
        if (strv_contains(&server->writable, real) || server_may_have(server, real, false))
            grant_folder(server, real, real);
    } else if (strv_contains(&server->writable, folder) ||
               (is_script(real) && !survey_is_shared(&server->survey, folder) &&
                !str_equal(above, server->wrap->home) && !strstr(folder, "/."))) {
        grant_folder(server, folder, real);
    } else {
        grant(server, real);
        if (is_script(real))
            server_note(server, "%s comes without its neighbours; if it loads them, add --read %s",
                        real, folder);
    }
    if ((package && has_any(package, LIST("package.json"))) ||
        fnmatch("*.*[jt]s", base_name(real), 0) == 0)
        grant_modules(server, real);
}

/* `folder` has programs. */
static void grant_environment(struct server *server, const char *folder)
{
    AUTO_FREE char *root = path_parent(folder);
    AUTO_FREE char *name = path_join(folder, "python");
    AUTO_WAY struct way python = way_find(name);

    if (!has_any(root, LIST("pyvenv.cfg")))
        return;

    AUTO_FREE char *project = path_parent(root);
    if (has_any(project, LIST("pyproject.toml", "setup.py"))) /* it may be installed in place */
        grant_folder(server, project, root);
    grant(server, root);
    if (python.real && !survey_sees(&server->survey, python.real))
        layouts_grant_target(&server->survey, python.real, false);
    for (size_t i = 1; i < python.links.count; i += 2) {
        AUTO_WAY struct way rest = way_find(python.links.items[i]);
        if (rest.real)
            survey_grant_links(&server->survey, python.links.items[i], &rest);
    }
}

void server_grant_code(struct server *server, const char *path)
{
    struct survey *survey = &server->survey;
    AUTO_FREE char *parent = path_parent(path);
    AUTO_WAY struct way way = way_find(path);
    AUTO_WAY struct way place = way_find(parent);

    if (!way.real || !place.real)
        return;
    if (survey_trusts(survey, &place)) {
        grant_environment(server, place.real);
        if (strstr(place.real, "/node_modules/"))
            grant_real(server, place.real, true);
    }

    /* A link that stays within what the server has anyway gains it nothing. */
    bool trusted = survey_trusts(survey, &way) || path_within_any(way.real, &server->writable) ||
                   (survey_trusts(survey, &place) && strstr(way.real, "/lib/node_modules/"));
    if (!survey_sees(survey, way.real))
        layouts_grant_target(survey, way.real, trusted);
    if (!survey_sees(survey, way.real) && (trusted || server_may_have(server, path, true)))
        grant_real(server, way.real, S_ISDIR(way.mode));
    survey_grant_links(survey, path, &way);
    if (S_ISDIR(way.mode) && survey_sees(survey, way.real)) {
        AUTO_FREE char *programs = path_join(way.real, ".venv/bin");
        if (survey_reaches_name(survey, programs))
            grant_environment(server, programs);
    }
}

/* The program that a "#!" line asks for, which the caller frees; or NULL. */
static char *interpreter_of(const char *path)
{
    char line[256] = "", *rest = line + 2;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    if (fd < 0 || read(fd, line, sizeof(line) - 1) < 0 || !str_starts(line, "#!"))
        return NULL;
    line[strcspn(line, "\r\n")] = '\0';
    for (const char *word; (word = strtok_r(rest, " \t", &rest));)
        if (!str_equal(base_name(word), "env") && word[0] != '-' && !strchr(word, '='))
            return must_strdup(word);
    return NULL;
}

static bool is_standard(const char *folder)
{
    AUTO_FREE char *item = must_printf(":%s:", folder);

    return strstr(":" JAIL_PATH ":", item);
}

/* The client's PATH may be shorter than the caller's, so the entry gets the folder. */
static char *locate(struct server *server, const char *command, const char *beside)
{
    if (strchr(command, '/') || command[0] == '$')
        return server_path(server, command);

    const char *named = server_variable(server, "PATH");
    AUTO_FREE char *own = named ? server_expand(server, named) : wrap_own_path(server->wrap);
    AUTO_FREE char *folders = must_printf("%s:%s:" JAIL_PATH, beside ? beside : "", own ? own : "");
    char *path = find_program(command, folders);
    AUTO_FREE char *folder = path ? path_parent(path) : NULL;

    if (folder && !is_standard(folder) && !strpbrk(folder, ":$") &&
        !strv_contains(&server->path, folder))
        strv_add(&server->path, folder);
    return path;
}

void server_grant_program(struct server *server, const char *command)
{
    AUTO_FREE char *name = must_strdup(command);
    AUTO_FREE char *beside = NULL;

    for (int i = 0; name && i <= INTERPRETERS_MAX; i++) {
        AUTO_FREE char *path = locate(server, name, beside);
        if (!path || !is_program(path)) {
            server_note(server, "cannot find the program %s, so nothing is granted for it", name);
            return;
        }
        server_grant_code(server, path);
        free(beside);
        beside = path_parent(path);
        free(name);
        name = str_equal(base_name(path), "uvx") ? must_strdup("uv") : interpreter_of(path);
        if (str_equal(base_name(path), "uv"))
            layouts_grant_managed(&server->survey, &(struct strv){ (char *[]){ beside, NULL }, 1 });
    }
}

/* The supervisor refuses a grant through a link that the server can write. */
static bool is_behind_link(const struct server *server, const char *path)
{
    AUTO_WAY struct way way = way_find(path);

    for (size_t i = 0; i < way.links.count; i += 2)
        if (path_within_any(way.links.items[i], &server->writable))
            return true;
    return false;
}

void server_list_code(struct server *server, struct strv *options)
{
    const json_t *request = server->survey.request, *item = NULL;
    AUTO_FREE char *path = NULL;
    const char *name = NULL;
    size_t i = 0;

    for (const char *const *flag = LIST("--read", "--hide"); *flag; flag++)
        json_array_foreach (json_object_get(request, *flag + 2), i, item)
            if (!strchr(json_string_value(item), '$') &&
                !is_behind_link(server, json_string_value(item)))
                add_option(options, *flag, json_string_value(item));
    json_object_foreach (json_object_get(request, "env"), name, item) {
        AUTO_FREE char *pair = must_printf("%s=%s", name, json_string_value(item));
        if (!server_variable(server, name))
            add_option(options, "--env", pair);
    }
    STRV_FOREACH (folder, &server->path)
        colon_list_add(&path, *folder);
    if (path) {
        AUTO_FREE char *pair = must_printf("PATH=%s:" JAIL_PATH, path);
        if (options != &server->options || !server_variable(server, "PATH"))
            add_option(options, "--env", pair);
    }
}
