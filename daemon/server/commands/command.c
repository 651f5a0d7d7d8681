#include "daemon/server/commands/command.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/commands/conclude.h"
#include "daemon/server/commands/in_session.h"
#include "daemon/server/commands/intake.h"
#include "daemon/server/commands/place.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/receipts/receipt.h"

#include <errno.h>
#include <stdlib.h>

#define LOG_STALL_USEC USEC_PER_SEC /* a record that takes longer waits for the disk */
#define RELABELINGS_MAX 8           /* each costs a record in the log */
#define QUEUED_LABELS_MAX KIB       /* the log keeps little room for what a waiting call gains */

static void admit_waiting(void);

static int64_t limit_of(const struct command *command, enum limit limit)
{
    return command->result.permit->limits.value[limit];
}

static const struct config *config_of(const struct command *command)
{
    return command->result.permit->settings->config;
}

static void enter(struct command *command, enum command_state state, int64_t deadline_usec)
{
    command->state = state;
    timer_set(command->deadline, (uint64_t)deadline_usec);
}

/* Its slot is free from here on, though its receipt may wait for the disk. */
static void leave_jail(struct command *command)
{
    if (command->facts)
        place_leave(command);
    queue_leave(&command->ticket);
    command_conclude(command);
    admit_waiting();
}

/* The jail is empty, or given up. */
static void finish(struct command *command)
{
    command->state = COMMAND_CLOSING;
    command->result.ended_usec = now_usec();
    evtimer_del(command->deadline);
    checks_stop(&command->checks);
    if (!command->facts || place_close(command))
        leave_jail(command);
}

static void kill_now(struct command *command)
{
    place_kill(command);
    enter(command, COMMAND_KILLED, DYING_USEC);
}

/* Ends a launch. A tool that may have started all the same must be dead before its receipt. */
static void give_up(struct command *command)
{
    place_call_off(command);
    if (command->facts && command->facts->may_have_run)
        kill_now(command);
    else
        enter(command, COMMAND_KILLED, 0);
}

/* Like command_stop, this leaves the ending to the event loop. */
static void fail(struct command *command, enum failure_kind kind, const struct error *err)
{
    if (!command->result.failed)
        command->result.failure = (struct failure){ .kind = kind, .error = *err };
    command->result.failed = true;
    if (command->state == COMMAND_QUEUED)
        queue_leave(&command->ticket);
    if (command->state <= COMMAND_KILLED)
        give_up(command);
}

bool command_stop(struct command *command, enum stop stop)
{
    struct error err;

    if (command->state > COMMAND_RUNNING)
        return false;
    command->result.stop = stop;
    if (command->state == COMMAND_QUEUED) {
        queue_leave(&command->ticket);
        enter(command, COMMAND_KILLED, 0);
        if (stop == STOP_INTERRUPTED && !command->result.is_sessions_stop &&
            error_set(&err, ESHUTDOWN, "the supervisor is stopping"))
            fail(command, FAILURE_REFUSED, &err);
    } else if (!command->is_logged) { /* its jail has not had the command */
        enter(command, COMMAND_KILLED, 0);
    } else if (command->jail && command->jail->waits_for_stage) {
        give_up(command);
    } else {
        place_terminate(command);
        enter(command, COMMAND_STOPPING, limit_of(command, LIMIT_GRACE));
    }
    return true;
}

bool command_cancel(struct command *command, uid_t by, const char *reason)
{
    if (command->state <= COMMAND_RUNNING) {
        command->result.canceled_by = by;
        snprintf(command->result.cancel_reason, sizeof(command->result.cancel_reason), "%s",
                 reason);
    }
    return command_stop(command, STOP_CANCELED);
}

/* A spare has no work to save, so it gets no grace period. */
static void yield_slot(struct command *command)
{
    command->result.has_yielded = command_stop(command, STOP_CANCELED);
    if (command->state == COMMAND_STOPPING && command->result.started_usec != 0)
        kill_now(command);
}

