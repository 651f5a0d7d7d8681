#include "client/mcp/broker.h"

#include "client/base/complain.h"
#include "client/base/toolchains.h"
#include "lib/base/fds.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define PIECE_BYTES (64 * KIB)

/* An order is a packet of this, then a shell's text in packets of its own. A start is answered with
 * a struct error, whose code is 0 if descriptors come with it. A cancel is not answered. */
struct order {
    uint64_t serial;
    uint64_t request; /* an index, or one of the ORDER_ values */
    uint64_t size;    /* of the text */
    struct mcp_tag tag;
};
#define ORDER_CANCEL UINT64_MAX
#define ORDER_CLAIM (UINT64_MAX - 1)
#define ORDER_LOOK (UINT64_MAX - 2)

/* The answer to a claim or a look. */
struct standing {
    int64_t result;
    struct mcp_shortage shortage;
};

static const int stop_signals[] = { SIGTERM, SIGINT, SIGHUP };
static volatile sig_atomic_t stop_fd = -1;

static void close_all(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
}

/* The pipes are made here because the supervisor takes only pipes that the caller owns. */
static int make_pipes(int jail_ends[3], int fds[MCP_FD_COUNT], struct error *err)
{
    for (int stream = 0; stream < 3; stream++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_system(err, errno, "make a pipe for the server");
        jail_ends[stream] = ends[stream != STDIN_FILENO];
        fds[MCP_FD_STDIN + stream] = ends[stream == STDIN_FILENO];
        if (fcntl(fds[MCP_FD_STDIN + stream], F_SETFL, O_NONBLOCK) < 0)
            return error_system(err, errno, "make a pipe for the server");
    }
    return 0;
}

static int send_question(const struct mcp_broker *broker, const struct mcp_question *question,
                         int fds[MCP_FD_COUNT], struct error *err)
{
    int jail_ends[3] = { -1, -1, -1 };
    int fd = endpoint_connect(broker->endpoint, err);

    if (fd < 0)
        return fd;
    struct link *link = link_new(fd);
    int r = broker->shell ? 0 : make_pipes(jail_ends, fds, err);
    if (r >= 0)
        r = link_send(link, question->method, question->parameters, question->more, jail_ends,
                      broker->shell ? 0 : 3, err);
    if (r >= 0 && (shutdown(fd, SHUT_WR) < 0 || (fds[MCP_FD_CONNECTION] = dup(fd)) < 0))
        r = error_system(err, errno, "hand over the connection");
    close_all(jail_ends, 3);
    link_free(link);
    return r;
}

json_t *mcp_broker_request(const struct mcp_broker *broker, size_t index, struct error *notice)
{
    json_t *request = json_deep_copy(json_array_get(broker->requests, index));
    const json_t *plan = json_array_get(broker->plans, index);
    AUTO_FREE char *text =
        request && broker->surveyed ? toolchains_add_within(request, plan, broker->surveyed) : NULL;

    *notice = (struct error){ 0 };
    snprintf(notice->message, sizeof(notice->message), "%s", text ? text : "");
    return request;
}

static int compose_run(const struct mcp_broker *broker, const char *id, size_t index,
                       struct span command, struct mcp_question *ret_question, struct error *err)
{
    json_t *request = mcp_broker_request(broker, index, err);
    json_t *argv = json_object_get(request, "argv");

    *ret_question = (struct mcp_question){ "Run", request, !broker->shell };
    if (!request || json_object_set_new(request, "id", json_string(id)) < 0)
        return error_set(err, EINVAL, "no such set of rights");
    if (broker->shell && json_array_append_new(argv, json_stringn(command.data, command.size)) < 0)
        return error_set(err, EINVAL, "the command is not UTF-8");
    return 0;
}

static void tag_run(const struct mcp_broker *broker, json_t *request, struct mcp_tag tag)
{
    if (broker->shell)
        tag = mcp_tag_make(MCP_ONE_CALL, "run");
    if (tag.role == MCP_SPARE)
        json_object_set_new(request, "spare", json_true());
    json_object_set_new(request, "labels", mcp_labels(json_object_get(request, "labels"), &tag));
}

static int start_call(const struct mcp_broker *broker, const char *id, const struct order *order,
                      struct span command, int fds[MCP_FD_COUNT], struct error *err)
{
    size_t index = order->request;
    struct mcp_question question = { 0 };
    int r = broker->compose ? broker->compose(broker->owner, id, index, command, &question, err)
                            : compose_run(broker, id, index, command, &question, err);

