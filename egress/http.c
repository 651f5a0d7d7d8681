/* The tool's connection may be kept alive, but each request is dialled by itself, and so checked by
 * itself. The next request is not read before the response to this one is complete. */
#include "egress/http.h"

#include "egress/body.h"
#include "lib/text/text.h"

#include <errno.h>
#include <string.h>

#define BAD_REQUEST "400 Bad Request"
#define TOO_LARGE "431 Request Header Fields Too Large"
#define BAD_GATEWAY "502 Bad Gateway"

void http_write_refusal(struct evbuffer *out, const char *status, const char *message,
                        bool keep_alive)
{
    AUTO_FREE char *printable = text_printable(message);
    AUTO_FREE char *text = must_printf("tooljail: %s\n", printable);

    evbuffer_add_printf(out,
                        "HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
                        "Content-Length: %zu\r\n%s\r\n%s",
                        status, strlen(text), keep_alive ? "" : "Connection: close\r\n", text);
}

static void refuse(struct connection *connection, const char *status, const char *message)
{
    if (connection->down_begun) { /* too late for words: the tool sees a response cut short */
        connection_free(connection);
        return;
    }
    http_write_refusal(connection->down.out, status, message, false);
    connection_finish(connection);
}

static void on_answered(struct flow *down)
{
    struct connection *connection = down->connection;

    if (!connection->keep_alive) {
        connection_finish(connection);
        return;
    }
    connection_hang_up(connection);
    connection->up.size = 0;
    http_start(connection);
}

static void on_response_failed(struct flow *down, int code)
{
    refuse(down->connection, BAD_GATEWAY,
           code == EMSGSIZE ? "a line of the host's response is too long"
                            : "the host closed the connection without a response");
}

static void on_response_line(struct flow *down);

static void read_response(struct flow *down)
{
    down->connection->down_begun = false;
    head_reset(&down->connection->response);
    down->size = 0;
    flow_read_line(down, on_response_line);
}

static void pass_response(struct connection *connection)
{
    const struct head *response = &connection->response;
    struct flow *down = &connection->down;
    bool empty = response->status == 204 || response->status == 304 ||
                 str_equal(connection->request.start, "HEAD");

    connection->down_begun = true;
    if (response->status < 200) {
        head_write_response(response, true, down->out);
        flow_copy(down, 0, read_response);
        return;
    }
    /* After an early answer, the rest of the request's body must not be taken for a request. */
    connection->keep_alive &= connection->up_ended && (empty || response->framing);
    head_write_response(response, connection->keep_alive, down->out);
    if (empty)
        flow_copy(down, 0, on_answered);
    else if (response->framing)
        body_copy(down, response, on_answered);
    else
        flow_copy(down, FLOW_ALL, on_answered);
}

static void on_response_line(struct flow *down)
{
    struct connection *connection = down->connection;
    struct error err;
    int r = head_add_response_line(&connection->response, down->in, down->size, &err);

    down->size = 0;
    if (r < 0) {
        AUTO_FREE char *message = must_printf("bad response from the host: %s", err.message);
        refuse(connection, BAD_GATEWAY, message);
    } else if (r == 0) {
        flow_read_line(down, on_response_line);
    } else {
        pass_response(connection);
    }
}

static void on_request_sent(struct flow *up)
{
    up->connection->up_ended = true;
}

static void on_request_body_failed(struct flow *up, int code)
{
    if (code == EBADMSG || code == EMSGSIZE || code == ENODATA)
        refuse(up->connection, BAD_REQUEST, "the request's body is malformed or cut short");
    else /* a host that takes no more may still have answered */
        shutdown(up->to, SHUT_WR);
}

static void refuse_target(struct connection *connection)
{
    const struct head *request = &connection->request;
    const struct error *err = &connection->dial.error;
    const char *status = err->code == ETIMEDOUT ? "504 Gateway Timeout" : BAD_GATEWAY;

    /* Many tools show the status line alone. */
    if (err->code == EPERM)
        status = "403 Host not allowed by tooljail";
    connection->keep_alive &= request->path && !str_equal(request->start, "HEAD") &&
                              request->framing != FRAMING_CHUNKED && request->length == 0;
    http_write_refusal(connection->down.out, status, err->message, connection->keep_alive);
    connection->down.failed = connection_abort;
    flow_copy(&connection->down, 0, on_answered);
}

static void on_dialed(struct connection *connection)
{
    if (connection->host_fd < 0) {
        refuse_target(connection);
    } else if (!connection->request.path) {
        evbuffer_add_printf(connection->down.out, "HTTP/1.1 200 Connection established\r\n\r\n");
        connection_tunnel(connection);
    } else {
        connection->up.failed = on_request_body_failed;
        connection->down.failed = on_response_failed;
        head_write_request(&connection->request, connection->up.out);
        body_copy(&connection->up, &connection->request, on_request_sent);
        read_response(&connection->down);
    }
}

static void on_request_line(struct flow *up)
{
    struct connection *connection = up->connection;
    struct error err;
    int r = head_add_request_line(&connection->request, up->in, up->size, &err);

    up->size = 0;
    if (r < 0) {
        refuse(connection, r == -EMSGSIZE ? TOO_LARGE : BAD_REQUEST, err.message);
    } else if (r == 0) {
        flow_read_line(up, on_request_line);
    } else {
        connection->keep_alive = !head_wants_close(&connection->request);
        connection_dial(connection, &connection->request.target, on_dialed);
    }
}

static void on_request_failed(struct flow *up, int code)
{
    if (code == EMSGSIZE)
        refuse(up->connection, TOO_LARGE, "a line of the request is over 16 KiB");
    else
        connection_free(up->connection);
}

static void on_request_late(struct connection *connection)
{
    if (connection->request.start || connection->up.size > 0)
        refuse(connection, "408 Request Timeout", "the request's head did not arrive in time");
    else
        connection_finish(connection);
}

void http_start(struct connection *connection)
{
    head_reset(&connection->request);
    connection->up_ended = connection->down_begun = false;
    connection->up.failed = on_request_failed;
    connection_expect(connection, ASK_SECONDS, on_request_late);
    flow_read_line(&connection->up, on_request_line);
}
