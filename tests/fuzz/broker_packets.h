/* What a subverted parser can send to the MCP broker, with a packet a line:
 *
 *   oREQUEST SIZE SERIAL TAG   an order; the requests -1, -2 and -3 cancel, claim and look
 *   f                          a full piece of a long text
 *   .BYTES                     these bytes
 *
 * The supervisor is only asked about this broker's calls, and to run only the fixed request. */
#pragma once

#include "client/mcp/broker.c" // NOLINT(bugprone-suspicious-include)
#include "tests/fuzz/fuzz.h"

#define PACKETS_MAX 16
#define SUPERVISORS_REPLY "{\"parameters\":{\"waitsFor\":{\"budget\":\"tenant\",\"running\":1}}}"

static int supervisors_end = -1;

static void check_last_question(void)
{
    struct pack asked = { 0 };

    read_available(supervisors_end, &asked);
    fd_close(&supervisors_end);

    AUTO_FREE char *text = asked.data;
    if (!text || text[asked.size - 1]) /* it did not fit into the socket */
        return;

    json_auto_t *question = must(json_loadb(text, asked.size - 1, JSON_ALLOW_NUL, NULL));
    const char *method, *id, *workspace = "", *program = "";
    json_t *parameters;

    require(json_unpack(question, "{ss so}", "method", &method, "parameters", &parameters) == 0);
    require(json_unpack(parameters, "{ss s?s s?[s]}", "id", &id, "workspace", &workspace, "argv",
                        &program) == 0);
    require(str_starts(id, "mcp-0000000000000007-"));
    method = strrchr(method, '.');
    if (str_equal(method, ".Run"))
        require(str_equal(workspace, "/w") && str_equal(program, "sh"));
    else
        require(str_equal(method, ".Cancel") || str_equal(method, ".UpdateCall"));
}

int STAND_IN(endpoint_connect)(struct endpoint *endpoint UNUSED, struct error *err UNUSED)
{
    int ends[2];

    check_last_question();
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    require(write_all(ends[1], SUPERVISORS_REPLY, sizeof(SUPERVISORS_REPLY)) == 0);
    supervisors_end = ends[1];
    return ends[0];
}

/* One for which the socket has no room is lost. */
static void send_packet(int fd, struct unpack line)
{
    static char piece[PIECE_BYTES];
    uint8_t kind = next_byte(&line);
    struct order order = { 0 };

    if (kind == 'o') {
        AUTO_FREE char *text = text_of(line);
        char *rest = text;
        order.request = strtoull(rest, &rest, 10);
        order.size = strtoull(rest, &rest, 10);
        order.serial = strtoull(rest, &rest, 10);

        size_t taken = (size_t)(rest - text) + (*rest == ' ');
        memcpy(&order.tag, line.at + taken, MIN(line.left - taken, sizeof(order.tag)));
        send(fd, &order, sizeof(order), 0);
    } else if (kind == 'f') {
        send(fd, memset(piece, 'x', sizeof(piece)), sizeof(piece), 0);
    } else {
        send(fd, line.at, line.left, 0);
    }
}

static void try_packets(struct unpack packets, bool is_shell)
{
    json_auto_t *requests = must(json_pack("[{ss s[s]}]", "workspace", "/w", "argv", "sh"));
    json_auto_t *before = json_deep_copy(requests);
    size_t fds_before = count_fds();
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    for (int count = 0; packets.left > 0 && count < PACKETS_MAX; count++)
        send_packet(ends[1], next_line(&packets));
    serve_orders(&(struct mcp_broker){ .requests = requests, .shell = is_shell }, ends[0], 7);
    check_last_question();
    close_all(ends, 2);
    require(json_equal(requests, before) && count_fds() == fds_before);
}
