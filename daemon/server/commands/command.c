#include "daemon/server/commands/command.h"

#include "daemon/monitor/cgroup_root.h"
#include "daemon/monitor/spawn.h"
#include "daemon/monitor/uids.h"
#include "daemon/server/base/log.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/commands/checks.h"
#include "daemon/server/commands/intake.h"
#include "daemon/server/jails/proxy.h"
#include "daemon/server/log/receipt_log.h"
#include "daemon/server/receipts/receipt.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define DYING_USEC (10 * USEC_PER_SEC) /* after SIGKILL, before the receipt goes out anyway */

struct call_list calls = TAILQ_HEAD_INITIALIZER(calls);

static void admit_waiting(void);

static void enter(struct call *call, enum call_state state, int64_t deadline_usec)
{
    call->state = state;
    timer_set(call->deadline, (uint64_t)deadline_usec);
}

/* Logs the receipt that a crash would leave: once if the call has to wait, and once at its turn. */
static int log_ahead(struct call *call, struct error *err)
{
    if (!supervisor.log)
        return 0;
    json_auto_t *if_crashed = receipt_if_crashed(call);
    if (call->state == CALL_QUEUED)
        return receipt_log_queue(supervisor.log, if_crashed, call->chosen_id, &call->log_entry,
                                 err);
    return receipt_log_begin(supervisor.log, if_crashed, call->chosen_id, &call->log_entry, err);
}

static void send_receipt(struct call *call)
{
    struct error err;

    output_finish(&call->streams.out);
    output_finish(&call->streams.err);
    json_t *receipt = receipt_make(call);
    if (call->log_entry && receipt_log_end(supervisor.log, call->log_entry, receipt, &err) < 0) {
        log_line(LOG_ERR, "the receipt of call %s is not logged: %s", call->id, err.message);
        json_array_append_new(json_object_get(receipt, "warnings"),
                              json_string("This receipt could not be written to the receipt log."));
    }
    json_auto_t *logged = must(json_copy(receipt));
    json_object_set_new(receipt, "stdout", output_describe(&call->streams.out, true));
    json_object_set_new(receipt, "stderr", output_describe(&call->streams.err, true));
    connection_reply(call->connection, receipt);
    metrics_count_receipt(supervisor.metrics, logged);
    log_receipt(logged);
}

static void conclude(struct call *call)
{
    if (call->failed && call->failure.kind == FAILURE_REFUSED && !call->may_have_run) {
        if (call->log_entry)
            receipt_log_void(supervisor.log, call->log_entry);
        connection_fail(call->connection, &call->failure.error);
    } else {
        send_receipt(call);
    }
    queue_leave(&call->ticket);
    TAILQ_REMOVE(&calls, call, link);
    call_free(call);
}

/* The jail is empty, or given up. */
static void finish(struct call *call)
{
    struct jail *jail = call->jail;

    call->state = CALL_CLOSING;
    call->ended_usec = now_usec();
    evtimer_del(call->deadline);
    event_drop(&call->check);
    cgroup_read_counters(jail && jail->leaf ? jail->leaf->fd : -1, &call->counters);
    if (jail) {
        jail_call_off(jail);
        call->may_have_run = jail->may_have_run;
        budgets_finish(&call->budgets, call->ticket.tenant, &call->counters,
                       call->permit.limits.value[LIMIT_TASKS]);
    }
    if (jail && call->has_report)
        pool_retire(jail, !call->proxy);
    else if (jail)
        jail_discard(jail);
    call->jail = NULL;
    if (call->proxy_leaf) {
        proxy_stop(call->proxy);
        return; /* on_proxy_gone goes on */
    }
    conclude(call);
    admit_waiting();
}

/* Like call_stop, this leaves the ending to the event loop. */
static void fail(struct call *call, enum failure_kind kind, const struct error *err)
{
    if (!call->failed)
        call->failure = (struct failure){ .kind = kind, .error = *err };
    call->failed = true;
    if (call->state == CALL_QUEUED)
        queue_leave(&call->ticket);
    enter(call, CALL_KILLED, 0);
}

