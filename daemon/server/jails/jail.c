#include "daemon/server/jails/jail.h"

#include "daemon/server/base/background.h"
#include "daemon/server/jails/leaf_control.h"
#include "proto/job.h"
#include "proto/platform.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

/* For a stagehand or a clerk, which holds every path of a stage. */
static const struct limits stage_limits = { .value = {
                                                [LIMIT_MEMORY] = 2 * GIB, [LIMIT_TASKS] = 8 } };
static size_t count;
void (*jail_on_leftovers)(void);

static void tell(struct jail *jail, enum jail_event event)
{
    if (jail->tell && (!jail->closing || event == JAIL_CLOSED))
        jail->tell(jail, event);
}

static void close_all(int *fds, size_t fd_count)
{
    for (size_t i = 0; i < fd_count; i++)
        fd_close(&fds[i]);
}

/* A named stage is unnamed only until its jail is confined. */
static bool may_have_left_stage(const struct jail *jail)
{
    const struct stage_spec *stage = jail->permit ? &jail->permit->spec.stage : NULL;
    bool is_refused = jail->failure.kind == FAILURE_REFUSED;

    if (!stage)
        return false;
    if (jail->facts.has_report)
        return stage->verb == STAGE_USE && !stage->name[0] &&
               jail->facts.report.stage.state != COUNT_DONE;
    return stage->verb == STAGE_USE ? !stage->name[0] || (!jail->facts.confined && !is_refused)
                                    : stage->verb == STAGE_DISCARD && !is_refused;
}

static void on_free(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct jail *jail = data;

    if (may_have_left_stage(jail) && jail_on_leftovers)
        jail_on_leftovers();
    event_drop(&jail->on_control);
    fd_close(&jail->control_fd);
    fd_close(&jail->survey_fd);
    background_close(&jail->watch_fd, 1);
    background_close(jail->pipes, ARRAY_LEN(jail->pipes));
    close_all(jail->terminal, ARRAY_LEN(jail->terminal));
    denials_done(&jail->denials);
    proxy_free(jail->proxy);
    free(jail->facts.proxy.traffic);
    leaf_free(jail->leaf);
    leaf_free(jail->stage_leaf);
    permit_unref(jail->permit);
    permit_unref(jail->first_permit);
    free(jail);
    count--;
}

/* Later, since the owner may discard the jail while it is being told of something. */
static void free_if_done(struct jail *jail)
{
    if (jail->discarded && jail->reaped && !proxy_is_running(jail->proxy))
        must(event_base_once(loop_base, -1, EV_TIMEOUT, on_free, jail, NULL) == 0 ? jail : NULL);
}

static void take_streams(struct jail *jail, struct message *message)
{
    bool is_terminal = message->type == MESSAGE_TERMINAL;
    int *fds = is_terminal ? jail->terminal : jail->pipes;
    size_t fd_count = is_terminal ? ARRAY_LEN(jail->terminal) : ARRAY_LEN(jail->pipes);

    close_all(fds, fd_count);
    for (size_t i = 0; i < fd_count; i++)
        fds[i] = fd_take(&message->fds[i]);
}

/* After the shutdown the worker can send nothing more, and it starts no tool unannounced. */
void jail_call_off(struct jail *jail)
{
    bool *may_have_run = &jail->facts.may_have_run;
    int r = 0;

    if (jail->state == JAIL_OVER)
        return;
    jail->state = JAIL_OVER;
    event_del(jail->on_control);
    *may_have_run |= shutdown(jail->control_fd, SHUT_RD) < 0;
    while (r == 0 || r == -EMFILE) {
        AUTO_MESSAGE struct message message;
        r = message_receive(jail->control_fd, &message);
        *may_have_run |= r == 0 && message.type == MESSAGE_EXECUTING;
        if (r == 0 && (message.type == MESSAGE_CONFINED || message.type == MESSAGE_TERMINAL))
            take_streams(jail, &message);
        if (message.type == JOB_NEWS)
            background_close(message.fds, ARRAY_LEN(message.fds));
    }
    *may_have_run |= r != -ECONNRESET;
}

