/* The methods on stages. Each is a chore, and the worker decides whose stages a caller reaches. */

#include "daemon/server/commands/table.h"
#include "daemon/server/stages/chore.h"
#include "daemon/server/wire/methods.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <string.h>

#define NAMED_PATHS_MAX 4096

static bool on_continued(void *connection, json_t *parameters)
{
    connection_continue(connection, parameters);
    return !connection_congested(connection);
}

static void on_ended(void *connection, json_t *reply, size_t bytes, const struct error *err)
{
    connection_watch(connection, (struct connection_watch){ 0 });
    connection_expect(connection, bytes);
    if (reply)
        connection_send(connection, reply);
    else
        connection_fail(connection, err);
}

static void on_hang_up(void *chore)
{
    chore_cancel(chore);
}

static void on_drained(void *chore)
{
    chore_resume(chore);
}

static int check_paths(const json_t *parameters, const char *field, struct error *err)
{
    const json_t *paths = json_object_get(parameters, field);

    if (json_array_size(paths) > NAMED_PATHS_MAX)
        return error_set(err, EINVAL, "\"%s\" has more than %d paths; name their folders", field,
                         NAMED_PATHS_MAX);
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const json_t *item = json_array_get(paths, i);
        const char *path = field_has_type(item, FIELD_STRING) ? json_string_value(item) : "";
        AUTO_FREE char *enclosed = must_printf("/%.*s/", PATH_MAX, path);
        if (!path[0] || path[0] == '/' || strlen(path) >= PATH_MAX || strstr(enclosed, "/../"))
            return error_set(err, EINVAL,
                             "\"%s[%zu]\" must be a path relative to the workspace, without \"..\"",
                             field, i);
    }
    return 0;
}

int method_on_stage(struct connection *connection, const struct varlink_call *call,
                    enum stage_verb verb, struct error *err)
{
    const json_t *parameters = call->parameters;
    const char *name = field_string(parameters, "stage", NULL);
    const char *tenant = field_string(parameters, "tenant", name ? "default" : NULL);
    struct stage_spec stage = { .verb = verb };
    struct chore *chore = NULL;

    if (commands_are_refused)
        return error_set(err, ESHUTDOWN, "the supervisor is stopping");
    if (request_check_name("stage", name, err) < 0 ||
        request_check_name("tenant", tenant, err) < 0 ||
        owner_named(connection, parameters, &stage.owner_uid, err) < 0 ||
        check_paths(parameters, "allow", err) < 0 || check_paths(parameters, "overwrite", err) < 0)
        return -err->code;
    snprintf(stage.name, sizeof(stage.name), "%s", name ? name : "");
    snprintf(stage.tenant, sizeof(stage.tenant), "%s", tenant ? tenant : "");

    json_auto_t *request = must(json_pack("{sb}", "more", call->more));
    json_object_update(request, call->parameters);
    if (chore_start(connection_caller(connection), &stage, request,
                    (struct chore_watch){ call->more ? on_continued : NULL, on_ended, connection },
                    &chore, err) < 0)
        return -err->code;
    connection_watch(connection, (struct connection_watch){ on_hang_up, on_drained, chore });
    return 0;
}
