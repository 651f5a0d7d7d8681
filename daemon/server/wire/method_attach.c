/* Attach: sends a detached command's kept output, a piece in each of its tenant's turns. */

#include "daemon/server/commands/table.h"
#include "daemon/server/wire/methods.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <stdlib.h>

struct attachment {
    struct connection *connection;
    struct kept_reader reader;
    struct turn turn;
    uint64_t last_position; /* where one that does not follow ends */
};

static void attachment_free(struct attachment *attachment)
{
    connection_watch(attachment->connection, (struct connection_watch){ 0 });
    turn_cancel(&attachment->turn);
    kept_detach(&attachment->reader);
    free(attachment);
}

static void end_without_receipt(void *data)
{
    struct attachment *attachment = data;
    struct connection *connection = attachment->connection;

    attachment_free(attachment);
    connection_reply(connection, must(json_object()));
}

struct ending {
    struct connection *connection;
    json_t *hints;
};

static void on_receipt(void *data, json_t *reply, const struct error *err)
{
    AUTO_FREE struct ending *ending = data;
    json_t *receipt = json_object_get(reply, "receipt");

    if (reply) {
        json_object_set(receipt, "hints", ending->hints);
        connection_reply(ending->connection, json_incref(receipt));
    } else {
        connection_fail(ending->connection, err);
    }
    json_decref(ending->hints);
    json_decref(reply);
}

static void end_with_receipt(struct attachment *attachment)
{
    const struct name *name = kept_name(attachment->reader.kept);
    json_auto_t *query = must(json_pack("{ss}", "id", name->id));
    struct ending *ending = must_calloc(1, sizeof(*ending));
    struct error err;

    *ending = (struct ending){ attachment->connection, kept_copy_hints(attachment->reader.kept) };
    if (log_writer_query(receipt_log_get, name->uid, query, on_receipt, ending, &err) < 0)
        on_receipt(ending, NULL, &err);
    attachment_free(attachment);
}

static void on_turn(void *data)
{
    struct attachment *attachment = data;
    struct connection *connection = attachment->connection;
    bool has_ended = kept_has_ended(attachment->reader.kept);
    struct kept_piece piece;

    if (connection_congested(connection))
        return;
    if (!has_ended && attachment->reader.position >= attachment->last_position) {
        end_without_receipt(attachment);
    } else if (kept_read(&attachment->reader, &piece)) {
        if (piece.dropped_bytes > 0)
            connection_continue(connection, must(json_pack("{sI}", "droppedBytes",
                                                           (json_int_t)piece.dropped_bytes)));
        if (piece.size > 0)
            send_output(connection, piece.name, piece.bytes, piece.size);
        turn_wait(&attachment->turn);
    } else if (has_ended) {
        end_with_receipt(attachment);
    }
}

static void wake(void *data)
{
    struct attachment *attachment = data;

    turn_wait(&attachment->turn);
}

static int refuse(uid_t uid, const char *id, struct error *err)
{
    const struct command *command = commands_find(uid, id);

    if (command && command->detaches)
        return error_set(err, EAGAIN, "the call \"%s\" has not started yet", id);
    if (command)
        return error_set(err, EINVAL, "the call \"%s\" is not detached, so its output is not kept",
                         id);
    return error_set(
        err, ESRCH,
        "no output is kept of a call with the id \"%.128s\": it has to be a detached one, "
        "of a session that is open",
        id);
}

int method_attach(struct connection *connection, json_t *parameters, struct error *err)
{
    const char *id = field_string(parameters, "id", "");
    uid_t uid = 0;

    if (owner_named(connection, parameters, &uid, err) < 0)
        return -err->code;
    struct attachment *attachment = must_calloc(1, sizeof(*attachment));
    attachment->reader = (struct kept_reader){ .wake = wake, .data = attachment };
    if (!kept_attach(uid, id, &attachment->reader)) {
        free(attachment);
        return refuse(uid, id, err);
    }
    const struct kept *kept = attachment->reader.kept;
    attachment->connection = connection;
    attachment->turn = (struct turn){ LANE_OUTPUT, kept_tenant(kept), on_turn, .data = attachment };
    attachment->last_position =
        json_is_false(json_object_get(parameters, "follow")) ? kept_bytes_so_far(kept) : UINT64_MAX;
    connection_charge_to(connection, kept_tenant(kept));
    connection_watch(connection,
                     (struct connection_watch){ end_without_receipt, wake, attachment });
    connection_continue(connection, started_reply(id));
    wake(attachment);
    return 0;
}
