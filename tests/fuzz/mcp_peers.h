/* The client, the broker and the jails around the parser process of `mcp` or `mcp-shell`. They act
 * out a script, in which the first letter of a line says what happens:
 *
 *   >TEXT   the client sends this line         $   the client's input ends
 *   NTEXT   the jail in slot N prints it       t   the next timer is due
 *   !NTEXT  it prints it on stderr             f   the next start of a jail is refused
 *   xNTEXT  the supervisor replies to it       q   jails wait in the queue, or no longer
 *
 * A jail takes the first free slot, from 0 to 9. */
#pragma once

#include "client/mcp/session.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/timers.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#define STEPS_MAX 64
#define CANCELED "{\"parameters\":{\"outcome\":\"canceled\"}}"

struct peer {
    uint64_t serial; /* 0: the slot is free */
    size_t request;
    size_t calls; /* for check_to_server to count */
    int fds[MCP_FD_COUNT];
    struct pack unread;
};

/* The fuzzer's own. */
static void check_to_server(struct peer *jail, struct span line);
static void check_order(size_t request, struct span text);

static struct stage {
    struct mcp_session *session;
    struct unpack script;
    struct peer client, jails[10];
    int parsers_fds[3];
    bool jails_have_pipes, refuses_next, is_queueing;
    bool counts_answers;
    json_t *unanswered; /* how many of the client's messages have each id */
} stage;

static void open_stream(int *ret_ours, int *ret_theirs)
{
    int pair[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0);
    *ret_ours = pair[0];
    *ret_theirs = pair[1];
}

static void peer_done(struct peer *peer)
{
    for (size_t i = 0; i < MCP_FD_COUNT; i++)
        fd_close(&peer->fds[i]);
    free(peer->unread.data);
    *peer = (struct peer){ .fds = { -1, -1, -1, -1 } };
}

static void say(int fd, struct unpack line, char end)
{
    struct iovec parts[] = { { (void *)line.at, line.left }, { &end, 1 } };

    sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, MSG_NOSIGNAL);
}

static void hear(struct peer *peer, int fd, void (*check)(struct peer *peer, struct span line))
{
    struct pack *unread = &peer->unread;

    read_available(fd, unread);
    for (char *end; unread->size > 0 && (end = memchr(unread->data, '\n', unread->size));) {
        check(peer, (struct span){ unread->data, (size_t)(end - unread->data) });
        unread->size -= (size_t)(end + 1 - unread->data);
        memmove(unread->data, end + 1, unread->size);
    }
}

static void count_id(const struct mcp_message *message, int change)
{
    if (!message->id.data || (change < 0 && message->kind != MCP_RESPONSE))
        return;
    AUTO_FREE char *key = mcp_id_key(message->id);
    json_int_t count = json_integer_value(json_object_get(stage.unanswered, key)) + change;

    require(count >= 0 || !stage.counts_answers);
    json_object_set_new_nocheck(stage.unanswered, key, json_integer(count));
}

static void count_ids(const struct mcp_message *message, int change)
{
    struct span item;

    count_id(message, change);
    for (size_t offset = 0; mcp_json_next(message->value, &offset, NULL, &item);) {
        struct mcp_message part = mcp_message_parse(item);
        count_id(&part, change);
    }
}

/* The client gets only JSON-RPC, and no more answers than it has asked for. */
static void check_to_client(struct peer *client UNUSED, struct span line)
{
    struct mcp_message message = mcp_message_parse(line);

    require(message.kind != MCP_NOT_JSON && message.kind != MCP_INVALID);
    count_ids(&message, -1);
}

/* A server cannot write to the terminal through the log. */
static void check_log(void)
{
    struct pack log = { 0 };

    read_available(stage.client.fds[MCP_FD_STDERR], &log);
    for (size_t i = 0; i < log.size; i++)
        require((uint8_t)log.data[i] >= ' ' || log.data[i] == '\n');
    free(log.data);
}

static void settle(void)
{
    event_base_loop(stage.session->base, EVLOOP_NONBLOCK);
    hear(&stage.client, stage.client.fds[MCP_FD_STDOUT], check_to_client);
    check_log();
    for (struct peer *jail = stage.jails; jail < stage.jails + ARRAY_LEN(stage.jails); jail++)
        if (jail->serial && stage.jails_have_pipes)
            hear(jail, jail->fds[MCP_FD_STDIN], check_to_server);
}

static struct peer *find_jail(uint64_t serial)
{
    for (size_t i = 0; i < ARRAY_LEN(stage.jails); i++)
        if (stage.jails[i].serial == serial)
            return &stage.jails[i];
    return NULL;
}

static void reply(struct peer *jail, struct unpack text)
{
    if (!jail || !jail->serial)
        return;
    say(jail->fds[MCP_FD_CONNECTION], text, '\0');
    if (!memmem(text.at, text.left, "\"continues\"", strlen("\"continues\"")))
        peer_done(jail);
}

