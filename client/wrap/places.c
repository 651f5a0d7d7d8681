/* A server's own folders: a workspace if it needs one, a lasting home, and its packages. */
#include "client/wrap/entry.h"
#include "client/wrap/wrap.h"
#include "lib/path/path.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLUG_MAX 40

/* No other file's server of that name may get its folder. */
void server_name_folder(struct server *server)
{
    const struct wrap *wrap = server->wrap;
    AUTO_FREE char *slug = must(strndup(server->name, SLUG_MAX));
    const char *scope = server->scope ? server->scope : "";
    AUTO_FREE char *key = must_printf("%zu:%s%zu:%s%s", strlen(wrap->settings.path),
                                      wrap->settings.path, strlen(scope), scope, server->name);
    char hash[SHA256_DIGEST_STRING_LENGTH];

    for (char *at = slug; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '-';
    SHA256Data((const uint8_t *)key, strlen(key), hash);
    server->folder = must_printf("%s/%s-%.16s", wrap->servers, slug, hash);

    AUTO_FREE char *label = must_printf(WRAPPED_LABEL "%s", slug);
    add_option(&server->options, "--label", label);
}

static int make_folder(struct server *server, const char *name, char **ret_path)
{
    char *path = *ret_path = path_join(server->folder, name);
    json_auto_t *as_utf8 = json_string(path);

    if (!as_utf8 || strchr(path, '$'))
        return error_set(&server->err, EINVAL, "a client cannot name %s; set XDG_DATA_HOME", path);
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *part = must(strndup(path, (size_t)(end - path)));
        if (mkdir(part, 0700) < 0 && errno != EEXIST)
            return error_system(&server->err, errno, "cannot make %s", part);
    }
    return 0;
}

/* The server takes "~" for the jail's home. It can write there, so no link is followed. */
static void link_tilde(const struct server *server, const char *relative)
{
    AUTO_FREE char *target = path_join(server->wrap->home, relative);
    AUTO_FREE char *names = must_strdup(relative);
    AUTO_CLOSE int folder = open(server->home, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char *rest = names, *name = strsep(&rest, "/");

    for (; rest; name = strsep(&rest, "/")) {
        AUTO_CLOSE int above = folder;
        mkdirat(above, name, 0700);
        folder = openat(above, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    if (symlinkat(target, folder, name) < 0)
        return; /* it is there from an earlier run, or lies below another such link */
}

int server_make_places(struct server *server, const struct runner *runner)
{
    const char *home = json_string_value(json_object_get(server->wrap->request, "home"));

    if (!server->workspace && make_folder(server, "work", &server->workspace) < 0)
        return -server->err.code;
    if (!server->wrap->has_workspace)
        add_option(&server->options, "--workspace", server->workspace);
    if (home) {
        server->home = must_strdup(home);
    } else if (runner->kind != RUNNER_NONE || server->tildes.count) {
        if (make_folder(server, "home", &server->home) < 0)
            return -server->err.code;
        add_option(&server->options, "--home", server->home);
    }
    AUTO_FREE char *packages = NULL;
    if (runner->kind != RUNNER_NONE && make_folder(server, "packages", &packages) < 0)
        return -server->err.code;
    STRV_FOREACH (relative, &server->tildes)
        link_tilde(server, *relative);

    AUTO_FREE char *start = server->start ? realpath(server->start, NULL) : NULL;
    AUTO_FREE char *workspace = realpath(server->workspace, NULL);
    if (start && workspace && !str_equal(start, workspace) && !strchr(start, '$') &&
        (path_within_any(start, &server->writable) || path_above_any(start, &server->survey.seen) ||
         survey_sees(&server->survey, start)) &&
        json_object_get(server->entry, "cwd") && !json_object_get(server->wrap->request, "cwd"))
        add_option(&server->options, "--cwd", start);
    return 0;
}