int command_relabel(struct command *command, json_t *labels, struct error *err)
{
    json_auto_t *merged = must(json_copy(command->labels));

    if (json_object_update(merged, labels) < 0)
        abort();
    if (request_check_labels(merged, err) < 0)
        return -EINVAL;
    if (command->relabelings == RELABELINGS_MAX)
        return error_set(err, EINVAL, "a call's labels can be changed at most %d times",
                         RELABELINGS_MAX);
    if (command->result.launched_usec == 0) {
        size_t bytes = command->queued_label_bytes +
                       json_dumpb(labels, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
        if (bytes > QUEUED_LABELS_MAX)
            return error_set(err, EINVAL, "a waiting call can be given at most 1 KiB of labels");
        command->queued_label_bytes = bytes;
    }
    command->relabelings++;
    json_decref(command->labels);
    command->labels = json_incref(merged);
    if (command->result.launched_usec != 0)
        log_call_update(command->log, receipt_if_crashed(&command->result, command->labels));
    return 0;
}

static void on_abandoned(void *command)
{
    command_stop(command, STOP_CANCELED);
}

void command_abandon(struct command *command)
{
    command_resume(command);
    if (command->state == COMMAND_RUNNING)
        turn_wait(&command->abandon);
    else
        on_abandoned(command);
}

void command_resume(struct command *command)
{
    if (command->state < COMMAND_DRAINING)
        streams_resume(&command->streams);
}

static void on_out_of_cpu(void *data, bool past_grace)
{
    struct command *command = data;

    command_stop(command, STOP_CPU_TIME);
    if (past_grace && command->state == COMMAND_STOPPING)
        kill_now(command);
}

/* An earlier server may have seen its start already. */
static void on_started(struct command *command)
{
    struct result *result = &command->result;
    uint64_t now = now_usec();

    if (result->started_usec == 0) {
        result->started_usec = now;
        metrics_count_launch(server_metrics(), command->name.uid, command->source);
    }
    if (command->subscriber.started)
        command->subscriber.started(command->subscriber.data, command->name.id);
    if (command->detaches)
        command->subscriber = (struct subscriber){ 0 };
    place_start_streams(command);
    if (command->state == COMMAND_LAUNCHING)
        enter(command, COMMAND_RUNNING,
              MAX(limit_of(command, LIMIT_TIMEOUT) - (int64_t)(now - result->started_usec), 0));
    command->checks = (struct checks){ place_leaf(command), &result->permit->limits, on_out_of_cpu,
                                       .data = command };
    checks_start(&command->checks);
    if (command->ticket.yields && command->state == COMMAND_STOPPING)
        kill_now(command);
}

static void on_forbidden(struct command *command)
{
    command->result.stop = STOP_SYSCALL;
    kill_now(command);
}

static void on_waiting(struct command *command)
{
    if (command->state == COMMAND_LAUNCHING)
        timer_set(command->deadline, jail_patience_usec(command->jail));
}

static void take_fresh_jail(struct command *command);

/* A standby jail may have gone stale, or failed, for reasons that are past: a fresh one decides. */
static void on_failed(struct command *command)
{
    struct failure failure = *place_failure(command);

    if (command->source == JAIL_STANDBY && failure.kind != FAILURE_EXEC &&
        command->state == COMMAND_LAUNCHING && !command->facts->may_have_run) {
        jail_discard(command->jail);
        command->jail = NULL;
        command->facts = NULL;
        take_fresh_jail(command);
    } else if (command->result.stop != STOP_NONE) {
        give_up(command);
    } else {
        fail(command, failure.kind, &failure.error);
    }
}

void command_hear(struct command *command, enum jail_event event)
{
    static void (*const handlers[])(struct command * command) = {
        [JAIL_STARTED] = on_started, [JAIL_FORBIDDEN] = on_forbidden, [JAIL_FAILED] = on_failed,
        [JAIL_ENDED] = finish,       [JAIL_CLOSED] = leave_jail,      [JAIL_WAITING] = on_waiting,
    };

    handlers[event](command);
}

/* No tool runs before the log has the receipt that a crash would leave. */
static void run_if_logged(struct command *command)
{
    struct error err;

    if (command->is_logged && place_run(command, &err) < 0)
        fail(command, FAILURE_REFUSED, &err);
}

static void take_fresh_jail(struct command *command)
{
    struct error err;

    if (place_take(command, false, &err) < 0)
        fail(command, FAILURE_REFUSED, &err);
    else
        run_if_logged(command);
}

static void on_begin_logged(void *data, bool queued, const struct error *err)
{
    struct command *command = data;

    if (err && !command->log_refused) {
        command->log_refused = true;
        command->result.failed = false;
        fail(command, FAILURE_REFUSED, err);
    } else if (!err && !queued && command->state == COMMAND_LAUNCHING) {
        command->is_logged = true;
        run_if_logged(command);
    }
}

/* Once the tool's process has gone on to exec, only the command's own timeout holds. */
static void on_launch_overdue(struct command *command)
{
    uint64_t end_usec = command->result.launched_usec + (uint64_t)limit_of(command, LIMIT_TIMEOUT);
    struct unit_text waited = unit_format(UNIT_USEC, config_of(command)->launch_timeout_usec);
    uint64_t now = now_usec();
    const struct jail_facts *facts = command->facts;
    struct error err;

    if (place_has_unread_message(command)) {
        timer_set(command->deadline, USEC_PER_MSEC);
    } else if (command->jail && command->jail->waits_for_stage) {
        jail_refuse_waiting(command->jail, &err);
        fail(command, FAILURE_REFUSED, &err);
    } else if (facts->may_have_run && now < end_usec) {
        timer_set(command->deadline, end_usec - now);
    } else if (facts->may_have_run) {
        command_stop(command, STOP_TIMEOUT);
    } else if (facts->confined && !command->is_logged &&
               now >= command->result.launched_usec + LOG_STALL_USEC) {
        error_set(&err, EIO, "the receipt log's disk did not answer within %s", waited.text);
        command->log_stalled = true;
        fail(command, FAILURE_REFUSED, &err);
    } else {
        error_set(&err, ETIMEDOUT,
                  "the jail was not ready after %s; a granted path may be on a hung mount",
                  waited.text);
        fail(command, FAILURE_SETUP, &err);
    }
}

static void on_deadline(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct command *command = data;
    struct error err;

    if (command->state == COMMAND_QUEUED) {
        error_set(&err, EAGAIN, "no slot came free within %s in the queue",
                  unit_format(UNIT_USEC, config_of(command)->queue_timeout_usec).text);
        queue_blame_budget(&command->ticket, &err);
        fail(command, FAILURE_REFUSED, &err);
    } else if (command->state == COMMAND_LAUNCHING) {
        on_launch_overdue(command);
    } else if (command->state == COMMAND_RUNNING) {
        command_stop(command, STOP_TIMEOUT);
    } else if (command->state == COMMAND_STOPPING && command->result.started_usec != 0) {
        kill_now(command);
    } else if (command->state == COMMAND_STOPPING) {
        give_up(command);
    } else {
        finish(command);
    }
}

/* Logs the receipt that a crash would leave: once if the command waits, and once at its turn. */
static void log_ahead(struct command *command)
{
    log_call_begin(command->log, receipt_if_crashed(&command->result, command->labels),
                   command->state == COMMAND_QUEUED);
}

/* The jail comes first: it has more to do than the log before the tool can start. */
static void launch(struct command *command)
{
    struct error err;

    json_decref(command->parameters);
    command->parameters = NULL;
    command->result.launched_usec = now_usec();
    command->result.started_at_usec = realtime_usec();
    enter(command, COMMAND_LAUNCHING, config_of(command)->launch_timeout_usec);
    int r = place_take(command, true, &err);
    log_ahead(command);
    if (r < 0)
        fail(command, FAILURE_REFUSED, &err);
}

static void admit_waiting(void)
{
    for (struct ticket *ticket; (ticket = queue_next());)
        launch(ticket->owner);
    for (struct ticket *ticket; (ticket = queue_next_to_yield());)
        yield_slot(ticket->owner);
}

void commands_review_waiting(void)
{
    struct command *command;
    struct error err;

    TAILQ_FOREACH (command, &commands, link)
        if (command->state == COMMAND_QUEUED && command_intake_again(command, &err) < 0)
            fail(command, FAILURE_REFUSED, &err);
    admit_waiting();
}

static bool on_output(void *data, const char *name, const void *bytes, size_t size)
{
    struct command *command = data;

    excerpt_add(str_equal(name, "stderr") ? &command->err_excerpt : &command->out_excerpt, bytes,
                size);
    if (command->kept)
        kept_add(command->kept, name, bytes, size);
    return command->detaches ||
           command->subscriber.output(command->subscriber.data, name, bytes, size);
}

static void add(struct command *command)
{
    commands_add(command);
    in_session_join(command);
    command->abandon =
        (struct turn){ LANE_ENDING, command->ticket.tenant, on_abandoned, .data = command };
    command->deadline = timer_new(on_deadline, command);
}

/* One that has not had all of its input must not take that for the whole. */
void command_adopt(struct session *session, struct saved_command *saved,
                   const struct log_claim *claim)
{
    struct command *command = must_calloc(1, sizeof(*command));
    struct result *result = &command->result;
    struct error err;

    in_session_restore(command, session, saved,
                       (struct output_watch){ on_output, command_on_output_finished, command });
    add(command);
    queue_seat(&command->ticket);
    command->log = log_call_resume(claim, command->chosen_id,
                                   (struct log_watch){ NULL, command_on_receipt_logged, command });
    command->is_logged = true;
    enter(command, COMMAND_LAUNCHING, config_of(command)->launch_timeout_usec);
    if (saved->input == INPUT_INLINE && result->stop == STOP_NONE)
        result->stop = STOP_INTERRUPTED;
    result->jail.may_have_run = true;
    if (!command->job && error_set(&err, EIO, "the new server could not take it over"))
        fail(command, FAILURE_SETUP, &err);
    else if (saved->input == INPUT_INLINE || result->stop == STOP_SYSCALL)
        kill_now(command);
    else if (result->stop != STOP_NONE)
        command_stop(command, result->stop);
}

int command_submit(struct caller *caller, struct session *session, json_t *parameters,
                   struct passed_fds *passed, struct subscriber subscriber,
                   struct command **ret_command, struct error *err)
{
    struct command *command = must_calloc(1, sizeof(*command));
    struct output_watch outputs = { subscriber.output ? on_output : NULL,
                                    command_on_output_finished, command };

    command->session = session;
    if (command_intake(command, caller, parameters, passed, outputs, err) < 0 ||
        queue_join(&command->ticket, err) < 0) {
        command_free(command);
        return -err->code;
    }
    add(command);
    command->subscriber = subscriber;
    command->log =
        log_call_new(command->name.uid, command->name.id, command->chosen_id,
                     (struct log_watch){ on_begin_logged, command_on_receipt_logged, command });
    enter(command, COMMAND_QUEUED, config_of(command)->queue_timeout_usec);
    admit_waiting();
    if (command->state == COMMAND_QUEUED) {
        command->parameters = must(json_copy(parameters));
        json_object_del(command->parameters, "stdin");
        log_ahead(command);
    }
    *ret_command = command;
    return 0;
}
