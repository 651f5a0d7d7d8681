#include "daemon/server/commands/place.h"

#include "daemon/server/commands/conclude.h"
#include "daemon/server/commands/in_session.h"
#include "daemon/server/sessions/billing.h"

static void on_jail_event(struct jail *jail, enum jail_event event)
{
    command_hear(jail->owner, event);
}

int place_take(struct command *command, bool may_be_standby, struct error *err)
{
    struct permit *permit = command->result.permit;

    if (command->session) {
        command->source = command->session->spare ? JAIL_POOL : JAIL_BUILT;
        if (job_take(command->session, &permit->limits, &command->job, err) < 0)
            return -err->code;
        in_session_own_job(command);
        return 0;
    }
    if (pool_take(permit, may_be_standby, &command->jail, &command->source, err) < 0)
        return -err->code;
    command->jail->owner = command;
    command->jail->tell = on_jail_event;
    command->facts = &command->jail->facts;
    return 0;
}

int place_run(struct command *command, struct error *err)
{
    const int *passed_fds = command->streams.passed_fds;
    const int64_t *limits = command->result.permit->limits.value;

    if (command->jail)
        return jail_run(command->jail, &command->spec, passed_fds, err);
    if (in_session_save(command, err) < 0)
        return -err->code;
    job_run(command->job,
            (struct job_order){ .memory_bytes = (uint64_t)limits[LIMIT_MEMORY],
                                .tasks = (uint64_t)limits[LIMIT_TASKS],
                                .has_owners_pipes = !command->is_roots_visit },
            &command->spec, passed_fds);
    return 0;
}

int place_signal(struct command *command, int number)
{
    return command->jail ? jail_signal(command->jail, number) : job_signal(command->job, number);
}

void place_terminate(struct command *command)
{
    in_session_save_progress(command);
    if (command->jail)
        jail_terminate(command->jail);
    else
        job_terminate(command->job);
}

void place_kill(struct command *command)
{
    in_session_save_progress(command);
    if (command->jail)
        jail_kill(command->jail);
    else
        job_kill(command->job);
}

/* Only pid 1 can tell whether a job has started, and it does so when that is killed. */
void place_call_off(struct command *command)
{
    if (command->jail)
        jail_call_off(command->jail);
}

const struct failure *place_failure(const struct command *command)
{
    return command->jail ? &command->jail->failure : &command->job->failure;
}

bool place_has_unread_message(const struct command *command)
{
    return command->jail && jail_has_unread_message(command->jail);
}

struct leaf *place_leaf(const struct command *command)
{
    return command->jail ? command->jail->leaf : command->job->leaf;
}

void place_start_streams(struct command *command)
{
    in_session_save_progress(command);
    if (command->jail)
        streams_start(&command->streams, command->jail->pipes, command->jail->terminal);
    else
        streams_start(&command->streams, command->job->pipes, command->job->terminal);
}

bool place_close(struct command *command)
{
    if (command->jail)
        return jail_close(command->jail);
    job_close(command->job, &command->result.permit->limits);
    return true;
}

/* A job stays until the command is freed: its streams are still read. */
void place_leave(struct command *command)
{
    struct result *result = &command->result;

    result->jail = *command->facts;
    command->facts->proxy.traffic = NULL;
    command->facts = NULL;
    if (result->started_usec == 0 && result->jail.may_have_run)
        place_start_streams(command);
    if (command->jail) {
        pool_retire(command->jail);
        command->jail = NULL;
        return;
    }
    command->streams.out.has_later_writers = command->job->phase != JOB_EMPTY;
    command->streams.err.has_later_writers = command->job->phase != JOB_EMPTY;
    if (!command->saved) { /* its job never had it, and what that has used is the session's */
        cgroup_read_counters(-1, &result->jail.counters);
        result->jail.denials = (struct denial_counts){ 0 };
    } else if (!command_is_refused(command)) {
        billing_charge(command->session, command->saved, result);
    }
    if (result->jail.may_have_run)
        billing_take_traffic(command->session, &result->jail.proxy);
}
