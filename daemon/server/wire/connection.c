/* All of a connection's progress is made in advance(), from the event loop. Other functions only
 * leave work for it, so a handler is never re-entered. */

#include "daemon/server/wire/connection.h"

#include "daemon/server/base/background.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/metrics/metrics.h"
#include "daemon/server/wire/inbox.h"

#include <errno.h>
#include <event2/buffer.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define ARRIVAL_USEC (10 * USEC_PER_SEC)
#define UNREAD_USEC (60 * USEC_PER_SEC)
#define SMALL_BYTES (64 * KIB) /* larger JSON is read and written off the loop */
#define CONGESTED_BYTES (256 * KIB)
#define PARSED_VALUE_BYTES 128
#define DISPOSALS_MAX 256

struct connection {
    int fd;
    struct peer peer;
    struct account *caller;
    connection_handler *handler;
    struct event *on_socket, *deadline;
    struct inbox inbox;
    struct evbuffer *outbox;
    size_t charged_bytes;

    bool readable;  /* the socket is edge-triggered: until a read finds nothing */
    bool ended;     /* nothing more will be read */
    bool gone;      /* nothing more can be written */
    bool answering; /* the handler owes a reply */
    bool oneway, congested;
    struct connection_watch watch;

    /* While `working`, a background thread has these and the inbox. */
    bool working;
    struct varlink_call call;
    struct error err;
    json_t *reply;
    char *reply_text;

    LIST_ENTRY(connection) link;
};

static LIST_HEAD(, connection) connections;
static size_t count, disposals;
static bool closing_idle;

static void wake(struct connection *c)
{
    event_active(c->on_socket, EV_TIMEOUT, 0);
}

static void charge(struct connection *c, size_t working_bytes)
{
    account_charge(c->caller, &c->charged_bytes,
                   c->inbox.size + evbuffer_get_length(c->outbox) + working_bytes);
}

static void flush(struct connection *c)
{
    while (!c->gone && evbuffer_get_length(c->outbox) > 0) {
        if (evbuffer_write(c->outbox, c->fd) > 0) {
            if (!c->answering)
                evtimer_del(c->deadline);
        } else if (errno == EAGAIN) {
            return;
        } else {
            c->gone = true;
        }
    }
    evbuffer_drain(c->outbox, evbuffer_get_length(c->outbox));
}

static void send_text(struct connection *c, char *text)
{
    if (evbuffer_add(c->outbox, text, strlen(text) + 1) < 0)
        c->gone = true;
    free(text);
    flush(c);
    c->congested |= evbuffer_get_length(c->outbox) > CONGESTED_BYTES;
    wake(c);
}

// NOLINTNEXTLINE(misc-no-recursion): replies are a few levels deep
static size_t weigh(json_t *value)
{
    size_t bytes = 16 + json_string_length(value), index;
    const char *key;
    json_t *item;

    json_array_foreach (value, index, item)
        bytes += weigh(item);
    json_object_foreach (value, key, item)
        bytes += weigh(item);
    return bytes;
}

static void encode(void *data)
{
    struct connection *c = data;

    c->reply_text = must(json_dumps(c->reply, JSON_COMPACT));
    json_decref(c->reply);
}

static void encoded(void *data)
{
    struct connection *c = data;

    c->working = false;
    send_text(c, c->reply_text);
}

void connection_send(struct connection *c, json_t *reply)
{
    c->answering = false;
    c->watch = (struct connection_watch){ 0 };
    c->reply = reply;
    size_t bytes = weigh(reply);
    if (c->oneway || c->gone) {
        json_decref(reply);
        wake(c);
    } else if (bytes > SMALL_BYTES) {
        charge(c, 2 * bytes);
        c->working = true;
        background_run(encode, encoded, c);
    } else {
        encode(c);
        encoded(c);
    }
    c->oneway = false;
}

void connection_reply(struct connection *c, json_t *parameters)
{
    connection_send(c, must(json_pack("{so}", "parameters", parameters)));
}

void connection_fail(struct connection *c, const struct error *err)
{
    metrics_count_refusal(supervisor.metrics, c->peer.uid, varlink_error_name(err->code));
    connection_send(c, varlink_error(err));
}

void connection_continue(struct connection *c, json_t *parameters)
{
    json_auto_t *reply = must(json_pack("{so sb}", "parameters", parameters, "continues", true));

    if (!c->oneway && !c->gone)
        send_text(c, must(json_dumps(reply, JSON_COMPACT)));
}