/* What the supervisor lacks is not the request's fault, and is worth a retry. */
static void refuse_for_lack(struct call *call, struct error *err)
{
    err->code = err->code == EAGAIN ? EAGAIN : EIO;
    fail(call, FAILURE_REFUSED, err);
}

static void release_proxy(struct call *call)
{
    leaf_free(call->proxy_leaf);
    uids_give_back(call->proxy_uid);
    call->proxy_leaf = NULL;
    call->proxy_uid = 0;
}

static void on_proxy_gone(void *data)
{
    struct call *call = data;

    release_proxy(call);
    if (call->state == CALL_CLOSING)
        enter(call, CALL_CLOSING, 0);
}

static int start_proxy(struct call *call, int listen_fd, struct error *err)
{
    static const struct limits limits = {
        .value = { [LIMIT_MEMORY] = 128 * MIB, [LIMIT_TASKS] = 8, [LIMIT_CPU] = 100 }
    };
    struct proxy_setup setup = { .base = supervisor.base,
                                 .config = call->permit.settings->config,
                                 .hosts = &call->permit.hosts.values,
                                 .program_fd = supervisor.egress_fd,
                                 .listen_fd = listen_fd,
                                 .gone = on_proxy_gone,
                                 .data = call };
    int r = uids_take(&call->proxy_uid, err);

    if (r == 0)
        r = leaf_new(call->blueprint->tenant, "proxy", &limits, &call->proxy_leaf, err);
    if (r == 0) {
        setup.uid = call->proxy_uid;
        setup.cgroup_fd = call->proxy_leaf->fd;
        r = proxy_start(&setup, &call->proxy, err);
    }
    if (r < 0)
        release_proxy(call);
    return r;
}

static int send_command(struct call *call, struct error *err)
{
    const int *streams = call->streams.tool_fds;
    int caller = call->source == JAIL_STANDBY ? connection_peer(call->connection)->proc_fd : -1;
    int fds[] = { streams[0], streams[1], streams[2], [COMMAND_FD_CALLER] = caller };
    int r = message_send(call->jail->control_fd, MESSAGE_COMMAND, call->command.data,
                         call->command.size, fds, ARRAY_LEN(fds));

    /* A worker that has failed has said why. */
    return r < 0 && r != -EPIPE && r != -ECONNRESET ? error_system(err, -r, "send the command") : 0;
}

static void note_confinement(struct call *call)
{
    call->confined = call->jail->confined;
    call->confinement = call->jail->confinement;
    if (call->jail->listener_fd >= 0)
        denials_listen(&call->denials, fd_take(&call->jail->listener_fd));
}

static void on_jail_message(struct jail *jail, struct message *message);

static void take_jail(struct call *call, bool may_be_standby)
{
    struct error err;
    int r = pool_take(call->blueprint, connection_peer(call->connection)->proc_fd, may_be_standby,
                      &call->jail, &call->source, &err);

    if (r == 0) {
        call->jail->owner = call;
        call->jail->tell = on_jail_message;
        budgets_watch(&call->budgets, call->ticket.tenant);
        if (!call->permit.spec.n.proxy) /* else once the proxy runs */
            r = send_command(call, &err);
        note_confinement(call);
    }
    if (r < 0)
        refuse_for_lack(call, &err);
}

static void start(struct call *call)
{
    const int64_t *limits = call->permit.limits.value;

    call->started_usec = now_usec();
    metrics_count_launch(supervisor.metrics, call->uid, call->source);
    if (call->streamed)
        connection_continue(call->connection,
                            must(json_pack("{sb ss}", "started", true, "id", call->id)));
    streams_start(&call->streams);
    if (call->state == CALL_LAUNCHING)
        enter(call, CALL_RUNNING, limits[LIMIT_TIMEOUT]);
    call_checks_start(call);
}