/* What the supervisor lacks is not the request's fault, and is worth a retry. */
static void fail_for_lack(struct jail *jail, const struct error *err)
{
    jail_call_off(jail);
    jail->failure = (struct failure){ .kind = FAILURE_REFUSED, .error = *err };
    tell(jail, JAIL_FAILED);
}

static int send_to_worker(struct jail *jail, enum message_type type, const struct pack *body,
                          const int *fds, size_t fd_count, struct error *err)
{
    int r = message_send(jail->control_fd, type, body->data, body->size, fds, fd_count);

    /* A worker that has failed has said why, and the owner is about to hear it. */
    return r < 0 && r != -EPIPE && r != -ECONNRESET ? error_system(err, -r, "reach the worker") : 0;
}

static int send_command(struct jail *jail, struct error *err)
{
    const struct pack *command = jail->command;

    if (!command || (jail->permit->spec.n.proxy && !jail->proxy))
        return 0;
    jail->command = NULL;
    return send_to_worker(jail, MESSAGE_COMMAND, command, jail->passed_fds, 3, err);
}

static void on_proxy_gone(void *data)
{
    struct jail *jail = data;

    if (jail->discarded) {
        free_if_done(jail);
    } else if (jail->closing) {
        proxy_read_facts(jail->proxy, &jail->facts.proxy);
        tell(jail, JAIL_CLOSED);
    }
}

int jail_add_proxy(struct jail *jail, int listen_fd, struct error *err)
{
    struct proxy_setup setup = { jail->permit, jail->worker.handle, listen_fd, on_proxy_gone,
                                 jail };

    if (jail->worker.ended)
        return error_set(err, EIO, "the jail has ended");
    return proxy_start(&setup, &jail->proxy, err);
}

static void start_proxy(struct jail *jail, int listen_fd)
{
    struct error err;

    if (!jail->permit->spec.n.proxy || jail->proxy || jail->worker.ended)
        return;
    if (jail_add_proxy(jail, listen_fd, &err) < 0 || send_command(jail, &err) < 0)
        fail_for_lack(jail, &err);
}

static void on_forbidden(void *jail)
{
    tell(jail, JAIL_FORBIDDEN);
}

/* The receipt waits for the proxy's end, which so comes about during pid 1's last look. */
static void on_emptied(void *data)
{
    struct jail *jail = data;

    if (jail->state == JAIL_RUNNING && jail->proxy)
        proxy_stop(jail->proxy);
}

static void handle(struct jail *jail, struct message *message)
{
    struct jail_facts *facts = &jail->facts;

    switch (message->type) {
    case MESSAGE_PROXY:
        start_proxy(jail, message->fds[0]);
        break;
    case MESSAGE_CONFINED:
        facts->confined = message_read(message, &facts->confinement, sizeof(facts->confinement));
        take_streams(jail, message);
        denials_listen(&jail->denials, fd_take(&message->fds[CONFINED_FD_LISTENER]));
        break;
    case MESSAGE_TERMINAL:
        take_streams(jail, message);
        break;
    case MESSAGE_OPENED:
        facts->may_have_run = true;
        close_all(jail->pipes, ARRAY_LEN(jail->pipes));
        tell(jail, JAIL_STARTED);
        break;
    case MESSAGE_STARTED:
        tell(jail, JAIL_STARTED);
        break;
    case MESSAGE_WAITING:
    case MESSAGE_WAITED:
        jail->waits_for_stage = message->type == MESSAGE_WAITING;
        tell(jail, JAIL_WAITING);
        break;
    case MESSAGE_FAILED:
        facts->may_have_run = false;
        message_read(message, &jail->failure, sizeof(jail->failure));
        jail->failure.error.message[sizeof(jail->failure.error.message) - 1] = '\0';
        if (jail->permit)
            permit_blame_plan(jail->permit, &jail->failure.error);
        tell(jail, JAIL_FAILED);
        break;
    case MESSAGE_ENDED:
        facts->has_report = message_read(message, &facts->report, sizeof(facts->report));
        facts->knows_memory |= !jail->permit->spec.n.is_session;
        jail->survey_fd = fd_take(&message->fds[0]);
        jail->watch_fd = fd_take(&message->fds[1]);
        tell(jail, JAIL_ENDED);
        break;
    default:
        break;
    }
}