/* For input after which the stream cannot be trusted. During a call, that is a hang-up. */
static void refuse_and_end(struct connection *c, const struct error *err)
{
    c->ended = true;
    c->inbox.message_size = 0;
    if (c->answering)
        c->gone = true;
    else
        connection_fail(c, err);
}

static void parse(void *data)
{
    struct connection *c = data;

    c->err.code = 0;
    varlink_parse(c->inbox.data, c->inbox.message_size - 1, &c->call, &c->err);
}

static int check_fds(const struct connection *c, struct passed_fds *passed, struct error *err)
{
    const struct inbox *inbox = &c->inbox;

    if (inbox_has_fds(inbox) && c->caller->connections > CALLER_CONNECTIONS_MAX)
        return error_set(err, EAGAIN, "too many of your descriptors are still being closed");

    if (inbox_has_fds(inbox) && inbox->fd_count > CONNECTION_FDS_MAX)
        return error_set(err, EINVAL, "a message carries at most %d descriptors",
                         CONNECTION_FDS_MAX);
    for (size_t i = 0; inbox_has_fds(inbox) && i < inbox->fd_count; i++) {
        if (!fd_is_anonymous_pipe(inbox->fds[i]))
            return error_set(err, EINVAL, "passed descriptor %zu is not an anonymous pipe", i);
        passed->fds[passed->count++] = inbox->fds[i];
    }
    return 0;
}

static void parsed(void *data)
{
    struct connection *c = data;
    struct passed_fds passed = { 0 };
    bool large = c->inbox.message_size > SMALL_BYTES;
    struct error err;

    c->working = false;
    charge(c, 0);
    if (check_fds(c, &passed, &err) < 0) {
        refuse_and_end(c, &err);
    } else if (c->err.code != 0) {
        connection_fail(c, &c->err);
        inbox_pop(&c->inbox);
        passed_close(c->caller, &passed);
    } else {
        c->answering = true;
        c->oneway = c->call.oneway;
        c->handler(c, &c->call, &passed);
        inbox_pop(&c->inbox);
        passed_close(c->caller, &passed);
    }
    json_decref(c->call.message);
    c->call = (struct varlink_call){ 0 };
    if (large)
        malloc_trim(0);
    wake(c);
}

static void handle_message(struct connection *c)
{
    size_t size = c->inbox.message_size;
    struct error err;

    evtimer_del(c->deadline);
    if (size <= SMALL_BYTES) {
        parse(c);
        parsed(c);
        return;
    }
    charge(c, 2 * size + MIN(size / 2, VARLINK_VALUES_MAX) * PARSED_VALUE_BYTES);
    if (account_is_full(c->caller)) {
        account_refuse_full(&err);
        refuse_and_end(c, &err);
        return;
    }
    c->working = true;
    background_run(parse, parsed, c);
}

static void receive(struct connection *c)
{
    ssize_t n = inbox_read(&c->inbox, c->fd);
    size_t size = c->inbox.message_size ? c->inbox.message_size - 1 : c->inbox.size;
    struct error err = { 0 };

    charge(c, 0);
    if (n == -EAGAIN)
        c->readable = false;
    else if (n == -EPROTO)
        error_set(&err, EINVAL, "descriptors must come once, with a message's first byte");
    else if (n == -EMFILE)
        error_set(&err, EAGAIN, "the supervisor is out of descriptors");
    else if (n <= 0)
        c->ended = true;
    else if (size > VARLINK_MESSAGE_MAX)
        error_set(&err, EINVAL, "the message is larger than 64 MiB");
    else if (size > SMALL_BYTES && account_is_full(c->caller))
        account_refuse_full(&err);
    else if (c->inbox.fd_count > CONNECTION_FDS_MAX)
        error_set(&err, EINVAL, "a message carries at most %d descriptors", CONNECTION_FDS_MAX);
    if (err.code != 0)
        refuse_and_end(c, &err);
    if (n > 0)
        wake(c); /* there may be more; others get their turn first */
}

static void dispose(void *data)
{
    struct connection *c = data;

    inbox_done(&c->inbox);
    close(c->fd);
}

static void disposed(void *data)
{
    struct connection *c = data;

    disposals -= c->working;
    account_charge(c->caller, &c->charged_bytes, 0);
    c->caller->connections--;
    account_unref(c->caller);
    evbuffer_free(c->outbox);
    peer_done(&c->peer);
    count--;
    free(c);
}

