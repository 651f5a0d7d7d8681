/* The server reads callers' and tools' bytes, so it may have been subverted. A request is served
 * only if it fits its row of the table below. It holds numbers and the name of a cgroup: who a
 * caller is, which uid a child gets and what is run all come from the monitor's own records. */
#include "daemon/monitor/requests.h"

#include "daemon/monitor/children.h"
#include "daemon/monitor/settings.h"
#include "daemon/monitor/state_dir.h"
#include "proto/platform.h"

#include <errno.h>
#include <string.h>

#define ANY_STATE (SERVER_STARTING | SERVER_SERVING)
#define ANY_CHILD (CHILD_WAITING | CHILD_LAUNCHED | CHILD_COMPLETE)

/* One request with its handles looked up, and its reply. */
struct exchange {
    struct monitor_request request;
    int *fds;
    struct child *child;
    struct caller *caller;
    struct server_report *server;

    struct monitor_reply reply;
    int reply_fd;        /* closed after the reply */
    const int *kept_fds; /* sent in its place, or NULL */
};

static void ready(struct exchange *x)
{
    x->server->state = SERVER_SERVING;
    children_end_orphans();
}

static void status(struct exchange *x)
{
    x->server->running = x->request.running;
    x->server->queued = x->request.queued;
}

static void nothing(struct exchange *x UNUSED)
{
}

static void open_log(struct exchange *x)
{
    x->reply_fd = state_dir_open_folder(x->request.flag, &x->reply.error);
}

static void start_worker(struct exchange *x)
{
    struct child *worker;

    if (child_start_worker(x->request.flag, &worker, &x->reply_fd, &x->reply.error) == 0)
        x->reply.value = worker->handle.number;
}

static void launch(struct exchange *x)
{
    child_launch(x->child, x->caller, x->request.leaf,
                 x->request.flag ? LAUNCH_AHEAD : LAUNCH_PLAIN, &x->reply.error);
    x->reply.value = x->caller->mounts_id;
}

static void launch_staged(struct exchange *x)
{
    child_launch(x->child, x->caller, x->request.leaf,
                 x->request.flag ? LAUNCH_CHORE : LAUNCH_STAGED, &x->reply.error);
    x->reply.value = x->caller->mounts_id;
}

static void launch_sweep(struct exchange *x)
{
    child_launch(x->child, NULL, x->request.leaf, LAUNCH_CHORE, &x->reply.error);
}

static void start_proxy(struct exchange *x)
{
    struct child *proxy;

    if (child_start_proxy(x->child, x->request.leaf, x->fds, &proxy, &x->reply.error) == 0)
        x->reply.value = proxy->handle.number;
}

static void end_child(struct exchange *x)
{
    child_end(x->child);
}

static void keep_child(struct exchange *x)
{
    child_keep(x->child, x->fds);
}

static void adopt_child(struct exchange *x)
{
    const struct child *child = children_adopt();

    if (!child)
        return;
    x->reply.value = child->handle.number;
    x->reply.caller_uid = child->caller_uid;
    x->reply.has_exited = child->pidfd < 0;
    x->kept_fds = child->kept_fds;
}

static void forget_caller(struct exchange *x)
{
    caller_forget(x->caller);
}

static void rebuild_view(struct exchange *x UNUSED)
{
    settings_load(LOAD_VIEW);
}

static void take_settings(struct exchange *x)
{
    settings_take(x->request.flag);
}

static bool is_lasting(void)
{
    return platform.traits.is_lasting;
}

static bool has_offer(void)
{
    return settings_offered();
}

