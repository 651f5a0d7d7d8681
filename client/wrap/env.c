/* An entry's variables. The client gives them to tooljail, which runs outside the jail. */
#include "client/base/secrets.h"
#include "client/wrap/entry.h"
#include "client/wrap/wrap.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define VARIABLES_MAX 256
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

/* These would load code into tooljail or an embedded supervisor, or change what it grants. */
static const char *const steering[] = {
    "LD_*",     "GCONV_PATH",      "GLIBC_TUNABLES",    "LOCPATH",       "NLSPATH",
    "MALLOC_*", "?SAN_OPTIONS",    "UBSAN_OPTIONS",     "OPENSSL_*",     "TOOLJAIL_*",
    "HOME",     "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "NIX_STORE_DIR", "SDKMAN_CANDIDATES_DIR",
    NULL,
};
static const char *const secretive[] = { "*TOKEN", "*KEY", "*SECRET", "*_PAT", "*PASSWORD", NULL };

static bool matches(const char *const *patterns, const char *name, int flags)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, flags) == 0)
            return true;
    return false;
}

/* LD_API_KEY is some service's and not the loader's, and must stay out of the arguments. */
static bool steers(const struct wrap *wrap, const char *name)
{
    return (matches(steering, name, 0) && !matches(secretive, name, FNM_CASEFOLD)) ||
           (str_equal(name, "PATH") && !wrap->is_personal);
}

const char *entry_steering_variable(const struct wrap *wrap, const json_t *entry)
{
    const json_t *value = NULL;
    const char *name = NULL;

    json_object_foreach (json_object_get(entry, "env"), name, value)
        if (!str_starts(name, MOVED_PREFIX) && steers(wrap, name))
            return name;
    return NULL;
}

const char *server_variable(const struct server *server, const char *name)
{
    return json_string_value(json_object_get(json_object_get(server->entry, "env"), name));
}

static void pass_by_name(struct server *server, const char *name)
{
    if (secrets_find(server->wrap->request, name))
        return;
    add_option(&server->options, "--env", name);
    if (matches(secretive, name, FNM_CASEFOLD))
        server_note(server, "it can read %s; with --secret %s=HOST it could only use it", name,
                    name);
}

static void note_if_path(struct server *server, const char *name, const char *value)
{
    AUTO_FREE char *path = server_expand(server, value);
    AUTO_WAY struct way way = way_find(path ? path : "");

    if (way.real && !survey_sees(&server->survey, way.real) &&
        !path_within_any(way.real, &server->writable))
        server_note(server, "%s names %s, which is not granted; add --read or --write=PATH", name,
                    way.real);
}

static int pass_one(struct server *server, const char *name, const char *value)
{
    /* With "=" it would set another variable, and a client expands "$" in an argument. */
    if (!*name || name[0] == '-' || strpbrk(name, "=$"))
        return error_set(&server->err, EINVAL, "\"%.64s\" is no name for a variable", name);
    if (!steers(server->wrap, name)) {
        pass_by_name(server, name);
        if (value)
            note_if_path(server, name, value);
        return 0;
    }

    AUTO_FREE char *pair = must_printf("%s=%s", name, value ? value : "");
    if (value)
        add_option(&server->options, "--env", pair);
    strv_add(&server->moved, name);
    server_note(server, "%s would act on tooljail itself, so it has moved to the arguments", name);
    return 0;
}

/* Clients differ in what they take for a space or a line's end, so this looks at every word that
 * an "=" or a ":" could follow. */
static int check_file(struct server *server, const char *text)
{
    for (const char *at = text; *(at += strcspn(at, NAME_CHARACTERS));) {
        const char *before = at;
        AUTO_FREE char *name = must(strndup(at, strspn(at, NAME_CHARACTERS)));
        at += strlen(name);
        while (before > text && strchr(" \t", before[-1]))
            before--;

        const char *after = at;
        while (*after && !isgraph((unsigned char)*after))
            after++;
        if ((*after == '=' || *after == ':') && (before == text || !strchr("#${", before[-1])) &&
            steers(server->wrap, name))
            return error_set(&server->err, EINVAL,
                             "its envFile sets %s, which would act on tooljail itself; move that "
                             "to \"env\"",
                             name);
    }
    return 0;
}

/* Takes the names from lines such as `export NAME="value`, whose value may go on below. */
static void list_names(char *text, struct strv *names)
{
    char quote = 0;

    for (char *line; names->count <= VARIABLES_MAX && (line = strsep(&text, "\r\n"));) {
        line += strspn(line, " \t");
        line += str_starts(line, "export ") ? strlen("export ") : 0;
        line += strspn(line, " \t");

        size_t length = strspn(line, NAME_CHARACTERS);
        const char *value = line + length + strspn(line + length, " \t");
        AUTO_FREE char *name = must(strndup(line, length));
        if (quote) {
            quote = strchr(line, quote) ? 0 : quote;
        } else if (length && name[0] != '-' && (*value == '=' || *value == ':')) {
            value += 1 + strspn(value + 1, " \t");
            quote = *value && strchr("\"'`", *value) && !strchr(value + 1, *value) ? *value : 0;
            if (!strv_contains(names, name))
                strv_add(names, name);
        }
    }
}

static int pass_file(struct server *server, const char *named, struct strv *names)
{
    server->env_file = server_path(server, named);

    AUTO_FREE char *text = server->env_file ? read_small_file(server->env_file) : NULL;
    struct stat status;
    if (!text || stat(server->env_file, &status) < 0 || (size_t)status.st_size != strlen(text))
        return error_set(&server->err, EINVAL, "cannot read its envFile %s as text of up to 4 MiB",
                         named);
    if (check_file(server, text) < 0)
        return -EINVAL;
    list_names(text + byte_order_mark(text, strlen(text)), names);
    return 0;
}

static void note_missing_secrets(struct server *server, const struct strv *from_file)
{
    const json_t *secret = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(server->wrap->request, "secrets"), i, secret) {
        const char *name = json_string_value(json_object_get(secret, "name"));
        if (!server_variable(server, name) && !strv_contains(from_file, name))
            server_note(server, "its \"env\" lacks the secret %s, without which it will not start",
                        name);
    }
}

int server_pass_variables(struct server *server)
{
    json_t *env = json_object_get(server->entry, "env");
    const char *file = json_string_value(json_object_get(server->entry, "envFile")), *name = NULL;
    AUTO_STRV struct strv from_file = { 0 };
    const json_t *value = NULL;

    if (file && *file && pass_file(server, file, &from_file) < 0)
        return -EINVAL;
    if (json_object_size(env) + from_file.count > VARIABLES_MAX)
        return error_set(&server->err, EINVAL, "it has more than %d variables", VARIABLES_MAX);
    json_object_foreach (env, name, value)
        if (pass_one(server, name, json_string_value(value)) < 0)
            return -EINVAL;
    STRV_FOREACH (other, &from_file)
        if (!json_object_get(env, *other))
            pass_by_name(server, *other);
    /* At its start, tooljail would take variables such as GOPATH for the user's, and grant them. */
    if (!server->wrap->is_personal && (json_object_size(env) || server->env_file))
        strv_add(&server->options, "--no-toolchains");
    note_missing_secrets(server, &from_file);
    return 0;
}