int STAND_IN(mcp_broker_start_as)(int control_fd UNUSED, uint64_t serial, size_t request,
                                  struct span text, const struct mcp_tag *tag UNUSED,
                                  int ret_fds[MCP_FD_COUNT], struct error *err)
{
    struct peer *jail = stage.refuses_next ? NULL : find_jail(0);

    check_order(request, text);
    stage.refuses_next = false;
    if (!jail)
        return error_set(err, EAGAIN, "there is no room");
    jail->serial = serial;
    jail->request = request;
    for (size_t i = 0; i < (stage.jails_have_pipes ? MCP_FD_COUNT : 1); i++)
        open_stream(&jail->fds[i], &ret_fds[i]);
    *err = (struct error){ 0 };
    return 0;
}

int STAND_IN(mcp_broker_start)(int control_fd UNUSED, uint64_t serial UNUSED, size_t request UNUSED,
                               struct span text UNUSED, int *ret_fds UNUSED, struct error *err)
{
    return error_set(err, ESRCH, "the session has ended");
}

int STAND_IN(mcp_broker_cancel)(int control_fd UNUSED, uint64_t serial,
                                const struct mcp_tag *tag UNUSED)
{
    reply(find_jail(serial), (struct unpack){ .at = CANCELED, .left = strlen(CANCELED) });
    return 0;
}

int STAND_IN(mcp_broker_update)(int control_fd UNUSED, uint64_t serial,
                                const struct mcp_tag *tag UNUSED, struct mcp_shortage *ret_shortage)
{
    if (!find_jail(serial))
        return -ESRCH;
    *ret_shortage = (struct mcp_shortage){ "tenant", stage.is_queueing };
    return 0;
}

/* The process's own standard streams stay libFuzzer's. */
static int in_place_of(int fd)
{
    return fd <= STDERR_FILENO ? stage.parsers_fds[fd] : fd;
}

__typeof__(mcp_reader_new) REAL(mcp_reader_new);
__typeof__(mcp_writer_new) REAL(mcp_writer_new);

/* With so low a limit, short inputs have lines that are too long. */
struct mcp_reader *STAND_IN(mcp_reader_new)(struct event_base *base, int fd, size_t line_max,
                                            mcp_input_fn *on_input, void *owner)
{
    return REAL(mcp_reader_new)(base, in_place_of(fd), MIN(line_max, 512), on_input, owner);
}

struct mcp_writer *STAND_IN(mcp_writer_new)(struct event_base *base, int fd,
                                            void (*on_empty)(void *owner), void *owner)
{
    return REAL(mcp_writer_new)(base, in_place_of(fd), on_empty, owner);
}

static void client_says(struct unpack line)
{
    struct span text = { line.at, line.left };
    struct mcp_message message = mcp_message_parse(text);

    count_ids(&message, 1);
    stage.counts_answers &= line.left <= 512; /* the id of a longer one is a guess */
    say(stage.client.fds[MCP_FD_STDIN], line, '\n');
}

static void act(struct unpack line)
{
    uint8_t step = next_byte(&line);
    uint8_t slot = (step == '!' || step == 'x' ? next_byte(&line) : step) - '0';
    struct peer *jail = slot < ARRAY_LEN(stage.jails) ? &stage.jails[slot] : NULL;

    if (step == '>')
        client_says(line);
    else if (step == '$')
        shutdown(stage.client.fds[MCP_FD_STDIN], SHUT_WR);
    else if (step == 't')
        fire_next_timer(stage.session->base);
    else if (step == 'f')
        stage.refuses_next = true;
    else if (step == 'q')
        stage.is_queueing = !stage.is_queueing;
    else if (step == 'x')
        reply(jail, line);
    else if (jail)
        say(jail->fds[step == '!' ? MCP_FD_STDERR : MCP_FD_STDOUT], line, '\n');
}

/* Once the client has gone, timers alone must end every jail. */
int STAND_IN(event_base_dispatch)(struct event_base *base)
{
    for (int steps = 0; stage.script.left > 0 && steps < STEPS_MAX; steps++) {
        act(next_line(&stage.script));
        settle();
    }
    shutdown(stage.client.fds[MCP_FD_STDIN], SHUT_WR);
    stage.is_queueing = false;
    settle();
    for (int turns = 0; !LIST_EMPTY(&stage.session->jails); turns++) {
        require(turns < 1000);
        fire_next_timer(base);
        settle();
    }
    return 0;
}

/* Runs `parser` to its end. The caller has set the rest of `stage`. */
static void perform(int (*parser)(int control_fd, void *data))
{
    struct mcp_session *session = stage.session;
    AUTO_CLOSE int brokers_end = -1;
    AUTO_CLOSE int control_fd = -1;

    signal(SIGPIPE, SIG_IGN);
    json_object_seed(1);
    stage.unanswered = must(json_object());
    memset(stage.client.fds, -1, sizeof(stage.client.fds));
    for (size_t i = 0; i < ARRAY_LEN(stage.jails); i++)
        memset(stage.jails[i].fds, -1, sizeof(stage.jails[i].fds));
    for (int fd = 0; fd < 3; fd++)
        open_stream(&stage.client.fds[MCP_FD_STDIN + fd], &stage.parsers_fds[fd]);
    open_stream(&brokers_end, &control_fd);
    session->receipt_fd = -1;

    parser(control_fd, session->owner);

    mcp_writer_free(session->out);
    mcp_writer_free(session->log);
    event_base_free(session->base);
    peer_done(&stage.client);
    for (size_t i = 0; i < ARRAY_LEN(stage.jails); i++)
        peer_done(&stage.jails[i]);
    json_decref(stage.unanswered);
}
