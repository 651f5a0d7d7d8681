/* The folders and files that an entry's arguments name. */
#include "client/wrap/wrap.h"
#include "lib/path/path.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORKSPACE_VARIABLE "${workspaceFolder}"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* `name` is what stands between "${" and "}", and is taken apart. */
static const char *value_of(const struct server *server, char *name)
{
    char *otherwise = strstr(name, ":-");

    if (otherwise)
        *otherwise = '\0';
    if (str_equal(name, "workspaceFolder") || str_equal(name, "workspaceRoot") ||
        (server->project && (str_equal(name, "CLAUDE_PROJECT_DIR") || str_equal(name, "PWD"))))
        return server->project;
    if (str_equal(name, "workspaceFolderBasename"))
        return server->project ? base_name(server->project) : NULL;
    if (str_equal(name, "pathSeparator") || str_equal(name, "/"))
        return "/";

    name += str_starts(name, "env:") ? strlen("env:") : 0;
    const char *value = getenv(str_equal(name, "userHome") ? "HOME" : name);
    return (value && *value) || !otherwise ? value : otherwise + 2;
}

char *server_expand(const struct server *server, const char *text)
{
    bool tilde = str_equal(text, "~") || str_starts(text, "~/");
    char *done = must_strdup(tilde ? server->wrap->home : "");

    for (text += tilde; *text;) {
        bool braces = str_starts(text, "${") && strchr(text, '}');
        size_t length = braces ? strcspn(text + 2, "}") : strspn(text + 1, NAME_CHARACTERS);
        bool is_variable = braces || (*text == '$' && length);
        AUTO_FREE char *before = done;
        AUTO_FREE char *part = must(is_variable ? strndup(text + 1 + braces, length)
                                                : strndup(text, 1 + strcspn(text + 1, "$")));
        text += is_variable ? 1 + length + (braces ? 2 : 0) : strlen(part);

        const char *value = is_variable ? value_of(server, part) : part;
        if (!value || strlen(before) + strlen(value) >= PATH_MAX)
            return NULL;
        done = must_printf("%s%s", before, value);
    }
    return done;
}

char *server_path(const struct server *server, const char *text)
{
    AUTO_FREE char *path = server_expand(server, text);

    if (!path || !*path || (path[0] != '/' && !server->start))
        return NULL;
    return path_resolve(server->start ? server->start : "/", path);
}

const char *word_value(const char *word)
{
    const char *equals = word[0] == '-' ? strchr(word, '=') : NULL;

    return equals ? equals + 1 : word;
}

/* Where settings, keys and programs lie: writing there runs code outside the jail. */
static bool is_private(const struct server *server, const char *real)
{
    AUTO_FREE char *programs = path_join(server->wrap->home, "bin");

    if (server->project && path_within(real, server->project))
        return strstr(real + strlen(server->project), "/.");
    if (strstr(real, "/.") || path_within(real, programs))
        return true;
    if (path_within(real, server->wrap->home))
        return false;
    for (const char *const *open = LIST("/var/tmp", "/var/www", "/var/home"); *open; open++)
        if (path_within(real, *open))
            return false;
    for (const char *const *own = LIST("/etc", "/usr", "/var", "/boot", "/opt"); *own; own++)
        if (path_within(real, *own))
            return true;
    return false;
}

static const char *objection(struct server *server, const char *path, const struct way *way,
                             bool is_code)
{
    const struct wrap *wrap = server->wrap;
    json_auto_t *as_utf8 = json_string(path);

    if (!as_utf8 || strchr(path, '$') || strchr(way->real, '$'))
        return "a client would read its name differently";
    if (!survey_trusts(&server->survey, way))
        return "it is named through a link that a tool could have planted";
    if (survey_is_shared(&server->survey, way->real))
        return "it holds far more than one server needs";
    if (path_within(way->real, wrap->servers) || path_within(wrap->servers, way->real))
        return "it holds other servers";
    if (!is_code && !wrap->is_personal && is_private(server, way->real))
        return "it may hold settings or keys, and this file may have come with a repository";
    if ((!S_ISDIR(way->mode) && !S_ISREG(way->mode)) ||
        !survey_add(&server->survey, "allowed", way->real))
        return "it is for keys, belongs to the system, or cannot be read";
    return NULL;
}

