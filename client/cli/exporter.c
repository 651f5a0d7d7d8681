/* One request a connection, of which only the first line is looked at. libevent's own HTTP server
 * bounds neither the number of its clients nor the life of one that keeps sending. */
#include "client/cli/exporter.h"

#include "client/base/link.h"
#include "lib/base/util.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define CLIENTS_MAX 128
#define HEAD_MAX (8 * KIB)

static const struct timeval client_life = { .tv_sec = 10 }, supervisor_wait = { .tv_sec = 3 },
                            sample_life = { .tv_sec = 1 };

static struct client {
    struct bufferevent *stream; /* NULL: the slot is free */
    struct event *deadline;
    uint64_t number;
    bool has_asked;
} clients[CLIENTS_MAX];

/* All requests within `sample_life` get the same answer, so scrapers cannot load the supervisor. */
static struct {
    const char *socket;
    json_t *text; /* the metrics, or why there are none; NULL once it has expired */
    bool is_good;
    struct event *expiry;
} sample;

static int fetch(json_t **ret_reply, struct error *err)
{
    json_auto_t *nothing = must(json_object());
    struct link *link = NULL;

    int r = link_open(sample.socket, &link, err);
    if (r < 0)
        return r;
    setsockopt(link_fd(link), SOL_SOCKET, SO_RCVTIMEO, &supervisor_wait, sizeof(supervisor_wait));
    r = link_call(link, "GetMetrics", nothing, ret_reply, err);
    link_free(link);
    return r;
}

static void take_sample(void)
{
    json_auto_t *reply = NULL;
    struct error err = { .message = "the supervisor sent no metrics" };

    sample.is_good = fetch(&reply, &err) >= 0 && json_is_string(json_object_get(reply, "text"));
    sample.text = sample.is_good ? json_incref(json_object_get(reply, "text"))
                                 : must(json_string_nocheck(err.message));
    event_base_update_cache_time(event_get_base(sample.expiry));
    evtimer_add(sample.expiry, &sample_life);
}

static void on_expiry(UNUSED int fd, UNUSED short what, UNUSED void *data)
{
    json_decref(sample.text);
    sample.text = NULL;
}

static void drop(struct client *client)
{
    if (!client->stream)
        return;
    bufferevent_free(client->stream);
    event_free(client->deadline);
    *client = (struct client){ 0 };
}

static void release_text(UNUSED const void *bytes, UNUSED size_t size, void *text)
{
    json_decref(text);
}

/* Takes `text`, which slow readers share. */
static void answer(struct client *client, const char *status, json_t *text)
{
    struct evbuffer *output = bufferevent_get_output(client->stream);
    size_t size = json_string_length(must(text));

    client->has_asked = true;
    bufferevent_disable(client->stream, EV_READ);
    evbuffer_add_printf(output,
                        "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                        "Content-Length: %zu\r\nAllow: GET\r\nConnection: close\r\n\r\n",
                        status, size);
    evbuffer_add_reference(output, json_string_value(text), size, release_text, text);
}

static bool asks_for(const char *line, const char *start)
{
    return str_starts(line, start) && (line[strlen(start)] == ' ' || line[strlen(start)] == '?');
}

static void route(struct client *client, const char *line)
{
    if (asks_for(line, "GET /metrics")) {
        if (!sample.text)
            take_sample();
        answer(client, sample.is_good ? "200 OK" : "503 Service Unavailable",
               json_incref(sample.text));
    } else if (asks_for(line, "GET /healthz")) {
        answer(client, "200 OK", json_string("ok\n"));
    } else if (str_starts(line, "GET ")) {
        answer(client, "404 Not Found", json_string("there are /metrics and /healthz\n"));
    } else {
        answer(client, "405 Method Not Allowed", json_string("only GET is served\n"));
    }
}

static void on_read(struct bufferevent *stream, void *client)
{
    struct evbuffer *input = bufferevent_get_input(stream);
    char line[32] = "";

    if (evbuffer_search(input, "\n\r\n", 3, NULL).pos >= 0 ||
        evbuffer_search(input, "\n\n", 2, NULL).pos >= 0) {
        evbuffer_copyout(input, line, sizeof(line) - 1);
        route(client, line);
    } else if (evbuffer_get_length(input) >= HEAD_MAX) {
        answer(client, "431 Request Header Fields Too Large",
               json_string("a request has at most 8 KiB\n"));
    }
}

