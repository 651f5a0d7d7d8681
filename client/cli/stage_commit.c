/* tooljail stage commit */
#include "client/cli/stage.h"

#include "client/base/complain.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Without empty and "." parts, and with a slash before each of the others. NULL if one is "..". */
static char *tidy(const char *path)
{
    AUTO_FREE char *copy = must_strdup(path);
    AUTO_FREE char *result = must_calloc(strlen(path) + 2, 1);
    char *end = result;

    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (str_equal(part, ".."))
            return NULL;
        if (*part && !str_equal(part, "."))
            end = stpcpy(stpcpy(end, "/"), part);
    }
    return must_strdup(result);
}

/* The workspace of the stage that the parameters name. It lasts until the next call. */
static const char *find_workspace(struct ask *ask)
{
    const char *name = json_string_value(json_object_get(ask->parameters, "stage"));
    const char *tenant = json_string_value(json_object_get(ask->parameters, "tenant"));
    json_auto_t *parameters = must(json_pack("{ss}", "tenant", tenant ? tenant : "default"));
    json_t *stage = NULL;
    size_t i = 0;

    if (!ask->reply && (ask_connect(ask) < 0 ||
                        link_call(ask->link, "ListStages", parameters, &ask->reply, &ask->err) < 0))
        return NULL;
    json_array_foreach (json_object_get(ask->reply, "stages"), i, stage) {
        const char *other = NULL, *workspace = NULL;
        json_int_t uid = 0;
        if (json_unpack(stage, "{ss ss sI}", "name", &other, "workspace", &workspace, "callerUid",
                        &uid) == 0 &&
            str_equal(other, name) && uid == ask_uid(ask))
            return workspace;
    }
    error_set(&ask->err, ESRCH, "there is no stage %s; see `tooljail stage list`", name);
    return NULL;
}

/* `field` is also the flag's name. */
static int add_path(struct ask *ask, const char *field, const char *given)
{
    AUTO_FREE char *path = tidy(given);

    if (!*given || !path)
        return error_set(&ask->err, EINVAL,
                         "--%s takes a path as `tooljail stage diff` prints it, not \"%s\"", field,
                         given);

    const char *workspace = given[0] == '/' ? find_workspace(ask) : "";
    if (!workspace)
        return -ask->err.code;
    if (*workspace && !path_within(path, workspace))
        return error_set(&ask->err, EINVAL, "--%s: %s is outside the stage's workspace, %s", field,
                         given, workspace);

    const char *below = path + strlen(workspace);
    if (json_array_append_new(options_member(ask->parameters, field, json_array),
                              json_string(*below ? below + 1 : ".")) < 0)
        return error_set(&ask->err, EINVAL, "--%s: \"%s\" is not UTF-8; name a folder above it",
                         field, given);
    return 0;
}

static int add_paths(struct ask *ask, const char *field, const struct strv *paths)
{
    STRV_FOREACH (path, paths)
        if (add_path(ask, field, *path) < 0)
            return -ask->err.code;
    return 0;
}

/* Returns how many there are, of which the reply names only the first. */
static json_int_t name_paths(const json_t *reply, const char *list_key, const char *count_key,
                             const char *label)
{
    const json_t *changes = json_object_get(reply, list_key);
    json_int_t count = json_integer_value(json_object_get(reply, count_key));
    json_int_t unnamed = count - (json_int_t)json_array_size(changes);

    for (size_t i = 0; i < json_array_size(changes); i++) {
        const char *path = json_string_value(json_object_get(json_array_get(changes, i), "path"));
        complain("%s: %s", label, path ? path : "");
    }
    if (unnamed > 0)
        complain("and %lld more, which `tooljail stage diff` lists", unnamed);
    return count;
}

int stage_commit(struct ask *ask, const struct strv *allow, const struct strv *overwrite, bool json)
{
    if (add_paths(ask, "allow", allow) < 0 || add_paths(ask, "overwrite", overwrite) < 0 ||
        ask_call(ask, "CommitStage") < 0)
        return -ask->err.code;
    if (json)
        print_json_line(ask->reply);
    if (name_paths(ask->reply, "conflicts", "conflictCount", "conflict") > 0) {
        complain("nothing was applied, since the host has changed these paths too; to replace the "
                 "host's version, commit with --overwrite PATH");
        return EXIT_CONFLICT;
    }
    if (name_paths(ask->reply, "held", "heldCount", "held back") > 0) {
        complain(
            "protected paths stay in the stage, and the rest was applied; to apply one that you "
            "have read and trust, commit with --allow PATH");
        return EXIT_HELD;
    }
    return 0;
}