    if (r >= 0 && str_equal(question.method, "Run"))
        tag_run(broker, question.parameters, order->tag);
    if (r >= 0)
        r = send_question(broker, &question, fds, err);
    json_decref(question.parameters);
    return r;
}

static void answer_start(const struct mcp_broker *broker, int control_fd, const char *id,
                         const struct order *order, struct span command)
{
    int fds[MCP_FD_COUNT] = { -1, -1, -1, -1 };
    struct error err = { 0 };
    size_t count = 0;

    if (start_call(broker, id, order, command, fds, &err) >= 0)
        count = broker->shell ? 1 : MCP_FD_COUNT;
    if (fds_send(control_fd, &(struct iovec){ &err, sizeof(err) }, 1, fds, count, 0) < 0)
        shutdown(control_fd, SHUT_WR); /* or the parser would wait for ever */
    close_all(fds, MCP_FD_COUNT);
}

/* Takes `parameters`. Gives the reply, or NULL. */
static json_t *call(const struct mcp_broker *broker, const char *method, json_t *parameters)
{
    struct link *link = NULL;
    json_t *reply = NULL;
    struct error err;

    if (link_connect(broker->endpoint, &link, &err) >= 0)
        link_call(link, method, must(parameters), &reply, &err);
    json_decref(parameters);
    link_free(link);
    return reply;
}

/* All of the fixed requests have the same labels. */
static json_t *update_call(const struct mcp_broker *broker, const char *id,
                           const struct mcp_tag *tag)
{
    json_t *own = json_object_get(json_array_get(broker->requests, 0), "labels");

    return call(broker, "UpdateCall",
                json_pack("{ss so* sb}", "id", id, "labels", tag ? mcp_labels(own, tag) : NULL,
                          "claim", tag != NULL));
}

static void answer_update(const struct mcp_broker *broker, int control_fd, const char *id,
                          const struct mcp_tag *tag)
{
    json_auto_t *reply = update_call(broker, id, tag);
    const json_t *shortage = json_object_get(reply, "waitsFor");
    const char *budget = json_string_value(json_object_get(shortage, "budget"));
    struct standing standing = { .result = reply ? 0 : -ESRCH };

    snprintf(standing.shortage.budget, sizeof(standing.shortage.budget), "%s",
             budget ? budget : "");
    standing.shortage.running = json_integer_value(json_object_get(shortage, "running"));
    if (write(control_fd, &standing, sizeof(standing)) < 0)
        shutdown(control_fd, SHUT_WR);
}

/* A failure needs no report: the parser asks again, and in the end hangs up on the call. */
static void cancel_call(const struct mcp_broker *broker, const char *id, const struct mcp_tag *tag)
{
    const char *reason = mcp_stop_reason(tag->stop);

    if (reason)
        json_decref(update_call(broker, id, tag));
    json_decref(call(broker, "Cancel", json_pack("{ss ss*}", "id", id, "reason", reason)));
}

/* There is no room for descriptors, so the kernel drops any that the parser sends. */
static bool receive_packet(int control_fd, void *data, size_t size)
{
    return recv(control_fd, data, size, MSG_TRUNC) == (ssize_t)size;
}

/* Call ids start with `session`, so that no order can name another program's call. */
static void serve_orders(const struct mcp_broker *broker, int control_fd, uint64_t session)
{
    struct order order;

    while (receive_packet(control_fd, &order, sizeof(order)) && order.size <= MCP_ORDER_MAX) {
        AUTO_FREE char *id = must_printf("mcp-%016" PRIx64 "-%" PRIu64, session, order.serial);
        AUTO_FREE char *text = must_calloc(order.size + 1, 1);
        for (size_t done = 0; done < order.size; done += PIECE_BYTES)
            if (!receive_packet(control_fd, text + done, MIN(PIECE_BYTES, order.size - done)))
                return;
        if (order.request == ORDER_CANCEL)
            cancel_call(broker, id, &order.tag);
        else if (order.request == ORDER_CLAIM || order.request == ORDER_LOOK)
            answer_update(broker, control_fd, id, order.request == ORDER_CLAIM ? &order.tag : NULL);
        else
            answer_start(broker, control_fd, id, &order, (struct span){ text, order.size });
    }
}

static void on_stop_signal(UNUSED int number)
{
    int saved = errno;

    shutdown(stop_fd, SHUT_WR);
    errno = saved;
}

/* The same signal a second time ends the broker, and the parser with it. */
static void handle_stop_signals(void (*handler)(int))
{
    struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART | SA_RESETHAND };

    for (size_t i = 0; i < ARRAY_LEN(stop_signals); i++)
        sigaction(stop_signals[i], &action, NULL);
}