static const struct rule {
    const char *name;
    void (*serve)(struct exchange *x);
    unsigned server_states;
    unsigned child_states; /* 0: it names no child */
    bool (*condition)(void);
    bool names_caller, has_fds, is_answered;
    bool keeps; /* its child must not be kept yet, and it has any of KEPT_FDS descriptors */
} rules[MONITOR_REQUEST_TYPES] = {
    [MONITOR_READY] = { "ready", ready, .server_states = SERVER_STARTING },
    [MONITOR_STATUS] = { "status", status, .server_states = SERVER_SERVING },
    [MONITOR_SYNC] = { "sync", nothing, SERVER_SERVING, .is_answered = true },
    [MONITOR_OPEN_LOG] = { "open-log", open_log, ANY_STATE, .condition = is_lasting,
                           .is_answered = true },
    [MONITOR_START_WORKER] = { "start-worker", start_worker, SERVER_SERVING, .is_answered = true },
    [MONITOR_LAUNCH] = { "launch", launch, SERVER_SERVING, CHILD_WAITING, .names_caller = true,
                         .is_answered = true },
    [MONITOR_START_PROXY] = { "start-proxy", start_proxy, SERVER_SERVING, CHILD_LAUNCHED,
                              .has_fds = true, .is_answered = true },
    [MONITOR_END_CHILD] = { "end-child", end_child, ANY_STATE, .child_states = ANY_CHILD },
    [MONITOR_FORGET_CALLER] = { "forget-caller", forget_caller, SERVER_SERVING,
                                .names_caller = true },
    [MONITOR_REBUILD_VIEW] = { "rebuild-view", rebuild_view, SERVER_SERVING,
                               .condition = is_lasting },
    [MONITOR_TAKE_SETTINGS] = { "take-settings", take_settings, SERVER_SERVING,
                                .condition = has_offer, .is_answered = true },
    [MONITOR_KEEP_CHILD] = { "keep-child", keep_child, SERVER_SERVING,
                             CHILD_LAUNCHED | CHILD_COMPLETE, .condition = is_lasting,
                             .keeps = true, .is_answered = true },
    [MONITOR_ADOPT_CHILD] = { "adopt-child", adopt_child, SERVER_STARTING, .is_answered = true },
    [MONITOR_LAUNCH_STAGED] = { "launch-staged", launch_staged, SERVER_SERVING, CHILD_WAITING,
                                .names_caller = true, .is_answered = true },
    [MONITOR_LAUNCH_SWEEP] = { "launch-sweep", launch_sweep, SERVER_SERVING, CHILD_WAITING,
                               .is_answered = true },
};

/* Returns what is wrong with the request, or NULL. */
static const char *decode(const struct rule *rule, const struct message *message,
                          struct exchange *x)
{
    const struct monitor_request *request = &x->request;

    if (!message_read(message, &x->request, sizeof(x->request)) || request->flag > 1 ||
        !memchr(request->leaf, '\0', sizeof(request->leaf)))
        return "is malformed";
    if (!(rule->server_states & x->server->state) || (rule->condition && !rule->condition()))
        return "came at the wrong time";

    x->child = handles_find(HANDLE_CHILD, request->child);
    if (rule->child_states ? !x->child || !(rule->child_states & x->child->state) : request->child)
        return "names a wrong child";
    if (rule->keeps && x->child && x->child->is_kept)
        return "names a child that is kept already";
    x->caller = handles_find(HANDLE_CALLER, request->caller);
    if (rule->names_caller ? !x->caller : request->caller)
        return "names a wrong caller";
    return NULL;
}

static bool has_right_fds(const struct rule *rule, const struct message *message)
{
    _Static_assert(KEPT_FDS + 1 == MESSAGE_FDS, "one slot is left over");

    return rule->keeps ? message->fds[KEPT_FDS] < 0
                       : message_has_fds(message, rule->has_fds ? MESSAGE_FDS : 0);
}

int requests_serve(int socket, struct server_report *server, struct error *err)
{
    AUTO_MESSAGE struct message message;
    int r = message_receive_small(socket, &message);
    struct exchange x = { .fds = message.fds, .server = server, .reply_fd = -1 };

    if (r < 0 && r != -EMFILE)
        return error_system(err, -r, "read a request");
    if (message.type >= MONITOR_REQUEST_TYPES)
        return error_set(err, EBADMSG, "request %u is unknown", message.type);

    const struct rule *rule = &rules[message.type];
    const char *fault = decode(rule, &message, &x);
    bool has_no_room = r == -EMFILE && (rule->has_fds || rule->keeps); /* the monitor's own lack */
    if (!fault && !has_no_room && (r < 0 || !has_right_fds(rule, &message)))
        fault = "has wrong descriptors";
    if (fault)
        return error_set(err, EBADMSG, "the request %s %s", rule->name, fault);

    if (has_no_room)
        error_set(&x.reply.error, EIO, "the supervisor is out of descriptors");
    else
        rule->serve(&x);
    r = rule->is_answered
            ? message_send(socket, message.type, &x.reply, sizeof(x.reply),
                           x.kept_fds ? x.kept_fds : &x.reply_fd, x.kept_fds ? KEPT_FDS : 1)
            : 0;
    fd_close(&x.reply_fd);
    if (r == -EPIPE || r == -ECONNRESET)
        return error_system(err, ECONNRESET, "answer a request");
    return r < 0 ? error_set(err, EBADMSG, "the answer to %s could not be sent: %s", rule->name,
                             strerrordesc_np(-r))
                 : 0;
}