bool server_may_have(struct server *server, const char *path, bool is_code)
{
    AUTO_WAY struct way way = way_find(path);
    const char *why = way.real ? objection(server, path, &way, is_code) : NULL;

    if (why)
        server_note(server,
                    "%s is not granted, since %s; if you mean it, add --read or --write=PATH",
                    way.real, why);
    return way.real && !why;
}

/* Only the client knows which folder is open. Other variables are fixed as they were checked. */
static bool is_in_open_folder(const char *text)
{
    return path_within(text, WORKSPACE_VARIABLE) && !strchr(text + 1, '$') && !strstr(text, "/.");
}

void server_choose_workspace(struct server *server, const char *text, const char *path)
{
    AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
    const char *name = is_in_open_folder(text) ? text : path;

    if (!name)
        return;
    if (real)
        strv_add(&server->writable, real);
    server->workspace = must_strdup(name);
}

static void grant_unknown(struct server *server, const char *text)
{
    if (!is_in_open_folder(text)) {
        if (strchr(text, '/') && !strstr(text, "://") && strchr("$.", text[0]))
            server_note(server, "cannot tell where %s is; grant it with --read or --write=PATH",
                        text);
        else if (str_equal(text, "."))
            server_note(server, "cannot tell where \".\" is; name the folder with --workspace");
        return;
    }
    if (!server->workspace)
        server_choose_workspace(server, WORKSPACE_VARIABLE, NULL);
    if (is_script(text))
        add_option(&server->options, "--read", text);
    else if (!str_equal(server->workspace, WORKSPACE_VARIABLE))
        add_option(&server->options, server->wrap->no_writes ? "--read" : "--write", text);
    server_note(server, "it gets whichever folder the client has open, be that your whole home");
}

static bool is_database(const char *path)
{
    const char *dot = strrchr(base_name(path), '.');

    return dot &&
           (str_equal(dot, ".db") || str_starts(dot, ".sqlite") || str_equal(dot, ".duckdb"));
}

static void grant_found(struct server *server, const char *text, const char *path,
                        const struct way *way)
{
    const char *name = is_in_open_folder(text) ? text : path, *why = server->wrap->no_writes;
    bool is_folder = S_ISDIR(way->mode);

    if (is_private(server, way->real)) {
        why = "settings or programs lie there";
    } else if (!is_folder && !is_database(path)) {
        why = "it is a single file";
    } else if (is_folder && !server->workspace) {
        server_choose_workspace(server, text, path);
        return;
    }
    add_option(&server->options, why ? "--read" : "--write", name);
    if (why)
        server_note(server, "%s is read-only, since %s; --write=PATH changes that", path, why);
    else
        strv_add(&server->writable, way->real);
    if (!why && !is_folder)
        server_note(server, "to change %s, it may need a journal beside it: add --write=FOLDER",
                    path);
}

/* A link that lies elsewhere is in the jail only if a grant is named through it. */
static bool is_reached(const struct server *server, const struct way *way)
{
    if (!path_within_any(way->real, &server->writable))
        return path_within(way->real, "/usr");
    return !way->links.count || server->wrap->no_writes ||
           path_within_any(way->links.items[0], &server->writable);
}

void server_grant_data(struct server *server, const char *text)
{
    text += str_starts(text, "file:///") ? strlen("file://") : 0;

    AUTO_FREE char *path = strpbrk(text, "/.~$") ? server_path(server, text) : NULL;
    if (!path) {
        grant_unknown(server, text);
        return;
    }

    AUTO_WAY struct way way = way_find(path);
    AUTO_FREE char *parent = path_parent(path);
    if (!way.real) {
        if (strchr("/~$", text[0]) && strchr(text, '/') && parent[1] && access(parent, F_OK) == 0 &&
            !path_within_any(parent, &server->writable))
            server_note(server, "%s does not exist, so it is not granted", text);
        return;
    }
    if (!is_reached(server, &way)) {
        if (!server_may_have(server, path, false))
            return;
        grant_found(server, text, path, &way);
    }
    if (text[0] == '~' && path_within(path, server->wrap->home) &&
        !str_equal(path, server->wrap->home))
        strv_add(&server->tildes, path + strlen(server->wrap->home) + 1);
}
