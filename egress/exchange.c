#include "egress/exchange.h"

#include "egress/body.h"
#include "egress/http.h"
#include "egress/swap.h"
#include "egress/websocket.h"

#include <errno.h>
#include <string.h>

static const struct upstream *upstream_of(const struct connection *connection)
{
    return connection->dial.is_to_upstream && connection->purpose == FOR_HTTP
               ? &connection->server->rules.upstream
               : NULL;
}

static void on_answered(struct flow *down)
{
    struct connection *connection = down->connection;

    if (connection->host_then != THEN_KEEP)
        connection_hang_up(connection);
    http_next(connection);
}

/* A tool that sees a kept connection close asks again, as it would without the proxy. */
static void on_response_failed(struct flow *down, int code)
{
    struct connection *connection = down->connection;

    if (connection->is_host_reused && !connection->response.start && !connection->down_begun)
        connection_finish(connection);
    else
        http_refuse(connection, HTTP_BAD_GATEWAY,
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

/* An upstream proxy's own pages may repeat the request that it got, with the credentials for it. */
static bool needs_scrub(struct connection *connection)
{
    const struct upstream *upstream = upstream_of(connection);
    bool may_be_upstreams =
        upstream && upstream->credentials &&
        (connection->response.status >= 400 || !strcasecmp(connection->request.start, "TRACE"));

    if (may_be_upstreams)
        needles_add_spellings(&connection->scrub.own, upstream->credentials, "hidden");
    return may_be_upstreams || connection->has_secret;
}

static void write_head(struct connection *connection, const struct head *head, enum head_end then)
{
    struct flow *down = &connection->down;

    if (!down->scrub) {
        head_write_response(head, then, down->out);
        return;
    }
    struct evbuffer *text = must(evbuffer_new());
    head_write_response(head, then, text);
    scrub_pass(down->scrub, evbuffer_pullup(text, -1), evbuffer_get_length(text), down->out);
    scrub_flush(down->scrub, down->out);
    evbuffer_free(text);
}

static void pass_final_response(struct connection *connection)
{
    const struct head *response = &connection->response;
    struct flow *down = &connection->down;
    struct head sent = *response;
    bool empty = response->status == 204 || response->status == 304 ||
                 str_equal(connection->request.start, "HEAD");

    if (down->scrub && !empty) /* which may change the length */
        sent.framing = connection->request.old ? FRAMING_NONE : FRAMING_CHUNKED;
    /* After an early answer, the rest of the request's body must not be taken for a request. */
    connection->keep_alive &= connection->up_ended && (empty || sent.framing);
    if (head_wants_close(response) || !(empty || response->framing))
        connection->host_then = THEN_CLOSE;
    write_head(connection, &sent, connection->keep_alive ? THEN_KEEP : THEN_CLOSE);
    if (empty)
        flow_copy(down, 0, on_answered);
    else
        body_copy(down, response, sent.framing, on_answered);
}

static void pass_response(struct connection *connection)
{
    const struct head *response = &connection->response;

    if (response->status == 407 && upstream_of(connection)) {
        http_refuse(connection, HTTP_BAD_GATEWAY,
                    "the upstream proxy answered 407: it wants other credentials of the operator");
        return;
    }
    connection->down_begun = true;
    connection->down.scrub = needs_scrub(connection) ? &connection->scrub : NULL;
    if (response->status >= 200) {
        pass_final_response(connection);
    } else if (response->status == 101 && connection->host_then == THEN_WEBSOCKET &&
               head_is_for_websocket(response)) {
        write_head(connection, response, THEN_WEBSOCKET);
        websocket_start(connection);
    } else {
        write_head(connection, response, THEN_KEEP);
        flow_copy(&connection->down, 0, read_response);
    }
}

static void on_response_line(struct flow *down)
{
    struct connection *connection = down->connection;
    struct error err;
    int r = head_add_response_line(&connection->response, down->in, down->size, &err);

    down->size = 0;
    if (r < 0) {
        AUTO_FREE char *message = must_printf("bad response from the host: %s", err.message);
        http_refuse(connection, HTTP_BAD_GATEWAY, message);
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
        http_refuse(up->connection, HTTP_BAD_REQUEST,
                    "the request's body is malformed or cut short");
    else /* a host that takes no more may still have answered */
        shutdown(up->to->fd, SHUT_WR);
}

/* A server that does not read a body would take it for further requests, which nobody has judged.
 * So a request with a body is the last on its connection. */
static enum head_end choose_host_end(const struct connection *connection)
{
    const struct head *request = &connection->request;

    if (!connection->is_opened || head_has_body(request) || request->old)
        return THEN_CLOSE;
    if (str_equal(request->start, "GET") && head_is_for_websocket(request))
        return THEN_WEBSOCKET;
    return connection->keep_alive ? THEN_KEEP : THEN_CLOSE;
}

void exchange_start(struct connection *connection)
{
    struct server *server = connection->server;
    struct head *request = &connection->request;
    const struct upstream *upstream = upstream_of(connection);

    connection->has_secret = grants_have_secret_for(&server->rules.grants, &request->target);
    request->wants_identity = connection->has_secret || (upstream && upstream->credentials);
    if (request->wants_identity) { /* the scrub cannot read what is compressed */
        head_set_field(request, "Accept-Encoding", NULL);
        head_set_field(request, "Sec-WebSocket-Extensions", NULL);
    }
    swap_into_request(server, request, &connection->scrub.own);
    connection->host_then = choose_host_end(connection);
    connection->up.failed = on_request_body_failed;
    connection->down.failed = on_response_failed;
    head_write_request(request, upstream, connection->host_then, connection->up.out);
    body_copy(&connection->up, request, request->framing, on_request_sent);
    read_response(&connection->down);
}
