/* The privilege boundary of `tooljail mcp` and `mcp-shell`.
 *
 *   MCP client <-stdio-> parser <-orders-> broker --its methods--> supervisor
 *                           ^------- replies, a server's pipes --------'
 *
 * The broker is the process that was started. It keeps the caller's identity and reads no MCP
 * bytes. Its child, the parser, can only use the descriptors that it holds (mcp_confine). It can
 * order one of the Run requests that were fixed before it existed, and tag (labels.h) or cancel one
 * of those calls. It gets each connection with the sending side shut down, so it cannot make a
 * request of its own. */
#pragma once

#include "client/base/link.h"
#include "client/mcp/json.h"
#include "client/mcp/labels.h"

#define MCP_COMMAND_MAX (128 * KIB - 1) /* the kernel's limit on one argument */

#define MCP_ORDER_MAX (17 * MIB) /* a file and its path */

/* What is sent to the supervisor for an order. */
struct mcp_question {
    const char *method;
    json_t *parameters;
    bool more;
};

struct mcp_broker {
    struct endpoint *endpoint;
    json_t *requests;      /* Run's parameters, one for each set of rights */
    json_t *plans;         /* what Explain has said of each */
    char *const *surveyed; /* the command whose toolchains each call gets anew; or NULL */
    bool shell;            /* orders carry argv's last string, and output comes in the receipt */
    int receipt_fd;        /* for the parser; or -1 */

    /* Takes the place of the fixed requests for a shell in a session (shell_orders.h). `id` is the
     * order's call id. After a success, `err` has a notice as its message. */
    int (*compose)(void *owner, const char *id, size_t request, struct span text,
                   struct mcp_question *ret_question, struct error *err);
    void *owner;
};

/* A copy of one of the requests, with the toolchains as they are now; or NULL. `notice` gets what
 * there is to say of them. */
json_t *mcp_broker_request(const struct mcp_broker *broker, size_t index, struct error *notice);

/* Runs `parser` in the confined child, and returns its exit status. The parser sees end of file on
 * `control_fd` when the broker has been asked to stop. */
int mcp_broker_run(const struct mcp_broker *broker, int (*parser)(int control_fd, void *data),
                   void *data);

/* The parser's side. `serial` is its name for the call. A shell gets only the connection.
 * After a success, `err` has the toolchains' notice as its message, which may be empty. */
enum { MCP_FD_CONNECTION, MCP_FD_STDIN, MCP_FD_STDOUT, MCP_FD_STDERR, MCP_FD_COUNT };
int mcp_broker_start(int control_fd, uint64_t serial, size_t request, struct span command,
                     int ret_fds[MCP_FD_COUNT], struct error *err);
int mcp_broker_start_as(int control_fd, uint64_t serial, size_t request, struct span command,
                        const struct mcp_tag *tag, int ret_fds[MCP_FD_COUNT], struct error *err);
int mcp_broker_cancel(int control_fd, uint64_t serial, const struct mcp_tag *tag);

/* The budget that a call waits for in the supervisor's queue; zeroed if it does not wait. */
struct mcp_shortage {
    char budget[16];
    int64_t running;
};

/* With a `tag`, the call gets that and is no longer a spare. Fails if the call is ending. */
int mcp_broker_update(int control_fd, uint64_t serial, const struct mcp_tag *tag,
                      struct mcp_shortage *ret_shortage);

/* Leaves this process with stdio, the two descriptors (-1 for none) and no other way out. */
int mcp_confine(int keep_fd, int other_keep_fd, struct error *err);
