/* A conversation with `tooljail mcp-shell`, as a script (mcp_peers.h). Its first line has an "s"
 * for --session. Only orders that the broker can take are given, and every call ends.
 *
 * The first line is also an order, as a subverted parser could give it: a kind, a text and a tag.
 * No order names another session, or a job that is not this one's.
 *
 * After a first line that starts with "b", the rest is for the broker (broker_packets.h): that of a
 * shell if the line has an "s", and else that of `tooljail mcp`. */
#include "client/mcp/shell.h"
#include "tests/fuzz/broker_packets.h"
#include "tests/fuzz/mcp_peers.h"
#include "tests/fuzz/timers.h"

static struct mcp_shell shell;

static void compose(size_t request, struct span text)
{
    struct shell_orders orders = { .session = "s" };
    AUTO_FREE char *ended = must_calloc(text.size + 1, 1); /* as the broker has it */
    struct mcp_question question = { 0 };
    struct error err;

    strv_add(&orders.jobs, "j");
    text.data = text.size > 0 ? memcpy(ended, text.data, text.size) : ended;
    if (shell_orders_compose(&orders, "new", request, text, &question, &err) == 0) {
        const char *session = json_string_value(json_object_get(question.parameters, "session"));
        const char *job = json_string_value(json_object_get(question.parameters, "id"));
        require(session ? str_equal(session, "s") : str_equal(job, "j"));
    }
    json_decref(question.parameters);
    strv_done(&orders.jobs);
}

static void try_order(struct unpack order)
{
    size_t request = next_byte(&order) % '0';
    struct mcp_tag tag = { 0 };

    if (request != SHELL_RENEW) /* it has no text, and asks the supervisor */
        compose(request, (struct span){ order.at, order.left });
    memcpy(&tag, order.at, MIN(order.left, sizeof(tag)));
    mcp_stop_reason(tag.stop);
    json_decref(must(mcp_labels(NULL, &tag)));
}

static void check_order(size_t request, struct span text)
{
    require(text.size <= MCP_ORDER_MAX);
    if (shell.in_session)
        require(request < SHELL_RENEW && memchr(text.data, '\0', text.size));
    else
        require(request == SHELL_RUN && !memchr(text.data, '\0', text.size));
}

static void check_to_server(struct peer *jail UNUSED, struct span line UNUSED)
{
    abort(); /* a shell's jails have no pipes */
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct unpack script = { .at = (const char *)data, .left = size };
    struct unpack modes = next_line(&script);
    json_auto_t *listed = must(json_array());

    if (modes.left > 0 && modes.at[0] == 'b') {
        try_packets(script, memchr(modes.at, 's', modes.left));
        return 0;
    }
    try_order(modes);
    if (!is_worth_acting(script))
        return 0;
    shell = (struct mcp_shell){ .session.owner = &shell,
                                .listed = listed,
                                .in_session = memchr(modes.at, 's', modes.left),
                                .output_bytes = 16 };
    shell.tools = shell.in_session ? shell_session_tools : shell_fresh_tools;
    stage = (struct stage){ &shell.session, script, .counts_answers = true };
    perform(mcp_shell_run);
    require(shell.call_count == 0 && shell.call_bytes == 0);
    json_decref(shell.jobs);
    return 0;
}
