#include "daemon/server/commands/conclude.h"

#include "daemon/server/base/background.h"
#include "daemon/server/commands/hinting.h"
#include "daemon/server/commands/intake.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/receipts/receipt.h"

#define SMALL_OUTPUT_BYTES (64 * KIB) /* more is added to the receipt off the loop */

static void release(struct command *command)
{
    commands_remove(command);
    command_free(command);
    pool_note_reply();
}

static void refuse(struct command *command)
{
    if (command->subscriber.refused)
        command->subscriber.refused(command->subscriber.data, &command->result.failure.error);
    release(command);
}

static size_t output_bytes(const struct command *command)
{
    return command->streams.out.capture.charged_bytes + command->streams.err.capture.charged_bytes;
}

static void add_output(void *data)
{
    struct command *command = data;

    capture_describe(&command->streams.out.capture, json_object_get(command->receipt, "stdout"));
    capture_describe(&command->streams.err.capture, json_object_get(command->receipt, "stderr"));
}

static void reply(void *data)
{
    struct command *command = data;
    json_t *receipt = command->receipt;

    if (command->subscriber.ended) {
        command->receipt = NULL;
        command->subscriber.ended(command->subscriber.data, receipt, output_bytes(command));
    }
    release(command);
}

void command_on_receipt_logged(void *data, const struct error *err)
{
    struct command *command = data;

    if (command->log_refused || !command->receipt) {
        refuse(command);
        return;
    }
    receipt_publish(command->receipt, err);
    command_add_hints(command);
    command->state = COMMAND_REPLYING;
    if (output_bytes(command) > SMALL_OUTPUT_BYTES) {
        background_run(add_output, reply, command);
    } else {
        add_output(command);
        reply(command);
    }
}

static struct output_size size_of(const struct output *output)
{
    return (struct output_size){ output->passed ? -1 : (int64_t)output->total,
                                 output->capture.truncated };
}

void command_on_output_finished(void *data)
{
    struct command *command = data;

    if (--command->open_outputs > 0)
        return;
    command->state = COMMAND_LOGGING;
    command->result.out = size_of(&command->streams.out);
    command->result.err = size_of(&command->streams.err);
    command->receipt = receipt_make(&command->result, command->labels);
    log_call_end(command->log, command->receipt);
}

/* The refusal waits for the log, or a crash would leave a receipt for it. */
static void take_back(struct command *command)
{
    if (command->log_stalled) {
        log_call_void(command->log);
        refuse(command);
    } else {
        command->state = COMMAND_LOGGING;
        log_call_end(command->log, NULL);
    }
}

bool command_is_refused(const struct command *command)
{
    const struct result *result = &command->result;

    return result->failed && result->failure.kind == FAILURE_REFUSED && !result->jail.may_have_run;
}

void command_conclude(struct command *command)
{
    if (command_is_refused(command)) {
        take_back(command);
        return;
    }
    command->state = COMMAND_DRAINING;
    command->open_outputs = 1;
    command->open_outputs += !output_finish(&command->streams.out);
    command->open_outputs += !output_finish(&command->streams.err);
    command_on_output_finished(command);
}