static int wait_for_parser(pid_t parser)
{
    int status;

    if (waitpid(parser, &status, 0) < 0)
        return complain("wait for the MCP parser: %s", strerror(errno));
    if (WIFSIGNALED(status))
        return complain("the MCP parser was ended by signal %d", WTERMSIG(status));
    return WEXITSTATUS(status);
}

/* The parser must not hold the caller's secrets. The two that stay decide the colour of messages.
 */
static void wipe_environment(void)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (!str_starts(*entry, "TERM=") && !str_starts(*entry, "NO_COLOR="))
            explicit_bzero(*entry, strlen(*entry));
}

int mcp_broker_run(const struct mcp_broker *broker, int (*parser)(int control_fd, void *data),
                   void *data)
{
    uint64_t session;
    int control[2], stdout_flags = fcntl(STDOUT_FILENO, F_GETFL);
    struct error err;

    if (getrandom(&session, sizeof(session), 0) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0)
        return complain("prepare the MCP parser: %s", strerror(errno));
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        handle_stop_signals(SIG_IGN);
        wipe_environment();
        if (mcp_confine(control[1], broker->receipt_fd, &err) < 0)
            _exit(complain("%s", err.message));
        fcntl(STDOUT_FILENO, F_SETFL, stdout_flags | O_NONBLOCK);
        _exit(parser(control[1], data));
    }

    int status = child < 0 ? complain("start the MCP parser: %s", strerror(errno)) : 0;
    close(control[1]);
    stop_fd = control[0];
    handle_stop_signals(on_stop_signal);
    serve_orders(broker, control[0], session);
    handle_stop_signals(SIG_DFL);
    close(control[0]);
    if (child > 0)
        status = wait_for_parser(child);
    fcntl(STDOUT_FILENO, F_SETFL, stdout_flags);
    return status;
}

static int send_order(int control_fd, struct order order, struct span text)
{
    order.size = text.size;
    if (write(control_fd, &order, sizeof(order)) < 0)
        return -errno;
    for (size_t done = 0; done < text.size; done += PIECE_BYTES)
        if (write(control_fd, text.data + done, MIN(PIECE_BYTES, text.size - done)) < 0)
            return -errno;
    return 0;
}

int mcp_broker_start_as(int control_fd, uint64_t serial, size_t request, struct span command,
                        const struct mcp_tag *tag, int ret_fds[MCP_FD_COUNT], struct error *err)
{
    struct order order = { .serial = serial, .request = request, .tag = *tag };
    struct iovec answer = { err, sizeof(*err) };
    __attribute__((cleanup(fds_close))) struct received_fds received = { 0 };

    for (size_t i = 0; i < MCP_FD_COUNT; i++)
        ret_fds[i] = -1;
    if (send_order(control_fd, order, command) < 0 ||
        fds_receive(control_fd, &answer, 1, &received, 0) != sizeof(*err))
        return error_set(err, EPIPE, "tooljail is stopping");
    if (err->code)
        return -err->code;
    if (received.lost || received.count > MCP_FD_COUNT)
        return error_system(err, EMFILE, "receive a jail's descriptors");
    for (size_t i = 0; i < received.count; i++)
        ret_fds[i] = fd_take(&received.fds[i]);
    return 0;
}

int mcp_broker_start(int control_fd, uint64_t serial, size_t request, struct span command,
                     int ret_fds[MCP_FD_COUNT], struct error *err)
{
    struct mcp_tag tag = mcp_tag_make(MCP_ONE_CALL, NULL);

    return mcp_broker_start_as(control_fd, serial, request, command, &tag, ret_fds, err);
}

int mcp_broker_cancel(int control_fd, uint64_t serial, const struct mcp_tag *tag)
{
    struct order order = { .serial = serial, .request = ORDER_CANCEL, .tag = *tag };

    return send_order(control_fd, order, (struct span){ 0 });
}

int mcp_broker_update(int control_fd, uint64_t serial, const struct mcp_tag *tag,
                      struct mcp_shortage *ret_shortage)
{
    struct order order = { .serial = serial, .request = tag ? ORDER_CLAIM : ORDER_LOOK };
    struct standing standing;

    if (tag)
        order.tag = *tag;
    if (send_order(control_fd, order, (struct span){ 0 }) < 0 ||
        !receive_packet(control_fd, &standing, sizeof(standing)))
        return -EPIPE;
    if (standing.result == 0)
        *ret_shortage = standing.shortage;
    return (int)standing.result;
}