/* A standby jail may have gone stale, or failed, for reasons that are past: a fresh one decides. */
static void on_failure(struct call *call, const struct failure *failure)
{
    if (call->source == JAIL_STANDBY && failure->kind != FAILURE_EXEC &&
        call->state == CALL_LAUNCHING && !(call->streams.terminal && call->streams.out.fd >= 0)) {
        jail_discard(call->jail);
        call->jail = NULL;
        take_jail(call, false);
    } else if (call->stop != STOP_NONE) {
        enter(call, CALL_KILLED, 0);
    } else {
        fail(call, failure->kind, &failure->error);
    }
}

static void on_jail_message(struct jail *jail, struct message *message)
{
    struct call *call = jail->owner;
    struct failure failure = { .kind = FAILURE_SETUP };

    if (!message) {
        if (jail->starved && error_set(&failure.error, EIO, "the supervisor is out of descriptors"))
            refuse_for_lack(call, &failure.error);
        finish(call);
    } else if (message->type == MESSAGE_CONFINED) {
        note_confinement(call);
    } else if (message->type == MESSAGE_PROXY && call->permit.spec.n.proxy && !call->proxy &&
               call->state == CALL_LAUNCHING) {
        if (start_proxy(call, message->fds[0], &failure.error) < 0 ||
            send_command(call, &failure.error) < 0)
            refuse_for_lack(call, &failure.error);
    } else if (message->type == MESSAGE_TERMINAL && call->streams.terminal &&
               call->streams.out.fd < 0) {
        int r = streams_use_terminal(&call->streams, fd_take(&message->fds[0]));
        if (r < 0 && error_system(&failure.error, -r, "take the terminal"))
            refuse_for_lack(call, &failure.error);
    } else if (message->type == MESSAGE_STARTED) {
        start(call);
    } else if (message->type == MESSAGE_FAILED) {
        message_read(message, &failure, sizeof(failure));
        failure.error.message[sizeof(failure.error.message) - 1] = '\0';
        on_failure(call, &failure);
    } else if (message->type == MESSAGE_ENDED) {
        call->has_report = message_read(message, &call->report, sizeof(call->report));
        finish(call);
    }
}

void call_kill(struct call *call)
{
    leaf_kill(call->jail->leaf);
    enter(call, CALL_KILLED, DYING_USEC);
}

static void on_fatal_denial(void *data)
{
    struct call *call = data;

    if (call->state == CALL_CLOSING)
        return;
    call->stop = STOP_SYSCALL;
    call_kill(call);
}

bool call_stop(struct call *call, enum stop stop)
{
    struct error err;

    if (call->state > CALL_RUNNING)
        return false;
    call->stop = stop;
    if (call->state == CALL_QUEUED) {
        queue_leave(&call->ticket);
        enter(call, CALL_KILLED, 0);
        if (stop == STOP_INTERRUPTED && error_set(&err, ESHUTDOWN, "the supervisor is stopping"))
            fail(call, FAILURE_REFUSED, &err);
    } else {
        message_send(call->jail->control_fd, MESSAGE_TERMINATE, NULL, 0, NULL, 0);
        enter(call, CALL_STOPPING, call->permit.limits.value[LIMIT_GRACE]);
    }
    return true;
}

bool call_cancel(struct call *call, uid_t by)
{
    bool stops = call_stop(call, STOP_CANCELED);

    if (stops)
        call->canceled_by = by;
    return stops;
}

/* Once the tool's process has gone on to exec, only the call's own timeout holds. */
static void on_launch_overdue(struct call *call)
{
    uint64_t end_usec = call->launched_usec + (uint64_t)call->permit.limits.value[LIMIT_TIMEOUT];
    uint64_t now = now_usec();
    struct error err;

    if (jail_has_unread_message(call->jail)) {
        timer_set(call->deadline, USEC_PER_MSEC);
    } else if (call->jail->may_have_run && now < end_usec) {
        timer_set(call->deadline, end_usec - now);
    } else if (call->jail->may_have_run) {
        call_stop(call, STOP_TIMEOUT);
    } else {
        error_set(&err, ETIMEDOUT,
                  "the jail was not ready after %s; a granted path may be on a hung mount",
                  unit_format(UNIT_USEC, call->permit.settings->config->launch_timeout_usec).text);
        jail_call_off(call->jail);
        fail(call, FAILURE_SETUP, &err);
    }
}

