#include "daemon/server/wire/file_call.h"

#include "daemon/server/base/background.h"
#include "daemon/server/sessions/errand.h"
#include "daemon/server/streams/capture.h"
#include "daemon/server/wire/file_errors.h"
#include "daemon/server/wire/file_records.h"
#include "helper/errands.h"
#include "lib/base/pack.h"

#include <stdlib.h>

#define SMALL_BYTES (16 * KIB) /* a reply from more output than this is made off the loop */
#define INFO_BYTES KIB         /* about what a FileInfo takes in memory, without its texts */

struct file_call {
    struct connection *connection;
    struct errand *errand;
    struct account *tenant;
    enum file_answer answer;
    const char *verb;
    char *subject; /* the path or the port */
    int socket;    /* if it is lent, or -1 */
    size_t charged_bytes;

    struct pack output;
    struct error refusal; /* why the errand was canceled, if it has a code */
    size_t record_count, encoded_bytes;
    json_t *reply;
};

static void file_call_free(struct file_call *call)
{
    account_charge(call->tenant, &call->charged_bytes, 0);
    account_unref(call->tenant);
    free(call->output.data);
    free(call->subject);
    free(call);
}

static int refuse_size(const struct file_call *call, struct error *err)
{
    if (call->answer == ANSWER_BYTES)
        return file_error(err, HELPER_TOO_LARGE, call->verb, call->subject);
    error_set(err, EFBIG,
              "cannot %s %.800s: it has more than %d entries, or 16 MiB of them; run a command "
              "that lists it",
              call->verb, call->subject, FILE_RECORDS_MAX);
    return error_of_kind(err, ERROR_FILE_FAILED);
}

static bool on_output(void *data, const char *name, const void *bytes, size_t size)
{
    struct file_call *call = data;

    if (call->refusal.code || call->answer == ANSWER_EMPTY || !str_equal(name, "stdout"))
        return true;
    if (call->answer == ANSWER_PIECES) {
        json_t *piece = must(json_object());
        varlink_set_bytes(piece, bytes, size);
        connection_continue(call->connection, piece);
        return !connection_congested(call->connection);
    }
    if (call->output.size + size > VARLINK_BYTES_MAX)
        refuse_size(call, &call->refusal);
    else if (account_is_full(call->tenant))
        account_refuse_full(&call->refusal);
    if (call->refusal.code) {
        errand_cancel(call->errand);
        return true;
    }
    pack_bytes(&call->output, bytes, size);
    call->encoded_bytes += capture_encoded_size(bytes, size);
    account_charge(call->tenant, &call->charged_bytes, call->output.capacity);
    return true;
}

static void make_reply(void *data)
{
    struct file_call *call = data;

    call->reply = must(json_object());
    if (call->answer == ANSWER_BYTES || call->answer == ANSWER_PIECES) {
        varlink_set_bytes(call->reply, call->output.data, call->output.size);
    } else if (call->answer == ANSWER_INFO || call->answer == ANSWER_LISTING) {
        json_auto_t *files =
            file_records_describe(call->output.data, call->output.size, call->record_count);
        if (call->answer == ANSWER_INFO)
            json_object_set(call->reply, "file", json_array_get(files, 0));
        else
            json_object_set(call->reply, "files", files);
    }
}

static void send_reply(void *data)
{
    struct file_call *call = data;

    connection_expect(call->connection, call->encoded_bytes);
    connection_reply(call->connection, call->reply);
    file_call_free(call);
}

static int check_output(struct file_call *call, struct error *err)
{
    if (call->answer == ANSWER_INFO || call->answer == ANSWER_LISTING) {
        ssize_t count = file_records_count(call->output.data, call->output.size);
        if (count < 0 || (call->answer == ANSWER_INFO && count != 1))
            return file_error(err, EBADMSG, call->verb, call->subject);
        if (count > FILE_RECORDS_MAX)
            return refuse_size(call, err);
        call->record_count = (size_t)count;
    }
    if (call->output.size > SMALL_BYTES && account_is_full(call->tenant))
        return account_refuse_full(err);
    call->encoded_bytes += call->record_count * INFO_BYTES / 2; /* a reply is charged twice over */
    account_charge(call->tenant, &call->charged_bytes,
                   call->output.capacity + 2 * call->encoded_bytes);
    return 0;
}

/* Returns whether a reply can follow what the helper has sent. After the first byte of a stream, or
 * in the middle of a frame, the client would take it for data. */
static bool end_loan(struct file_call *call, bool helper_exited)
{
    bool begun = (fcntl(call->socket, F_GETFL) & HELPER_BEGUN_FLAG) != 0;

    if (begun &&
        (call->answer == ANSWER_STREAM || (call->answer == ANSWER_DOWNLOAD && !helper_exited))) {
        connection_close_unanswered(call->connection, !helper_exited);
        return false;
    }
    connection_take_back(call->connection);
    return true;
}

static void on_ended(void *data, int status, const struct error *failure)
{
    struct file_call *call = data;
    struct error *err = &call->refusal;

    connection_watch(call->connection, (struct connection_watch){ 0 });
    if (call->socket >= 0 && !end_loan(call, !failure)) {
        file_call_free(call);
        return;
    }
    if (!err->code && failure)
        *err = *failure;
    else if (!err->code && status != 0 && call->answer == ANSWER_STREAM)
        port_error(err, status, call->subject);
    else if (!err->code && status != 0)
        file_error(err, status, call->verb, call->subject);

    if (err->code || check_output(call, err) < 0) {
        connection_fail(call->connection, err);
        file_call_free(call);
    } else if (call->output.size > SMALL_BYTES) {
        background_run(make_reply, send_reply, call);
    } else {
        make_reply(call);
        send_reply(call);
    }
}

static void on_hang_up(void *errand)
{
    errand_cancel(errand);
}

static void on_drained(void *errand)
{
    errand_resume(errand);
}

int file_call_start(struct connection *connection, struct session *session,
                    struct file_request request, struct error *err)
{
    struct account *tenant = session->permit->tenant;
    bool lends = request.answer >= ANSWER_DOWNLOAD, has_input = request.input != NULL;
    AUTO_STRV struct strv argv = { 0 };
    int r = 0, socket = -1;

    if (lends)
        r = socket = connection_lend(connection, request.answer == ANSWER_STREAM, err);
    else if (account_is_full(tenant))
        r = account_refuse_full(err);
    if (r < 0) {
        free(request.input);
        return r;
    }
    for (size_t i = 0; i < ARRAY_LEN(request.argv) && request.argv[i]; i++)
        strv_add(&argv, request.argv[i]);
    struct file_call *call = must_calloc(1, sizeof(*call));
    *call = (struct file_call){ .connection = connection,
                                .tenant = account_ref(tenant),
                                .answer = request.answer,
                                .verb = request.verb,
                                .subject = must_strdup(request.argv[1]),
                                .socket = socket };
    struct errand_setup setup = { .argv = &argv,
                                  .socket = socket,
                                  .input = request.input,
                                  .input_size = request.input_size,
                                  .output = on_output,
                                  .ended = on_ended,
                                  .data = call };
    if (errand_start(session, setup, &call->errand, err) < 0) {
        if (lends)
            connection_take_back(connection);
        file_call_free(call);
        return -err->code;
    }
    connection_charge_to(connection, tenant);
    if (request.hands_over)
        connection_expect_descriptor(connection);
    /* A write is left to finish: a file that is written in place would be left half done. */
    if (!has_input)
        connection_watch(connection,
                         (struct connection_watch){ on_hang_up, on_drained, call->errand });
    return 0;
}