/* Returns whether there may be more to read. */
static bool receive(struct jail *jail)
{
    AUTO_MESSAGE struct message message = { 0 };
    int r = jail->state == JAIL_OVER ? -EAGAIN : message_receive(jail->control_fd, &message);
    struct memory_news memory;
    struct error err;

    if (r == -EAGAIN)
        return false;
    if (r == 0 && message.type == METER_READINGS && platform.has_no_cgroup && jail->leaf) {
        leaf_take_readings(jail->leaf, &message);
        if (jail->hear_job)
            jail->hear_job(jail, &message, false);
        return true;
    }
    if (jail->state == JAIL_OPEN && (r == 0 || r == -EMFILE) && message.type >= JOB_NEWS) {
        if (jail->hear_job)
            jail->hear_job(jail, &message, r < 0);
        background_close(message.fds, ARRAY_LEN(message.fds)); /* pipes that no command took */
        return true;
    }
    if (jail->state == JAIL_RUNNING && r == 0 && message.type == JOB_MEMORY &&
        message_read(&message, &memory, sizeof(memory))) {
        jail->facts.memory = memory.whole;
        jail->facts.knows_memory = true;
        return true;
    }
    jail->facts.may_have_run |= r == 0 && message.type == MESSAGE_EXECUTING;
    /* It has ended, or what it said was lost or out of turn. */
    if (r < 0 || !jail_state_accept(&jail->state, &message)) {
        jail_call_off(jail);
        child_kill(&jail->worker);
        if (r == -EMFILE && error_set(&err, EIO, "the supervisor is out of descriptors"))
            fail_for_lack(jail, &err);
        return false;
    }
    if (jail->state == JAIL_OVER)
        event_del(jail->on_control);
    handle(jail, &message);
    return true;
}

static void on_control(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    receive(data);
}

/* The kernel reports pid 1's end only after every other process of its namespace is gone. */
static void on_worker_exit(void *data, int status UNUSED)
{
    struct jail *jail = data;

    while (receive(jail))
        ;
    tell(jail, JAIL_ENDED);
    jail->reaped = true;
    free_if_done(jail);
}

int jail_order(bool own_network, struct error *err)
{
    return monitor_begin_ask(MONITOR_START_WORKER, (struct monitor_request){ .flag = own_network },
                             NULL, err);
}

static struct jail *jail_of_worker(uint64_t handle, int control_fd)
{
    struct jail *jail = must_calloc(1, sizeof(*jail));

    *jail = (struct jail){ .worker = { handle, .exited = on_worker_exit, .data = jail },
                           .control_fd = control_fd,
                           .survey_fd = -1,
                           .watch_fd = -1,
                           .on_control = event_watch(control_fd, EV_READ, on_control, jail),
                           .pipes = { -1, -1, -1 },
                           .terminal = { -1, -1 } };
    denials_init(&jail->denials, &jail->facts.denials, on_forbidden, jail);
    child_watch(&jail->worker);
    count++;
    return jail;
}

int jail_new(struct jail **ret_jail, struct error *err)
{
    uint64_t handle = 0;
    int control_fd = -1;

    if (monitor_end_ask(&handle, &control_fd, err) < 0) {
        if (handle != 0)
            child_kill(&(struct child){ .handle = handle });
        return -err->code;
    }
    *ret_jail = jail_of_worker(handle, control_fd);
    return 0;
}

int jail_keep(struct jail *jail, int saved_fd, struct error *err)
{
    int fds[KEPT_FDS] = { [KEPT_FD_CONTROL] = jail->control_fd,
                          [KEPT_FD_LISTENER] = jail->denials.fd,
                          [KEPT_FD_SAVED] = saved_fd };

    if (jail->worker.ended)
        return error_set(err, EIO, "a process that was building the jail died");
    if (jail->proxy && proxy_keep(jail->proxy, err) < 0)
        return -err->code;
    return child_keep(&jail->worker, fds, err);
}

