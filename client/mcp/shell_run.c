/* The tools for commands and background jobs. */
#include "client/base/script.h"
#include "client/mcp/shell.h"
#include "lib/text/text.h"

#include <stdlib.h>

#define TIMEOUT_MAX_SEC 86400
#define JOB_ID                                                                                     \
    {                                                                                              \
        "id", "string", "The id that `run` gave the job", true, MCP_NAME_MAX                       \
    }

static struct span command_of(const struct shell_call *call)
{
    return span_of(mcp_receipt_text(call->arguments, "command"));
}

static json_t *begin_fresh(struct shell_call *call)
{
    return shell_call_order(call, SHELL_RUN, NULL, command_of(call));
}

static json_t *begin_in_session(struct shell_call *call)
{
    double usec = json_number_value(json_object_get(call->arguments, "timeout")) * USEC_PER_SEC;
    AUTO_FREE char *timeout = usec > 0 ? must_printf("%.0f", MAX(usec, USEC_PER_MSEC)) : NULL;
    bool job = json_is_true(json_object_get(call->arguments, "background"));

    return shell_call_order(call, job ? SHELL_START_JOB : SHELL_RUN, timeout ? timeout : "",
                            command_of(call));
}

static json_t *take_run(UNUSED struct shell_call *call, json_t *reply)
{
    if (json_object_get(reply, "outcome"))
        return shell_result(reply);

    const char *id = mcp_receipt_text(reply, "id");
    AUTO_FREE char *text =
        must_printf("Started the job %s. `job_output` reads what it prints.", id);
    json_t *result = mcp_tool_result(text, false);
    json_object_set_new(result, "structuredContent", json_pack("{ss}", "id", id));
    return result;
}

const struct shell_tool shell_run_fresh = {
    .name = "run",
    .parameters = { { "command", "string", "The command, in shell syntax", true,
                      MCP_COMMAND_MAX } },
    .begin = begin_fresh,
    .take_reply = take_run,
};

const struct shell_tool shell_run_in_session = {
    .name = "run",
    .parameters = {
        { "command", "string", "The command, in shell syntax", true, SCRIPT_MAX },
        { "timeout", "number", "Seconds after which the command is ended", false, TIMEOUT_MAX_SEC },
        { "background", "boolean",
          "Return at once with a job's id, and keep its output for `job_output`. Without a "
          "`timeout`, a job runs until it is stopped" },
    },
    .begin = begin_in_session,
    .take_reply = take_run,
};

static json_t *begin_job_output(struct shell_call *call)
{
    return shell_call_order(call, SHELL_JOB_OUTPUT, mcp_receipt_text(call->arguments, "id"),
                            (struct span){ 0 });
}

/* What Attach has sent after its last gap. `ret_start` is where that lies in the whole output. */
static struct span kept_output(const json_t *parts, size_t *ret_start)
{
    char *data = NULL;
    size_t size = 0, total = 0, i = 0;
    FILE *stream = must(open_memstream(&data, &size));
    const json_t *part = NULL;

    json_array_foreach (parts, i, part) {
        const json_t *bytes = json_object_get(part, "stdout");
        struct span piece = shell_bytes(bytes ? bytes : json_object_get(part, "stderr"));
        size_t dropped = (size_t)json_integer_value(json_object_get(part, "droppedBytes"));
        if (dropped > 0)
            fseek(stream, 0, SEEK_SET);
        fwrite(piece.data, 1, piece.size, stream);
        total += dropped + piece.size;
        span_free(&piece);
    }
    fclose(stream);
    *ret_start = total - size;
    return (struct span){ must(data), size };
}

static json_t *take_job_output(struct shell_call *call, json_t *reply)
{
    const char *id = mcp_receipt_text(call->arguments, "id");
    size_t shown = (size_t)json_integer_value(json_object_get(call->shell->jobs, id)), start, size;
    struct span kept = kept_output(json_object_get(reply, "parts"), &start);
    bool ended = json_object_get(reply, "outcome");
    size_t to = kept.size - (ended ? 0 : text_unfinished_tail(kept.data, kept.size));
    size_t from = MIN(shown > start ? shown - start : 0, to);
    AUTO_FREE char *text = NULL;
    FILE *stream = must(open_memstream(&text, &size));

    if (start > shown)
        fprintf(stream, "[%zu bytes left out]\n", start - shown);
    shell_print_bytes(kept.data + from, to - from, stream);
    if (ended)
        shell_print_ending(reply, stream);
    else
        fputs(from < to ? "[running]" : "[running] It has printed nothing new.", stream);
    fclose(stream);
    json_object_set_new(call->shell->jobs, id, json_integer((json_int_t)start + (json_int_t)to));
    span_free(&kept);
    return mcp_tool_result(must(text), false);
}

const struct shell_tool shell_job_output = {
    .name = "job_output",
    .description = "Gives what a background job has printed since this was last asked, and says "
                   "whether it still runs or how it has ended. It does not wait.",
    .parameters = { JOB_ID },
    .read_only = true,
    .brief = true,
    .begin = begin_job_output,
    .take_reply = take_job_output,
};

static json_t *begin_stop_job(struct shell_call *call)
{
    return shell_call_order(call, SHELL_STOP_JOB, mcp_receipt_text(call->arguments, "id"),
                            (struct span){ 0 });
}

static json_t *take_stop_job(UNUSED struct shell_call *call, UNUSED json_t *reply)
{
    return mcp_tool_result("The job is being stopped.", false);
}

const struct shell_tool shell_stop_job = {
    .name = "stop_job",
    .description = "Ends a background job and all that it has started.",
    .parameters = { JOB_ID },
    .brief = true,
    .begin = begin_stop_job,
    .take_reply = take_stop_job,
};
