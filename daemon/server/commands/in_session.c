#include "daemon/server/commands/in_session.h"

#include "daemon/server/receipts/receipt.h"
#include "daemon/server/sessions/billing.h"

#include <errno.h>
#include <string.h>

static void on_job_event(void *command, enum jail_event event)
{
    command_hear(command, event);
}

static void on_input_closed(void *data)
{
    struct command *command = data;

    command->saved->input = INPUT_ENDED;
    job_end_input(command->job);
}

static void on_session_stop(void *data, const struct result *of_session)
{
    struct command *command = data;

    if (command->state > COMMAND_RUNNING)
        return;
    command->result.is_sessions_stop = !of_session->is_for_stage;
    command->result.is_for_stage = of_session->is_for_stage;
    command->result.canceled_by = of_session->canceled_by;
    command_stop(command, of_session->stop == STOP_NONE ? STOP_CANCELED : of_session->stop);
}

static void log_usage(void *data)
{
    struct command *command = data;
    struct result result = command->result;

    if (!command->saved || !command->facts || result.started_usec == 0)
        return;
    result.jail = *command->facts;
    result.jail.has_report = false;
    result.ended_usec = now_usec();
    result.out = result.err = (struct output_size){ .bytes = -1 };
    leaf_read_counters(command->job->leaf, &result.jail.counters);
    billing_charge(command->session, command->saved, &result);
    log_call_update(command->log, receipt_so_far(&result, command->labels));
}

void in_session_join(struct command *command)
{
    if (!command->session)
        return;
    command->user = (struct session_user){ on_session_stop, log_usage,
                                           .is_awaited = !command->detaches, .data = command };
    session_use(command->session, &command->user);
}

void in_session_own_job(struct command *command)
{
    command->job->owner = command;
    command->job->tell = on_job_event;
    command->facts = &command->job->facts;
}

static void take_up_saved(struct command *command, struct saved_command *saved)
{
    command->saved = saved;
    command->streams.in.closed = on_input_closed;
    command->streams.in.closed_data = command;
    if (command->job)
        command->job->denials = &saved->result.denials;
}

static int keep_output(struct command *command, struct error *err)
{
    size_t limit = (size_t)command->result.permit->limits.value[LIMIT_OUTPUT];

    return kept_new(command->session, command->saved, limit, &command->kept, err);
}

int in_session_save(struct command *command, struct error *err)
{
    const struct streams *streams = &command->streams;
    struct saved_command *saved = saved_find_room(&command->session->saved);

    if (!saved)
        return error_set(err, EAGAIN,
                         "the session has %d commands that run or whose output is kept",
                         SAVED_COMMANDS_MAX);
    take_up_saved(command, saved);
    saved->input = streams->takes_input   ? INPUT_STREAM
                   : streams->in.size > 0 ? INPUT_INLINE
                                          : INPUT_ENDED;
    saved->has_terminal = streams->terminal;
    saved->is_passed[0] = streams->out.passed;
    saved->is_passed[1] = streams->err.passed;
    saved->job = command->job->number;
    saved->result.is_chosen_id = command->chosen_id;
    memcpy(saved->program, command->result.program, sizeof(saved->program));
    if (saved_write_result(&command->session->saved, saved, &command->result, command->labels,
                           err) < 0)
        return -err->code;
    saved->state = SAVED_RUNNING;
    return command->detaches ? keep_output(command, err) : 0;
}

void in_session_save_progress(struct command *command)
{
    if (!command->saved)
        return;
    command->saved->result.started_usec = command->result.started_usec;
    saved_note_stop(&command->saved->result, &command->result);
}

/* Its connection has gone with the earlier server, so it goes on as a detached command. */
void in_session_restore(struct command *command, struct session *session,
                        struct saved_command *saved, struct output_watch watch)
{
    struct result *result = &command->result;
    struct request request = { .pipes = { -1, -1, -1 },
                               .rows = saved->has_terminal,
                               .input_streams = true };
    struct streams *streams = &command->streams;
    struct error ignored;

    command->session = session;
    command->name = (struct name){ session->name.uid, result->id };
    command->chosen_id = saved->result.is_chosen_id;
    command->detaches = true;
    result->session = session->name.id;
    result->permit = permit_inherit(session->permit);
    command->labels = json_incref(json_array_get(
        session->commands_labels, (size_t)(saved - session->saved.session->commands)));
    saved_read_result(&saved->result, result, &result->permit->limits);
    memcpy(result->program, saved->program, PROGRAM_MAX);
    cgroup_read_counters(-1, &result->jail.counters);
    command->ticket = (struct ticket){ .tenant = result->permit->tenant, .owner = command };

    streams_init(streams, command->ticket.tenant, command->name.uid, &request,
                 &(struct passed_fds){ 0 }, watch, &ignored);
    streams->takes_input = saved->input == INPUT_STREAM;
    streams->in.last = !streams->takes_input;
    streams->out.passed = saved->is_passed[0];
    streams->err.passed = saved->is_passed[1];
    streams->out.total = saved->kept_bytes[0];
    streams->err.total = saved->kept_bytes[1];
    saved->lost_output |= saved->kept_size == 0;
    result->lost_output = saved->lost_output;

    command->job = job_adopt(session, saved->job);
    take_up_saved(command, saved);
    if (command->job)
        in_session_own_job(command);
    keep_output(command, &ignored);
}

void in_session_leave(struct command *command)
{
    struct session *session = command->session;

    if (!command->user.stop)
        return;
    if (command->job)
        job_release(command->job);
    if (command->kept)
        kept_end(command->kept, command->state == COMMAND_REPLYING);
    else if (command->saved)
        saved_free_command(&session->saved, command->saved);
    session_leave(session, &command->user);
}