/* Closing a client's descriptor can block (a lingering socket, a hung mount), and so can closing a
 * socket in which some are still unread. */
static void destroy(struct connection *c)
{
    int unread = 0;

    LIST_REMOVE(c, link);
    event_drop(&c->on_socket);
    event_drop(&c->deadline);
    shutdown(c->fd, SHUT_RDWR);
    ioctl(c->fd, FIONREAD, &unread);
    c->working = (unread > 0 || c->inbox.fd_count > 0) &&
                 (c->caller->connections <= CALLER_CONNECTIONS_MAX || disposals < DISPOSALS_MAX);
    disposals += c->working;
    if (c->working) {
        background_run(dispose, disposed, c);
    } else {
        dispose(c);
        disposed(c);
    }
}

static void notify_handler(struct connection *c)
{
    struct connection_watch watch = c->watch;

    if (c->gone && watch.hung_up) {
        c->watch.hung_up = NULL;
        watch.hung_up(watch.data);
    } else if (c->congested && evbuffer_get_length(c->outbox) == 0) {
        c->congested = false;
        if (watch.drained)
            watch.drained(watch.data);
    }
}

static void advance(evutil_socket_t fd, short what, void *data)
{
    struct connection *c = data;

    c->readable |= (what & EV_READ) != 0;
    if (c->working)
        return;
    flush(c);
    if (c->readable && !c->ended && !c->gone && c->inbox.message_size == 0)
        receive(c);
    /* End of file alone is a half-close, after which the client still reads. */
    if (c->ended || (c->inbox.message_size > 0 && c->answering))
        c->gone |= poll(&(struct pollfd){ .fd = fd }, 1, 0) > 0;
    notify_handler(c);
    if (c->working)
        return;
    charge(c, 0);
    if (c->answering)
        return;

    bool unsent = evbuffer_get_length(c->outbox) > 0 && !c->gone;
    if (!unsent && !c->gone && c->inbox.message_size > 0)
        handle_message(c);
    else if (!unsent && (c->gone || c->ended || (closing_idle && !c->readable)))
        destroy(c);
    else if ((unsent || c->inbox.size > 0) && !evtimer_pending(c->deadline, NULL))
        timer_set(c->deadline, unsent ? UNREAD_USEC : ARRIVAL_USEC);
}

static void on_deadline(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct connection *c = data;
    struct error err;

    if (evbuffer_get_length(c->outbox) == 0) {
        error_set(&err, EINVAL, "the message was not complete after 10 s; it ends with a NUL byte");
        refuse_and_end(c, &err);
    }
    c->gone = true;
    wake(c);
}

void connection_accept(int fd, connection_handler *handler)
{
    struct connection *c = must_calloc(1, sizeof(*c));
    struct error err;

    *c = (struct connection){
        .fd = fd, .handler = handler, .outbox = must(evbuffer_new()), .readable = true
    };
    int r = peer_identify(fd, &c->peer, &err);
    c->caller = account_of_caller(c->peer.uid);
    c->on_socket = event_watch(fd, EV_READ | EV_WRITE | EV_ET, advance, c);
    c->deadline = timer_new(on_deadline, c);
    LIST_INSERT_HEAD(&connections, c, link);
    count++;

    if (c->caller->connections++ >= CALLER_CONNECTIONS_MAX)
        r = error_set(&err, EAGAIN, "uid %u has %d connections open already", c->peer.uid,
                      CALLER_CONNECTIONS_MAX);
    if (r == 0 && supervisor.mode == MODE_EMBEDDED && c->peer.uid != 0)
        r = error_set(&err, EPERM, "an embedded supervisor serves root only");
    if (r < 0)
        refuse_and_end(c, &err);
    wake(c);
}

const struct peer *connection_peer(const struct connection *c)
{
    return &c->peer;
}

struct account *connection_caller(const struct connection *c)
{
    return c->caller;
}

void connection_watch(struct connection *c, struct connection_watch watch)
{
    c->watch = watch;
}

bool connection_congested(const struct connection *c)
{
    return c->congested && !c->gone;
}

size_t connection_count(void)
{
    return count;
}

void connection_close_idle(void)
{
    struct connection *c;

    closing_idle = true;
    LIST_FOREACH (c, &connections, link)
        wake(c);
}
