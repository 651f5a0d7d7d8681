#include "daemon/server/commands/command.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/commands/conclude.h"
#include "daemon/server/commands/intake.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/receipts/receipt.h"

#include <errno.h>

#define DYING_USEC (10 * USEC_PER_SEC) /* after SIGKILL, before the receipt goes out anyway */
#define LOG_STALL_USEC USEC_PER_SEC    /* a record that takes longer waits for the disk */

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
    struct jail *jail = command->jail;

    if (jail) {
        command->result.jail = jail->facts;
        jail->facts.proxy.traffic = NULL;
        if (command->result.started_usec == 0 && jail->facts.may_have_run)
            streams_start(&command->streams, jail->pipes, jail->terminal);
        pool_retire(jail);
    }
    command->jail = NULL;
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
    if (!command->jail || jail_close(command->jail))
        leave_jail(command);
}

static void kill_now(struct command *command)
{
    jail_kill(command->jail);
    enter(command, COMMAND_KILLED, DYING_USEC);
}

/* Ends a launch. A tool that may have started all the same must be dead before its receipt. */
static void give_up(struct command *command)
{
    if (command->jail)
        jail_call_off(command->jail);
    if (command->jail && command->jail->facts.may_have_run)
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
        if (stop == STOP_INTERRUPTED && error_set(&err, ESHUTDOWN, "the supervisor is stopping"))
            fail(command, FAILURE_REFUSED, &err);
    } else if (!command->is_logged) { /* its jail has not had the command */
        enter(command, COMMAND_KILLED, 0);
    } else {
        jail_terminate(command->jail);
        enter(command, COMMAND_STOPPING, limit_of(command, LIMIT_GRACE));
    }
    return true;
}

bool command_cancel(struct command *command, uid_t by)
{
    bool stops = command_stop(command, STOP_CANCELED);

    if (stops)
        command->result.canceled_by = by;
    return stops;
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

static void on_started(struct command *command)
{
    struct jail *jail = command->jail;

    command->result.started_usec = now_usec();
    metrics_count_launch(server_metrics(), command->name.uid, command->source);
    if (command->subscriber.started)
        command->subscriber.started(command->subscriber.data, command->name.id);
    streams_start(&command->streams, jail->pipes, jail->terminal);
    if (command->state == COMMAND_LAUNCHING)
        enter(command, COMMAND_RUNNING, limit_of(command, LIMIT_TIMEOUT));
    command->checks = (struct checks){ jail->leaf->fd, &command->result.permit->limits,
                                       on_out_of_cpu, .data = command };
    checks_start(&command->checks);
}

static void on_forbidden(struct command *command)
{
    command->result.stop = STOP_SYSCALL;
    kill_now(command);
}

static void take_jail(struct command *command, bool may_be_standby);

/* A standby jail may have gone stale, or failed, for reasons that are past: a fresh one decides. */
static void on_failed(struct command *command)
{
    struct failure failure = command->jail->failure;

    if (command->source == JAIL_STANDBY && failure.kind != FAILURE_EXEC &&
        command->state == COMMAND_LAUNCHING && !command->jail->facts.may_have_run) {
        jail_discard(command->jail);
        command->jail = NULL;
        take_jail(command, false);
    } else if (command->result.stop != STOP_NONE) {
        give_up(command);
    } else {
        fail(command, failure.kind, &failure.error);
    }
}

static void on_jail_event(struct jail *jail, enum jail_event event)
{
    static void (*const handlers[])(struct command * command) = {
        [JAIL_STARTED] = on_started, [JAIL_FORBIDDEN] = on_forbidden, [JAIL_FAILED] = on_failed,
        [JAIL_ENDED] = finish,       [JAIL_CLOSED] = leave_jail,
    };

    handlers[event](jail->owner);
}

/* No tool runs before the log has the receipt that a crash would leave. */
static void run_if_logged(struct command *command)
{
    struct error err;

    if (command->is_logged &&
        jail_run(command->jail, &command->spec, command->streams.passed_fds, &err) < 0)
        fail(command, FAILURE_REFUSED, &err);
}

static void take_jail(struct command *command, bool may_be_standby)
{
    struct error err;

    if (pool_take(command->result.permit, may_be_standby, &command->jail, &command->source, &err) <
        0) {
        fail(command, FAILURE_REFUSED, &err);
        return;
    }
    command->jail->owner = command;
    command->jail->tell = on_jail_event;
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
    struct jail *jail = command->jail;
    struct error err;

    if (jail_has_unread_message(jail)) {
        timer_set(command->deadline, USEC_PER_MSEC);
    } else if (jail->facts.may_have_run && now < end_usec) {
        timer_set(command->deadline, end_usec - now);
    } else if (jail->facts.may_have_run) {
        command_stop(command, STOP_TIMEOUT);
    } else if (jail->facts.confined && !command->is_logged &&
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

static void launch(struct command *command)
{
    json_decref(command->parameters);
    command->parameters = NULL;
    command->result.launched_usec = now_usec();
    command->result.started_at_usec = realtime_usec();
    enter(command, COMMAND_LAUNCHING, config_of(command)->launch_timeout_usec);
    log_ahead(command);
    take_jail(command, true);
}

static void admit_waiting(void)
{
    for (struct ticket *ticket; (ticket = queue_next());)
        launch(ticket->owner);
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
    const struct command *command = data;

    return command->subscriber.output(command->subscriber.data, name, bytes, size);
}

int command_submit(struct caller *caller, json_t *parameters, struct passed_fds *passed,
                   struct subscriber subscriber, struct command **ret_command, struct error *err)
{
    struct command *command = must_calloc(1, sizeof(*command));
    struct output_watch outputs = { subscriber.output ? on_output : NULL,
                                    command_on_output_finished, command };

    if (command_intake(command, caller, parameters, passed, outputs, err) < 0 ||
        queue_join(&command->ticket, err) < 0) {
        command_free(command);
        return -err->code;
    }
    commands_add(command);
    command->subscriber = subscriber;
    command->abandon =
        (struct turn){ LANE_ENDING, command->ticket.tenant, on_abandoned, .data = command };
    command->log =
        log_call_new(command->name.uid, command->name.id, command->chosen_id,
                     (struct log_watch){ on_begin_logged, command_on_receipt_logged, command });
    command->deadline = timer_new(on_deadline, command);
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
