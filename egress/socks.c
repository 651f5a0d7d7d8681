#include "egress/socks.h"

#include "egress/opening.h"
#include "egress/reach.h"

#include <errno.h>
#include <string.h>

enum { METHOD_NONE = 0, METHOD_UNACCEPTABLE = 0xff };
enum { COMMAND_CONNECT = 1 };
enum { TYPE_IPV4 = 1, TYPE_NAME = 3, TYPE_IPV6 = 4 };
enum {
    REPLY_OK = 0,
    REPLY_FAILURE = 1,
    REPLY_NOT_ALLOWED = 2,
    REPLY_UNREACHABLE = 4,
    REPLY_REFUSED = 5,
    REPLY_BAD_COMMAND = 7,
    REPLY_BAD_TYPE = 8,
};

/* A greeting is version, count, methods. A request is version, command, 0, type, address, port. */
enum { AT_COUNT = 1, AT_METHODS = 2 };
enum { AT_COMMAND = 1, AT_TYPE = 3, AT_ADDRESS = 4, PORT_BYTES = 2 };

static uint8_t byte_at(const struct flow *up, size_t index)
{
    return (uint8_t)up->in[index];
}

static void write_reply(struct connection *connection, uint8_t code)
{
    const uint8_t bytes[10] = { SOCKS_VERSION, code, 0, TYPE_IPV4 }; /* bound to 0.0.0.0:0 */

    evbuffer_add(connection->down.out, bytes, sizeof(bytes));
}

static void reply(struct connection *connection, uint8_t code)
{
    write_reply(connection, code);
    if (code == REPLY_OK)
        connection_tunnel(connection);
    else
        connection_finish(connection);
}

static void on_dialed(struct connection *connection)
{
    int code = connection->dial.error.code;

    if (connection->host.fd >= 0)
        reply(connection, REPLY_OK);
    else if (code == EPERM)
        reply(connection, REPLY_NOT_ALLOWED);
    else
        reply(connection, code == ECONNREFUSED ? REPLY_REFUSED : REPLY_UNREACHABLE);
}

static bool parse_target(const struct flow *up, struct host *ret_target)
{
    uint16_t port = (uint16_t)(byte_at(up, up->size - 2) << 8 | byte_at(up, up->size - 1));
    const char *bytes = up->in + AT_ADDRESS;
    struct in6_addr address;
    struct error ignored;

    if (byte_at(up, AT_TYPE) == TYPE_IPV4) {
        address = host_address_from_ipv4(bytes);
    } else if (byte_at(up, AT_TYPE) == TYPE_IPV6) {
        memcpy(&address, bytes, sizeof(address));
    } else {
        AUTO_FREE char *name = must(strndup(bytes + 1, byte_at(up, AT_ADDRESS)));
        if (strlen(name) != byte_at(up, AT_ADDRESS))
            return false;
        if (!host_address_parse(name, &address)) {
            AUTO_FREE char *text = must_printf("%s:%u", name, port);
            return host_parse_target(text, ret_target, &ignored) == 0;
        }
    }
    *ret_target = host_from_address(&address, port);
    return port != 0;
}

static void on_request(struct flow *up)
{
    struct host target;

    if (byte_at(up, AT_COMMAND) != COMMAND_CONNECT)
        reply(up->connection, REPLY_BAD_COMMAND);
    else if (byte_at(up, 0) != SOCKS_VERSION || !parse_target(up, &target))
        reply(up->connection, REPLY_FAILURE);
    else if (opening_start(up->connection, &target))
        write_reply(up->connection, REPLY_OK);
    else
        reach_host(up->connection, &target, FOR_TUNNEL, on_dialed);
}

static void on_request_start(struct flow *up)
{
    uint8_t type = byte_at(up, AT_TYPE);

    if (type == TYPE_IPV4)
        flow_read(up, AT_ADDRESS + sizeof(struct in_addr) + PORT_BYTES, on_request);
    else if (type == TYPE_IPV6)
        flow_read(up, AT_ADDRESS + sizeof(struct in6_addr) + PORT_BYTES, on_request);
    else if (type == TYPE_NAME)
        flow_read(up, AT_ADDRESS + 1U + byte_at(up, AT_ADDRESS) + PORT_BYTES, on_request);
    else
        reply(up->connection, REPLY_BAD_TYPE);
}

static void read_request(struct flow *down)
{
    down->connection->up.size = 0;
    flow_read(&down->connection->up, AT_ADDRESS + 1, on_request_start);
}

static void on_methods(struct flow *up)
{
    struct connection *connection = up->connection;
    bool offered = memchr(up->in + AT_METHODS, METHOD_NONE, byte_at(up, AT_COUNT));
    const uint8_t bytes[] = { SOCKS_VERSION, offered ? METHOD_NONE : METHOD_UNACCEPTABLE };

    evbuffer_add(connection->down.out, bytes, sizeof(bytes));
    if (offered)
        flow_copy(&connection->down, 0, read_request);
    else
        connection_finish(connection);
}

static void on_method_count(struct flow *up)
{
    flow_read(up, AT_METHODS + (size_t)byte_at(up, AT_COUNT), on_methods);
}

void socks_start(struct connection *connection)
{
    flow_read(&connection->up, AT_METHODS, on_method_count);
}