static void on_written(UNUSED struct bufferevent *stream, void *data)
{
    struct client *client = data;

    if (client->has_asked)
        drop(client);
}

static void on_end(UNUSED struct bufferevent *stream, UNUSED short what, void *client)
{
    drop(client);
}

static void on_deadline(UNUSED int fd, UNUSED short what, void *client)
{
    drop(client);
}

/* A free slot, else that of the oldest client that has not asked, else that of the oldest. */
static struct client *make_room(void)
{
    struct client *chosen = clients;

    for (struct client *one = clients; one < clients + CLIENTS_MAX; one++)
        if (one->has_asked == chosen->has_asked ? one->number < chosen->number : chosen->has_asked)
            chosen = one;
    drop(chosen);
    return chosen;
}

static void on_accept(struct evconnlistener *listener, int fd, UNUSED struct sockaddr *peer,
                      UNUSED int size, UNUSED void *data)
{
    static uint64_t accepted;
    struct event_base *base = evconnlistener_get_base(listener);
    struct client *client = make_room();

    client->number = ++accepted;
    client->stream = must(bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE));
    client->deadline = must(evtimer_new(base, on_deadline, client));
    evtimer_add(client->deadline, &client_life);
    bufferevent_setcb(client->stream, on_read, on_written, on_end, client);
    bufferevent_setwatermark(client->stream, EV_READ, 0, HEAD_MAX);
    bufferevent_enable(client->stream, EV_READ);
    /* A request that has come already is taken before the next newcomers can push it out. */
    struct evbuffer *input = bufferevent_get_input(client->stream);
    evbuffer_unfreeze(input, false);
    if (evbuffer_read(input, fd, HEAD_MAX) > 0)
        on_read(client->stream, client);
}

static int listen_at(const char *host, const char *address, struct error *err)
{
    AUTO_FREE char *text = must_printf("%s%s", host, address);
    const char *port = strrchr(text, ':');
    struct sockaddr_storage where = { 0 };
    int size = sizeof(where);

    if (!port || (text[0] == '[' ? port[-1] != ']' : port != strchr(text, ':')) ||
        port[1 + strspn(port + 1, "0123456789")] || strlen(port) > sizeof("65535") ||
        evutil_parse_sockaddr_port(text, (struct sockaddr *)&where, &size) < 0)
        return error_set(err, EINVAL,
                         "--listen takes :PORT, IPV4:PORT or [IPV6]:PORT, not \"%.100s\"", address);
    AUTO_CLOSE int fd = socket(where.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || evutil_make_listen_socket_reuseable(fd) < 0 ||
        (where.ss_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)) < 0) ||
        bind(fd, (struct sockaddr *)&where, (socklen_t)size) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_system(err, errno, "listen on %s", address);
    return fd_take(&fd);
}

static void on_signal(UNUSED int number, UNUSED short what, void *base)
{
    event_base_loopbreak(base);
}

int exporter_serve(const char *address, const char *socket, struct error *err)
{
    if (getuid() == 0 || geteuid() == 0)
        return error_set(err, EPERM,
                         "root does not listen to a network; name a user in the configuration's "
                         "\"metrics\", and run this as that user");
    int fd = listen_at(address[0] == ':' ? "[::]" : "", address, err);
    if (fd == -EAFNOSUPPORT && address[0] == ':')
        fd = listen_at("0.0.0.0", address, err);
    if (fd < 0)
        return fd;

    struct event_base *base = must(event_base_new());
    struct evconnlistener *listener =
        must(evconnlistener_new(base, on_accept, NULL, LEV_OPT_CLOSE_ON_FREE, 0, fd));
    struct event *stops[] = { must(evsignal_new(base, SIGTERM, on_signal, base)),
                              must(evsignal_new(base, SIGINT, on_signal, base)) };
    signal(SIGPIPE, SIG_IGN);
    sample.socket = socket;
    sample.expiry = must(evtimer_new(base, on_expiry, NULL));
    for (size_t i = 0; i < ARRAY_LEN(stops); i++)
        evsignal_add(stops[i], NULL);
    int r = event_base_dispatch(base) < 0 ? error_system(err, errno, "wait for requests") : 0;

    for (size_t i = 0; i < CLIENTS_MAX; i++)
        drop(&clients[i]);
    for (size_t i = 0; i < ARRAY_LEN(stops); i++)
        event_free(stops[i]);
    event_free(sample.expiry);
    json_decref(sample.text);
    sample.text = NULL;
    evconnlistener_free(listener);
    event_base_free(base);
    return r;
}