int jail_adopt(struct kept_child *worker, struct kept_child *proxy, struct permit *permit,
               struct jail **ret_jail, struct error *err)
{
    struct leaf *leaf = leaf_adopt(permit->tenant, "session", worker->handle, err);

    if (!leaf || leaf_open(leaf, err) < 0) {
        leaf_free(leaf);
        return -err->code;
    }
    struct jail *jail = *ret_jail =
        jail_of_worker(worker->handle, fd_take(&worker->fds[KEPT_FD_CONTROL]));
    jail->state = JAIL_OPEN;
    jail->permit = permit_ref(permit);
    jail->leaf = leaf;
    leaf_connect(leaf, jail->control_fd, WHOLE_JAIL);
    if (permit->spec.stage.verb == STAGE_USE)
        jail->stage_leaf = leaf_adopt_beside(leaf, STAGE_LEAF_SUFFIX, err);
    jail->facts.confined = jail->facts.may_have_run = true;
    denials_listen(&jail->denials, fd_take(&worker->fds[KEPT_FD_LISTENER]));
    if (proxy)
        jail->proxy = proxy_adopt(
            proxy, &(struct proxy_setup){ permit, worker->handle, -1, on_proxy_gone, jail });
    if (worker->has_exited)
        child_note_exit_later(worker->handle);
    return 0;
}

static int make_leaves(struct jail *jail, struct error *err)
{
    const struct permit *permit = jail->permit;
    bool is_session = permit->spec.n.is_session;

    if (permit->spec.stage.verb > STAGE_USE)
        return leaf_new(permit->tenant, "chore", jail->worker.handle, &stage_limits, &jail->leaf,
                        err);
    if (leaf_new(permit->tenant, is_session ? "session" : "call", jail->worker.handle,
                 &permit->limits, &jail->leaf, err) < 0 ||
        (is_session && leaf_prepare_session(jail->leaf, err) < 0))
        return -err->code;
    return jail_spec_has_layers(&permit->spec)
               ? leaf_new_beside(jail->leaf, STAGE_LEAF_SUFFIX, &stage_limits, &jail->stage_leaf,
                                 err)
               : 0;
}

int jail_launch(struct jail *jail, struct permit *permit, const struct jail *last,
                struct error *err)
{
    bool ahead = last != NULL;
    enum stage_verb verb = permit->spec.stage.verb;
    bool is_chore = verb > STAGE_USE;
    enum monitor_request_type type = verb == STAGE_SWEEP                   ? MONITOR_LAUNCH_SWEEP
                                     : jail_spec_has_layers(&permit->spec) ? MONITOR_LAUNCH_STAGED
                                                                           : MONITOR_LAUNCH;
    struct monitor_request request = { .child = jail->worker.handle,
                                       .caller = permit->caller->handle,
                                       .flag = ahead || is_chore };
    int fds[] = { [SPEC_FD_FILTER] = is_chore ? -1 : permit->filter->program_fd,
                  [SPEC_FD_ROOT_GROUP_FILTER] =
                      is_chore ? -1 : permit->filter->root_group_program_fd,
                  [SPEC_FD_SURVEY] = last ? last->survey_fd : -1,
                  [SPEC_FD_WATCH] = last ? last->watch_fd : -1 };

    jail->permit = permit_ref(permit);
    jail->denials.filter = permit->filter;
    jail->denials.emptied = permit->spec.n.is_session ? NULL : on_emptied;
    if (jail->state == JAIL_PREPARED)
        jail->state = is_chore ? JAIL_CHORE : JAIL_BUILDING;
    if (make_leaves(jail, err) < 0 ||
        send_to_worker(jail, MESSAGE_SPEC, &permit->packed_spec, fds, ARRAY_LEN(fds), err) < 0)
        return -err->code;
    leaf_connect(jail->leaf, jail->control_fd, WHOLE_JAIL);
    leaf_print_path(jail->leaf, request.leaf, sizeof(request.leaf));
    if (monitor_ask(type, request, NULL, &jail->mounts_id, NULL, err) < 0)
        return -err->code;
    permit->caller->mounts_id = jail->mounts_id;
    return 0;
}

