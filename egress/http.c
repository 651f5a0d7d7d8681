/* The tool's connection may be kept alive, but each request is checked by itself. The next one is
 * not read before the response to this one is complete. */
#include "egress/http.h"

#include "egress/control.h"
#include "egress/exchange.h"
#include "egress/judge.h"
#include "egress/opening.h"
#include "egress/reach.h"
#include "lib/base/layout.h"
#include "lib/network/url_path.h"
#include "lib/text/text.h"

#include <errno.h>
#include <event2/http.h>
#include <string.h>

#define TOO_LARGE "431 Request Header Fields Too Large"
#define ESTABLISHED "HTTP/1.1 200 Connection established\r\n\r\n"

static void write_page(struct evbuffer *out, const char *status, const char *text, bool keep_alive)
{
    evbuffer_add_printf(out,
                        "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
                        "Content-Length: %zu\r\n%s\r\n%s",
                        status, strlen(text), keep_alive ? "" : "Connection: close\r\n", text);
}

void http_write_refusal(struct evbuffer *out, const char *status, const char *message,
                        bool keep_alive)
{
    AUTO_FREE char *printable = text_printable(message);
    AUTO_FREE char *text = must_printf("tooljail: %s\n", printable);

    write_page(out, status, text, keep_alive);
}

void http_refuse(struct connection *connection, const char *status, const char *message)
{
    if (connection->down_begun) { /* too late for words: the tool sees a response cut short */
        connection_free(connection);
        return;
    }
    http_write_refusal(connection->down.out, status, message, false);
    connection_finish(connection);
}

void http_next(struct connection *connection)
{
    if (!connection->keep_alive) {
        connection_finish(connection);
        return;
    }
    connection->down.scrub = NULL;
    scrub_done(&connection->scrub);
    connection->up.size = 0;
    http_start(connection);
}

static void on_denial_sent(struct flow *down)
{
    http_next(down->connection);
}

/* The request was well formed, so the connection can go on if nothing of it is left to read. */
static void deny(struct connection *connection, const char *status, const char *message)
{
    const struct head *request = &connection->request;

    connection->is_in_request = false;
    connection->keep_alive &=
        request->path && !str_equal(request->start, "HEAD") && !head_has_body(request);
    http_write_refusal(connection->down.out, status, message, connection->keep_alive);
    connection->down.failed = connection_abort;
    flow_copy(&connection->down, 0, on_denial_sent);
}

static void on_reached(struct connection *connection)
{
    const struct error *err = &connection->dial.error;

    if (connection->host.fd < 0) { /* many tools show the status line alone */
        deny(connection,
             err->code == EPERM       ? "403 Host not allowed by tooljail"
             : err->code == ETIMEDOUT ? "504 Gateway Timeout"
                                      : HTTP_BAD_GATEWAY,
             err->message);
    } else if (connection->request.path) {
        exchange_start(connection);
    } else {
        evbuffer_add_printf(connection->down.out, ESTABLISHED);
        connection_tunnel(connection);
    }
}

/* In an opened connection, that decides where a request goes. */
static void bind_to_opened(struct connection *connection)
{
    struct head *request = &connection->request;
    const struct host *opened = &connection->opened;
    bool is_https = connection->tool.tls != NULL;

    request->strays = request->target.port && (request->target.port != opened->port ||
                                               !str_equal(request->target.name, opened->name) ||
                                               request->is_https != is_https);
    request->target = *opened;
    request->is_https = is_https;
}

static void move_user_to_field(struct head *request)
{
    if (!request->user || !request->user[0] ||
        evhttp_find_header(&request->fields, "Authorization"))
        return;
    AUTO_FREE char *credentials = url_user_to_basic(request->user);
    AUTO_FREE char *value = must_printf("Basic %s", credentials);
    head_set_field(request, "Authorization", value);
}

static bool can_reuse_host(struct connection *connection)
{
    return connection->host.fd >= 0 && dial_is_still_allowed(&connection->dial) &&
           leg_peek(&connection->host, &(char){ 0 }, 1) == LEG_READABLE;
}

static void pass_request(struct connection *connection)
{
    struct server *server = connection->server;
    struct head *request = &connection->request;
    struct error err;

    control_catch_up(server);
    if (connection->is_opened)
        bind_to_opened(connection);
    if ((connection->is_opened || judge_must_open(server, &request->target)) &&
        judge_request(server, request, &err) < 0) {
        deny(connection, "403 Request not allowed by tooljail", err.message);
        return;
    }
    move_user_to_field(request);
    connection->is_in_request = true;
    connection->is_host_reused = can_reuse_host(connection);
    if (connection->is_host_reused) {
        connection_watch_idle(connection);
        exchange_start(connection);
    } else {
        reach_host(connection, &request->target, request->is_https ? FOR_HTTPS : FOR_HTTP,
                   on_reached);
    }
}

static void answer_own_page(struct connection *connection)
{
    if (!str_equal(connection->request.path, JAIL_AUTHORITY_PAGE)) {
        http_refuse(connection, HTTP_BAD_REQUEST, HEAD_NOT_FOR_PROXY);
        return;
    }
    write_page(connection->down.out, "200 OK", authority_pem(&connection->server->authority),
               false);
    connection_finish(connection);
}

static void route(struct connection *connection)
{
    const struct head *request = &connection->request;

    connection->keep_alive = !head_wants_close(request);
    if (request->path && (request->target.port || connection->is_opened))
        pass_request(connection);
    else if (request->path)
        answer_own_page(connection);
    else if (connection->is_opened)
        http_refuse(connection, HTTP_BAD_REQUEST, "this host takes no CONNECT");
    else if (opening_start(connection, &request->target))
        evbuffer_add_printf(connection->down.out, ESTABLISHED);
    else
        reach_host(connection, &request->target, FOR_TUNNEL, on_reached);
}

static void on_request_line(struct flow *up)
{
    struct connection *connection = up->connection;
    struct error err;
    int r = head_add_request_line(&connection->request, up->in, up->size, &err);

    up->size = 0;
    if (r < 0)
        http_refuse(connection, r == -EMSGSIZE ? TOO_LARGE : HTTP_BAD_REQUEST, err.message);
    else if (r == 0)
        flow_read_line(up, on_request_line);
    else
        route(connection);
}

static void on_request_failed(struct flow *up, int code)
{
    if (code == EMSGSIZE)
        http_refuse(up->connection, TOO_LARGE, "a line of the request is over 16 KiB");
    else
        connection_free(up->connection);
}

static void on_request_late(struct connection *connection)
{
    if (connection->request.start || connection->up.size > 0)
        http_refuse(connection, "408 Request Timeout", "the request's head did not arrive in time");
    else
        connection_finish(connection);
}

void http_start(struct connection *connection)
{
    head_reset(&connection->request);
    connection->is_in_request = connection->up_ended = connection->down_begun = false;
    connection->up.failed = on_request_failed;
    connection_expect(connection, ASK_SECONDS, on_request_late);
    flow_read_line(&connection->up, on_request_line);
}
