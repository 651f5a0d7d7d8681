#include "egress/accept.h"

#include "egress/http.h"
#include "egress/socks.h"

#include <unistd.h>

static void on_first_byte(struct flow *up)
{
    struct connection *connection = up->connection;
    char first = up->in[0];

    if (first == SOCKS_VERSION) {
        socks_start(connection);
    } else if ((first > ' ' && first <= '~') || first == '\r' || first == '\n') {
        http_start(connection);
    } else { /* such as TLS or SOCKS4, where the end of a line may never come */
        http_write_refusal(connection->down.out, "400 Bad Request",
                           "this proxy speaks HTTP/1 and SOCKS5", false);
        connection_finish(connection);
    }
}

static void turn_away(struct server *server, int fd)
{
    struct evbuffer *out = must(evbuffer_new());
    AUTO_FREE char *message =
        must_printf("a call may have %d connections open at a time", CONNECTIONS_MAX);

    server->traffic->turned_away++;
    http_write_refusal(out, "503 Too many connections", message, false);
    evbuffer_write(out, fd);
    evbuffer_free(out);
    close(fd);
}

/* A tool that has given up looks the same as one that has only sent all of its request, so such a
 * connection goes when its place is needed: the oldest of those that the host has not answered. */
static void make_room(struct server *server)
{
    struct connection *connection, *chosen = NULL;

    LIST_FOREACH (connection, &server->newest_first, link)
        if (connection_tool_has_ended(connection) &&
            (!chosen || !connection->down.has_read || chosen->down.has_read))
            chosen = connection;
    if (chosen)
        connection_free(chosen);
}

void accept_connection(struct server *server, int fd)
{
    if (server->connections == CONNECTIONS_MAX)
        make_room(server);
    if (server->connections < CONNECTIONS_MAX)
        flow_read(&connection_new(server, fd)->up, 1, on_first_byte);
    else
        turn_away(server, fd);
}
