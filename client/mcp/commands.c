/* tooljail mcp, up to the point where the first MCP byte is read. */
#include "client/mcp/commands.h"

#include "client/base/secrets.h"
#include "client/mcp/gateway.h"
#include "client/mcp/setup.h"
#include "lib/policy/file.h"

#include <errno.h>
#include <stdlib.h>

#define SPARES_DEFAULT 2
#define START_TIMEOUT_LEAST (5 * USEC_PER_SEC)
#define START_TIMEOUT_MOST (30 * USEC_PER_SEC)

static const char mcp_help[] =
    "Usage: tooljail mcp [OPTIONS] -- SERVER [ARG...]\n\n"
    "Runs a stdio MCP server in a jail, and relays between it and the client on stdin and stdout.\n"
    "--timeout is the deadline of each request. --receipt gets one line for each jail.\n\n"
    "  --per-call                run every tool call in a new jail\n"
    "  --spares N                started servers that wait for such calls (default: 2)\n"
    "  --tools FILE              the rights of each tool, and which tools to hide\n"
    "  --start-timeout 30s       how long a server may take to answer the handshake\n\n"
    "Example:\n"
    "  tooljail mcp --workspace ~/project --per-call -- mcp-server-filesystem ~/project\n\n"
    "`tooljail mcp wrap FILE` writes such commands for the servers in a client's settings.\n";

static int load_tools(struct mcp_tools *tools, const char *path, json_t *request, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;

    mcp_tools_init(tools, request);
    if (!path)
        return 0;
    if (file_load(path, MCP_TOOLS_FILE_MAX, false, &text, &size, err) < 0)
        return -err->code;
    return mcp_tools_parse(tools, path, text, size, err);
}

/* Names a tool with these rights in the supervisor's refusal of them. */
static int blame_tool(const struct mcp_tools *tools, size_t rights, struct error *err)
{
    const char *name;
    json_t *index;

    json_object_foreach (tools->named, name, index)
        if (rights != MCP_MAIN && json_integer_value(index) == (json_int_t)rights)
            return error_set(err, err->code, "the rights of %s: %s", name, err->message);
    return -err->code;
}

/* --env has read its variables by now, for every jail. */
static int take_secrets(const struct mcp_tools *tools, const json_t *shared, struct error *err)
{
    const json_t *request = NULL, *value = NULL;
    const char *name = NULL;
    size_t i = 0;

    json_array_foreach (tools->requests, i, request)
        if (secrets_take(request, err) < 0)
            return blame_tool(tools, i, err);
    json_object_foreach (json_object_get(shared, "env"), name, value)
        if (secrets_is_value(name, json_string_value(value)))
            return error_set(err, EINVAL,
                             "--env %s would give every jail the value of the tools file's secret; "
                             "leave it out, or set a dummy with --env %s=none",
                             name, name);
    return 0;
}

/* A jail's clock starts before its call, so the timeout moves from the request to the gateway. */
static int complete_requests(struct mcp_setup *setup, struct mcp_gateway *gateway,
                             struct error *err)
{
    json_auto_t *argv = must(json_array());
    json_t *request;
    size_t i;

    for (char **word = setup->options.operands; *word; word++)
        if (json_array_append_new(argv, json_string(*word)) < 0)
            return error_set(err, EINVAL, "\"%s\" is not UTF-8", *word);
    setup->broker.requests = gateway->tools.requests;
    json_array_foreach (gateway->tools.requests, i, request) {
        json_auto_t *plan = NULL;
        if (link_explain(setup->link, request, &plan, err) < 0 ||
            mcp_check_secrets(request, plan, err) < 0)
            return blame_tool(&gateway->tools, i, err);
        json_array_append(setup->broker.plans, plan);
        mcp_advice_fail_fast(request, plan);
        gateway->timeout_usec[i] = (uint64_t)mcp_limit_in(plan, LIMIT_TIMEOUT);
        mcp_set_limit(request, LIMIT_TIMEOUT, LIMIT_CEILING);
        json_object_set(request, "argv", argv);
        json_object_set_new(request, "pipes",
                            json_pack("{si si si}", "stdin", 0, "stdout", 1, "stderr", 2));
    }
    mcp_advice_prepare(&gateway->advice, setup);
    return 0;
}

/* The main server would keep the stage, and every other jail would wait for it. */
static int check_stage(const struct mcp_gateway *gateway, struct error *err)
{
    const json_t *requests = gateway->tools.requests;

    if (!json_object_get(json_array_get(requests, MCP_MAIN), "stage") ||
        (!gateway->per_call && json_array_size(requests) == 1))
        return 0;
    return error_set(err, EINVAL,
                     "--stage serves one jail at a time, and %s several at once; use one jail, or "
                     "--discard to throw away what each of them changes",
                     gateway->per_call ? "--per-call runs"
                                       : "the tools file's sets of rights need");
}

static int prepare_gateway(struct mcp_setup *setup, struct mcp_gateway *gateway, const char *tools,
                           const char *spares, const char *start_timeout, struct error *err)
{
    int64_t count = SPARES_DEFAULT, usec = 0;

    if (!setup->options.operands[0])
        return error_set(err, EINVAL,
                         "no server to run: tooljail mcp [OPTIONS] -- SERVER [ARG...]");
    if (spares && !gateway->per_call)
        return error_set(err, EINVAL, "--spares needs --per-call");
    if (spares &&
        (unit_parse(UNIT_COUNT, spares, &count, err) < 0 || count < 0 || count > MCP_CALLS_MAX))
        return error_set(err, EINVAL, "--spares takes a number from 0 to %d", MCP_CALLS_MAX);
    if (start_timeout && limit_parse(LIMIT_TIMEOUT, start_timeout, &usec, err) < 0)
        return error_set(err, EINVAL, "--start-timeout: %s", err->message);

    /* The secrets leave the environment before an embedded supervisor could inherit it. */
    json_t *bare = setup->options.toolchains.bare, *shared = bare ? bare : setup->options.request;
    if (load_tools(&gateway->tools, tools, shared, err) < 0 ||
        take_secrets(&gateway->tools, shared, err) < 0 || mcp_setup_connect(setup, err) < 0 ||
        check_stage(gateway, err) < 0 || complete_requests(setup, gateway, err) < 0 ||
        mcp_setup_protect(setup, tools, err) < 0)
        return -err->code;

    uint64_t usual = gateway->timeout_usec[MCP_MAIN];
    if (usec != LIMIT_CEILING)
        usual = MIN(MAX(usual, START_TIMEOUT_LEAST), START_TIMEOUT_MOST);
    gateway->start_timeout_usec = usec > 0 ? (uint64_t)usec : usual;
    gateway->spares = (size_t)count;
    return 0;
}

int command_mcp(int argc, char **argv)
{
    struct mcp_setup setup = { .broker.receipt_fd = -1 };
    struct mcp_gateway gateway = { .session.owner = &gateway };
    const char *tools = NULL, *spares = NULL, *start_timeout = NULL;
    const struct flag flags[] = {
        { "per-call", .set = &gateway.per_call },
        { "spares", .value = &spares },
        { "tools", .value = &tools },
        { "start-timeout", .value = &start_timeout },
        { 0 },
    };
    struct error err;
    int r = options_parse(argc, argv, flags, mcp_help, &setup.options, &err);

    if (r == 0)
        r = prepare_gateway(&setup, &gateway, tools, spares, start_timeout, &err);
    int status = mcp_setup_run(&setup, r, &err, &gateway.session, mcp_gateway_run);
    mcp_advice_done(&gateway.advice);
    mcp_tools_done(&gateway.tools);
    return status;
}