void jail_replace_permit(struct jail *jail, struct permit *permit)
{
    if (permit->spec.n.is_session)
        permit_unref(jail->permit);
    else
        jail->first_permit = jail->permit;
    jail->permit = permit_ref(permit);
}

int jail_recheck(struct jail *jail, struct error *err)
{
    return send_to_worker(jail, MESSAGE_RECHECK, &(struct pack){ 0 },
                          &jail->permit->caller->proc_fd, 1, err);
}

int jail_run(struct jail *jail, const struct pack *command, const int *passed_fds,
             struct error *err)
{
    jail->command = command;
    jail->passed_fds = passed_fds;
    return send_command(jail, err);
}

int jail_signal(struct jail *jail, int number)
{
    return message_send(jail->control_fd, MESSAGE_SIGNAL, &number, sizeof(number), NULL, 0);
}

void jail_terminate(struct jail *jail)
{
    message_send(jail->control_fd, MESSAGE_TERMINATE, NULL, 0, NULL, 0);
}

/* Pid 1 takes no order before its tool runs. If it has to stand in for the cgroup and cannot, it is
 * killed itself, which empties the jail too. */
void jail_kill(struct jail *jail)
{
    bool takes_orders =
        jail->state != JAIL_OVER && (jail->state != JAIL_CONFINED || jail_has_unread_message(jail));
    bool is_sent = leaf_kill(jail->leaf) == 0;

    if (platform.has_no_cgroup && !jail->facts.has_report && !(is_sent && takes_orders))
        child_kill(&jail->worker);
}

bool jail_has_unread_message(const struct jail *jail)
{
    struct pollfd control = { .fd = jail->control_fd, .events = POLLIN };

    return jail->state != JAIL_OVER && poll(&control, 1, 0) > 0;
}

bool jail_is_over(const struct jail *jail)
{
    struct pollfd hangup = { .fd = jail->control_fd };

    return jail->state == JAIL_OVER || poll(&hangup, 1, 0) > 0;
}

bool jail_close(struct jail *jail)
{
    struct jail_facts *facts = &jail->facts;

    jail->closing = true;
    leaf_read_counters(jail->leaf, &facts->counters);
    jail_call_off(jail);
    budgets_finish(&jail->budgets, jail->permit->tenant, &facts->counters,
                   jail->permit->limits.value[LIMIT_TASKS], &facts->tasks_budget,
                   &facts->memory_budget);
    if (!facts->has_report)
        child_kill(&jail->worker);
    if (proxy_is_running(jail->proxy)) {
        proxy_stop(jail->proxy);
        return false;
    }
    if (jail->proxy)
        proxy_read_facts(jail->proxy, &facts->proxy);
    return true;
}

void jail_discard(struct jail *jail)
{
    jail->tell = NULL;
    jail->discarded = true;
    jail->state = JAIL_OVER;
    event_del(jail->on_control);
    child_kill(&jail->worker);
    if (jail->proxy)
        proxy_stop(jail->proxy);
    free_if_done(jail);
}

uint64_t jail_patience_usec(const struct jail *jail)
{
    const struct config *config = jail->permit->settings->config;

    return (uint64_t)(jail->waits_for_stage ? config->queue_timeout_usec
                                            : config->launch_timeout_usec);
}

int jail_refuse_waiting(const struct jail *jail, struct error *err)
{
    return error_set(err, EAGAIN,
                     "the stage \"%s\" was still in use after %s; calls on one stage take turns",
                     jail->permit->spec.stage.name,
                     unit_format(UNIT_USEC, (int64_t)jail_patience_usec(jail)).text);
}

size_t jail_count(void)
{
    return count;
}
