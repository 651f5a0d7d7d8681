/* All of a connection's progress is made in advance(), from the event loop. Other functions only
 * leave work for it, so a handler is never re-entered. */

#include "daemon/server/base/background.h"
#include "daemon/server/base/monitor.h"
#include "daemon/server/wire/connection_state.h"

#include <errno.h>
#include <event2/buffer.h>
#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define ARRIVAL_USEC (10 * USEC_PER_SEC)
#define UNREAD_USEC (60 * USEC_PER_SEC)
#define IN_FLIGHT_USEC USEC_PER_SEC
#define PARSED_VALUE_BYTES 128
#define DISPOSALS_MAX 256

static LIST_HEAD(, connection) connections;
static size_t count, disposals;
static bool closing_idle;

static void charge_request(struct connection *c, size_t working_bytes)
{
    account_charge(c->account, &c->request_bytes, c->inbox.size + working_bytes);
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

static int refuse_spare(const struct connection *c, struct error *err)
{
    return error_set(err, EAGAIN, "uid %u has %d connections open already", c->caller->identity.uid,
                     CALLER_CONNECTIONS_MAX);
}

void connection_end_after_call(struct connection *c)
{
    c->ended = c->refused = true;
}

bool connection_refuse_if_spare(struct connection *c)
{
    struct error err;

    if (c->is_spare && refuse_spare(c, &err)) {
        connection_end_after_call(c);
        connection_fail(c, &err);
    }
    return c->is_spare;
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

    if (inbox_has_fds(inbox) && c->is_spare)
        return refuse_spare(c, err);
    if (inbox_has_fds(inbox) && c->account->connections > CALLER_CONNECTIONS_MAX)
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
    charge_request(c, 0);
    connection_charge_to(c, c->account);
    if (check_fds(c, &passed, &err) < 0) {
        refuse_and_end(c, &err);
    } else if (c->err.code != 0) {
        connection_fail(c, &c->err);
        inbox_pop(&c->inbox);
        passed_close(c->account, &passed);
    } else {
        c->answering = true;
        c->oneway = c->call.oneway;
        c->handler(c, &c->call, &passed);
        inbox_pop(&c->inbox);
        passed_close(c->account, &passed);
    }
    json_decref(c->call.message);
    c->call = (struct varlink_call){ 0 };
    if (large)
        malloc_trim(0);
    connection_wake(c);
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
    charge_request(c, 2 * size + MIN(size / 2, VARLINK_VALUES_MAX) * PARSED_VALUE_BYTES);
    if (account_is_full(c->account)) {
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

    charge_request(c, 0);
    if (n == -EAGAIN)
        c->readable = false;
    else if (n == -EPROTO)
        error_set(&err, EINVAL, "descriptors must come once, with a message's first byte");
    else if (n == -EMFILE)
        error_set(&err, EAGAIN, "the supervisor is out of descriptors");
    else if (n <= 0)
        c->ended = true;
    else if (size > SMALL_BYTES && c->is_spare)
        refuse_spare(c, &err);
    else if (size > VARLINK_MESSAGE_MAX)
        error_set(&err, EINVAL, "the message is larger than 64 MiB");
    else if (size > SMALL_BYTES && account_is_full(c->account))
        account_refuse_full(&err);
    else if (c->inbox.fd_count > CONNECTION_FDS_MAX)
        error_set(&err, EINVAL, "a message carries at most %d descriptors", CONNECTION_FDS_MAX);
    if (err.code != 0)
        refuse_and_end(c, &err);
    if (n > 0)
        connection_wake(c); /* there may be more; others get their turn first */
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
    account_charge(c->account, &c->request_bytes, 0);
    account_charge(c->payer, &c->reply_bytes, 0);
    c->account->connections--;
    account_unref(c->payer);
    caller_unref(c->caller);
    evbuffer_free(c->outbox);
    evbuffer_free(c->reply_text);
    count--;
    free(c);
}

static void end_spare(struct connection *c)
{
    if (!c->spare_link.tqe_prev)
        return;
    TAILQ_REMOVE(&c->account->spares, c, spare_link);
    c->spare_link.tqe_prev = NULL;
    c->account->spare_count--;
    c->gone = true;
}

/* Closing a client's descriptor can block (a lingering socket, a hung mount), and so can closing a
 * socket in which some are still unread. So the monitor's copy of it must not be the last. */
static void destroy(struct connection *c)
{
    struct error ignored;
    int unread = 0;

    LIST_REMOVE(c, link);
    end_spare(c);
    event_drop(&c->on_socket);
    event_drop(&c->deadline);
    if (!c->given_up)
        shutdown(c->fd, SHUT_RDWR);
    ioctl(c->fd, FIONREAD, &unread);
    if (unread > 0)
        monitor_ask(MONITOR_SYNC, (struct monitor_request){ 0 }, NULL, NULL, NULL, &ignored);
    c->working = (unread > 0 || c->inbox.fd_count > 0 || c->given_up) &&
                 (c->account->connections <= CALLER_CONNECTIONS_MAX || disposals < DISPOSALS_MAX);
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
    if (c->working || c->lent)
        return;
    connection_flush(c);
    if (c->readable && !c->ended && !c->gone && c->inbox.message_size == 0)
        receive(c);
    /* End of file alone is a half-close, after which the client still reads. */
    if (c->ended || (c->inbox.message_size > 0 && c->answering))
        c->gone |= poll(&(struct pollfd){ .fd = fd }, 1, 0) > 0;
    notify_handler(c);
    if (c->working)
        return;
    charge_request(c, 0);
    connection_charge_replies(c, 0);
    if (c->answering)
        return;

    bool unsent = evbuffer_get_length(c->outbox) > 0 && !c->gone;
    if (!closing_idle && connection_has_fd_in_flight(c))
        timer_set(c->deadline, IN_FLIGHT_USEC);
    else if (!unsent && !c->gone && !c->refused && c->inbox.message_size > 0)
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

    if (evbuffer_get_length(c->outbox) == 0 && !c->gone) {
        error_set(&err, EINVAL, "the message was not complete after 10 s; it ends with a NUL byte");
        refuse_and_end(c, &err);
    }
    c->gone = true;
    connection_wake(c);
}

static void add_spare(struct connection *c)
{
    struct account *account = c->account;

    c->is_spare = true;
    TAILQ_INSERT_TAIL(&account->spares, c, spare_link);
    if (++account->spare_count <= SPARE_CONNECTIONS_MAX)
        return;
    struct connection *oldest = TAILQ_FIRST(&account->spares);
    end_spare(oldest);
    connection_wake(oldest);
}

void connection_accept(int fd, struct caller *caller, const struct error *refusal,
                       connection_handler *handler)
{
    struct connection *c = must_calloc(1, sizeof(*c));

    *c = (struct connection){ .fd = fd,
                              .caller = caller_ref(caller),
                              .account = caller->account,
                              .payer = account_ref(caller->account),
                              .handler = handler,
                              .outbox = must(evbuffer_new()),
                              .reply_text = must(evbuffer_new()),
                              .readable = true };
    c->on_socket = event_watch(fd, EV_READ | EV_WRITE | EV_ET, advance, c);
    c->deadline = timer_new(on_deadline, c);
    LIST_INSERT_HEAD(&connections, c, link);
    count++;

    if (c->account->connections++ >= CALLER_CONNECTIONS_MAX + c->account->spare_count && !refusal)
        add_spare(c);
    if (refusal)
        refuse_and_end(c, refusal);
    connection_wake(c);
}

struct caller *connection_caller(const struct connection *c)
{
    return c->caller;
}

void connection_watch(struct connection *c, struct connection_watch watch)
{
    c->watch = watch;
}

size_t connection_count(void)
{
    return count;
}

bool connection_any_needs_server(void)
{
    const struct connection *c;

    LIST_FOREACH (c, &connections, link)
        if (!c->lent || !c->is_stream)
            return true;
    return false;
}

void connection_close_idle(void)
{
    struct connection *c;

    closing_idle = true;
    LIST_FOREACH (c, &connections, link)
        connection_wake(c);
}