static void on_deadline(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct call *call = data;
    const struct config *config = call->permit.settings->config;
    struct error err;

    switch (call->state) {
    case CALL_QUEUED:
        error_set(&err, EAGAIN, "no slot came free within %s in the queue",
                  unit_format(UNIT_USEC, config->queue_timeout_usec).text);
        fail(call, FAILURE_REFUSED, &err);
        break;
    case CALL_LAUNCHING:
        on_launch_overdue(call);
        break;
    case CALL_RUNNING:
        call_stop(call, STOP_TIMEOUT);
        break;
    case CALL_STOPPING:
        if (call->started_usec != 0)
            call_kill(call);
        else
            finish(call);
        break;
    case CALL_KILLED:
        finish(call);
        break;
    case CALL_CLOSING:
        conclude(call);
        admit_waiting();
        break;
    }
}

static void launch(struct call *call)
{
    struct error err;

    json_decref(call->parameters);
    call->parameters = NULL;
    call->launched_usec = now_usec();
    call->started_at_usec = realtime_usec();
    enter(call, CALL_LAUNCHING, call->permit.settings->config->launch_timeout_usec);
    if (log_ahead(call, &err) < 0 || streams_open(&call->streams, &err) < 0)
        fail(call, FAILURE_REFUSED, &err);
    else
        take_jail(call, true);
}

static void admit_waiting(void)
{
    for (struct ticket *ticket; (ticket = queue_next());)
        launch(ticket->owner);
}

void call_review_waiting(void)
{
    struct call *call;
    struct error err;

    TAILQ_FOREACH (call, &calls, link)
        if (call->state == CALL_QUEUED && call_intake_again(call, &err) < 0)
            fail(call, FAILURE_REFUSED, &err);
    admit_waiting();
}

static void on_hang_up(void *data)
{
    struct call *call = data;

    call_stop(call, STOP_CANCELED);
    if (call->started_usec != 0)
        streams_resume(&call->streams);
}

static void on_drained(void *data)
{
    streams_resume(&((struct call *)data)->streams);
}

void call_submit(struct connection *connection, const struct varlink_call *run,
                 const struct passed_fds *passed)
{
    struct call *call = must_calloc(1, sizeof(*call));
    struct error err;

    call->connection = connection;
    call->uid = connection_peer(connection)->uid;
    call->canceled_by = -1;
    call->streamed = run->more;
    call->received_usec = now_usec();
    call->started_at_usec = realtime_usec();
    call->denials =
        (struct denials){ .fd = -1, .fatal_call = -1, .fatal = on_fatal_denial, .data = call };
    if (call_intake(call, run, passed, &err) < 0 || queue_join(&call->ticket, &err) < 0) {
        call_free(call);
        connection_fail(connection, &err);
        return;
    }
    TAILQ_INSERT_TAIL(&calls, call, link);
    connection_watch(connection, (struct connection_watch){ on_hang_up, on_drained, call });
    call->deadline = timer_new(on_deadline, call);
    enter(call, CALL_QUEUED, call->permit.settings->config->queue_timeout_usec);
    admit_waiting();
    if (call->state != CALL_QUEUED)
        return;
    call->parameters = must(json_copy(run->parameters));
    json_object_del(call->parameters, "stdin");
    if (log_ahead(call, &err) < 0)
        fail(call, FAILURE_REFUSED, &err);
}

struct call *call_find(uid_t uid, const char *id)
{
    struct call *call;

    TAILQ_FOREACH (call, &calls, link)
        if (call->uid == uid && str_equal(call->id, id))
            return call;
    return NULL;
}
