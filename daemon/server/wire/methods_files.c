/* A session's files and ports: each method checks its request and words an errand. */

#include "daemon/server/wire/file_call.h"
#include "daemon/server/wire/methods.h"
#include "helper/errands.h"
#include "proto/varlink/fields.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

struct digits {
    char text[24];
};

static struct digits digits(int64_t number)
{
    struct digits made;

    snprintf(made.text, sizeof(made.text), "%lld", (long long)number);
    return made;
}

static bool is_set(const json_t *parameters, const char *name)
{
    return json_is_true(json_object_get(parameters, name));
}

/* Puts the path into the request's argv[1]. */
static int start_on_path(struct connection *connection, const json_t *parameters,
                         struct file_request request, struct error *err)
{
    const char *path = field_string(parameters, "path", "");
    struct session *session = NULL;

    if (path[0] == '\0' || strlen(path) >= PATH_MAX)
        error_set(err, EINVAL, "\"path\" must have from 1 to %d bytes", PATH_MAX - 1);
    else
        session = session_for_work(connection, parameters, err);
    if (!session) {
        free(request.input);
        return -err->code;
    }
    request.argv[1] = path;
    return file_call_start(connection, session, request, err);
}

int method_read_file(struct connection *connection, const struct varlink_call *call,
                     struct error *err)
{
    struct digits most = digits(call->more ? -1 : (int64_t)VARLINK_BYTES_MAX);
    struct file_request request = {
        .argv = { "read", NULL, call->upgrade ? HELPER_FRAMES : most.text },
        .verb = "read",
        .answer = call->upgrade ? ANSWER_DOWNLOAD
                  : call->more  ? ANSWER_PIECES
                                : ANSWER_BYTES,
    };

    return start_on_path(connection, call->parameters, request, err);
}

int method_write_file(struct connection *connection, const struct varlink_call *call,
                      struct error *err)
{
    const json_t *parameters = call->parameters;
    bool has_bytes = json_object_get(parameters, "text") || json_object_get(parameters, "base64");
    struct file_request request = { .verb = "write",
                                    .answer = call->upgrade ? ANSWER_UPLOAD : ANSWER_EMPTY };
    int64_t mode = -1;

    if (field_int(parameters, "mode", 0, ALLPERMS, &mode, err) < 0)
        return -EINVAL;
    if (mode >= 0 && (mode & (S_ISUID | S_ISGID)))
        return error_set(err, EINVAL, "\"mode\" cannot have the setuid or the setgid bit");
    if (has_bytes == call->upgrade)
        return error_set(err, EINVAL, "give one of \"text\", \"base64\" and \"upgrade\"");
    int r = varlink_get_bytes(parameters, "send it with \"upgrade\"", &request.input,
                              &request.input_size, err);
    if (r < 0)
        return r;
    struct digits permissions = digits(mode), size = digits((int64_t)request.input_size);
    request.argv[0] = is_set(parameters, "append") ? "append" : "write";
    request.argv[2] = permissions.text;
    request.argv[3] = call->upgrade ? HELPER_FRAMES : size.text;
    return start_on_path(connection, parameters, request, err);
}

int method_stat_file(struct connection *connection, json_t *parameters, struct error *err)
{
    bool follow = !json_is_false(json_object_get(parameters, "follow"));
    struct file_request request = { .argv = { follow ? "stat" : "lstat" },
                                    .verb = "look at",
                                    .answer = ANSWER_INFO };

    return start_on_path(connection, parameters, request, err);
}

int method_list_files(struct connection *connection, json_t *parameters, struct error *err)
{
    struct file_request request = { .argv = { "list" }, .verb = "list", .answer = ANSWER_LISTING };

    return start_on_path(connection, parameters, request, err);
}

int method_make_folder(struct connection *connection, json_t *parameters, struct error *err)
{
    struct file_request request = { .argv = { "mkdir" }, .verb = "make the folder" };

    return start_on_path(connection, parameters, request, err);
}

int method_remove_file(struct connection *connection, json_t *parameters, struct error *err)
{
    struct file_request request = {
        .argv = { is_set(parameters, "recursive") ? "remove-tree" : "remove" }, .verb = "remove"
    };

    return start_on_path(connection, parameters, request, err);
}

int method_connect(struct connection *connection, const struct varlink_call *call,
                   struct error *err)
{
    int64_t port = 0;

    if (!call->upgrade)
        return error_set(err, EINVAL, "Connect needs \"upgrade\"");
    if (field_int(call->parameters, "port", 1, UINT16_MAX, &port, err) < 0)
        return -EINVAL;
    struct session *session = session_for_work(connection, call->parameters, err);
    if (!session)
        return -err->code;
    if (!session->permit->spec.n.own_network)
        return error_set(err, EPERM, "the session's policy allows no sockets, so it has no ports");
    struct digits number = digits(port);
    bool hands_over = json_is_true(json_object_get(call->parameters, "descriptor"));
    struct file_request request = { .argv = { hands_over ? "hand-over" : "connect", number.text },
                                    .answer = ANSWER_STREAM,
                                    .hands_over = hands_over };
    return file_call_start(connection, session, request, err);
}
