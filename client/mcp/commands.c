/* The commands `mcp` and `mcp-shell`, up to the point where the first MCP byte is read: they fix
 * every request that the session can make, and hand over to the broker (broker.h). */
#include "client/mcp/commands.h"

#include "client/base/complain.h"
#include "client/base/options.h"
#include "client/base/outside.h"
#include "client/base/receipt_file.h"
#include "client/base/secrets.h"
#include "client/base/writable.h"
#include "client/mcp/gateway.h"
#include "client/mcp/shell.h"
#include "lib/policy/file.h"
#include "lib/policy/limits.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPARES_DEFAULT 2
#define START_TIMEOUT_LEAST (5 * USEC_PER_SEC)
#define START_TIMEOUT_MOST (30 * USEC_PER_SEC)
#define SHELL_OUTPUT_BYTES ((int64_t)(64 * KIB))

static const char mcp_help[] =
    "Usage: tooljail mcp [OPTIONS] -- SERVER [ARG...]\n\n"
    "Runs a stdio MCP server in a jail, and relays between it and the client on stdin and stdout.\n"
    "--timeout is the deadline of each request. --receipt gets one line for each jail.\n\n"
    "  --per-call                run every tool call in a new jail\n"
    "  --spares N                started servers that wait for such calls (default: 2)\n"
    "  --tools FILE              the rights of each tool, and which tools to hide\n"
    "  --start-timeout 30s       how long a server may take to answer the handshake\n\n"
    "Example:\n"
    "  tooljail mcp --workspace ~/project --per-call -- mcp-server-filesystem ~/project\n";

static const char shell_help[] =
    "Usage: tooljail mcp-shell [OPTIONS]\n\n"
    "A stdio MCP server with one tool, `run`, which runs a shell command in a new jail.\n"
    "--receipt gets one line for each command.\n\n"
    "  --output 64K              how much of each stream a result holds\n\n"
    "Example:\n"
    "  tooljail mcp-shell --workspace ~/project --timeout 2m\n";

struct setup {
    struct options options;
    struct mcp_broker broker;
    struct link *link;
};

static int64_t limit_in(const json_t *holder, enum limit limit)
{
    return json_integer_value(
        json_object_get(json_object_get(holder, "limits"), limit_infos[limit].wire_name));
}

static void set_limit(json_t *request, enum limit limit, int64_t value)
{
    json_object_set_new(options_member(request, "limits", json_object),
                        limit_infos[limit].wire_name, json_integer(value));
}

static int setup_connect(struct setup *setup, struct error *err)
{
    if (json_object_get(setup->options.request, "id"))
        return error_set(err, EINVAL, "--id names one call, and this makes many; use --label");
    if (endpoint_open(setup->options.socket, true, &setup->broker.endpoint, err) < 0 ||
        link_connect(setup->broker.endpoint, &setup->link, err) < 0)
        return -err->code;
    options_settle(&setup->options, setup->link);
    setup->broker.plans = must(json_array());
    if (setup->options.toolchains.bare) {
        json_decref(setup->options.request);
        setup->options.request = json_incref(setup->options.toolchains.bare);
        setup->broker.surveyed = setup->options.operands;
    }
    return 0;
}

static bool is_stdout(int fd)
{
    struct stat given, output;

    return fstat(fd, &given) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
           same_file(&given, &output);
}

static int open_receipts(struct setup *setup, struct error *err)
{
    const char *path = setup->options.receipt;
    struct receipt_file file;

    if (!path)
        return 0;
    if (receipt_file_open(&file, path, setup->link, setup->broker.requests, err) < 0)
        return -err->code;
    setup->broker.receipt_fd = receipt_file_take(&file, err);
    if (is_stdout(setup->broker.receipt_fd))
        return error_set(err, EINVAL, "--receipt %s is stdout, which carries MCP", path);
    return MIN(setup->broker.receipt_fd, 0);
}

/* `r` is the result of the preparations, and `err` its message. Returns the exit status. */
static int setup_run(struct setup *setup, int r, struct error *err, struct mcp_session *session,
                     int (*parser)(int control_fd, void *data))
{
    if (r == 0)
        r = open_receipts(setup, err);
    link_free(setup->link);
    session->receipt_fd = setup->broker.receipt_fd;
    session->stats = setup->options.stats;

    int status = r < 0 ? complain("%s", err->message) : 0;
    if (r == 0)
        status = mcp_broker_run(&setup->broker, parser, session->owner);
    fd_close(&setup->broker.receipt_fd);
    endpoint_close(setup->broker.endpoint);
    json_decref(setup->broker.plans);
    options_done(&setup->options);
    return status;
}

/* A tool must not rewrite the rights that the next session will have. */
static int protect_rights(struct setup *setup, const char *tools, struct error *err)
{
    json_t *requests = setup->broker.requests;
    const json_t *shared = json_object_get(setup->options.request, "policyFiles");
    int r = writable_protect_policy(setup->link, requests, setup->options.request, err);

    for (size_t i = 0; r == 0 && i < json_array_size(requests); i++) {
        const json_t *request = json_array_get(requests, i);
        if (!json_equal(json_object_get(request, "policyFiles"), shared))
            r = writable_protect_policy(setup->link, requests, request, err);
    }
    return r == 0 && tools ? writable_protect(setup->link, requests, tools, err) : r;
}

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

/* Explain needs no values, so the supervisor would only refuse each call, much later. */
static int check_secrets(const json_t *request, const json_t *plan, struct error *err)
{
    const json_t *secret = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(plan, "secrets"), i, secret) {
        const char *name = mcp_receipt_text(secret, "name");
        if (!secrets_find(request, name))
            return error_set(err, EINVAL,
                             "the policy names the secret %s, which has no value: add --secret %s, "
                             "or name it under \"secrets\" in a tools file",
                             name, name);
    }
    return 0;
}

static void tell_if_outside(const struct setup *setup)
{
    struct error told;
    json_auto_t *request = mcp_broker_request(&setup->broker, MCP_MAIN, &told);
    AUTO_FREE char *hint = outside_explain(setup->link, request, setup->options.operands[0]);

    if (hint)
        complain("%s", hint);
}

/* A jail's clock starts before its call, so the timeout moves from the request to the gateway. */
static int complete_requests(struct setup *setup, struct mcp_gateway *gateway, struct error *err)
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
            check_secrets(request, plan, err) < 0)
            return blame_tool(&gateway->tools, i, err);
        json_array_append(setup->broker.plans, plan);
        if (i == MCP_MAIN)
            tell_if_outside(setup);
        gateway->timeout_usec[i] = (uint64_t)limit_in(plan, LIMIT_TIMEOUT);
        set_limit(request, LIMIT_TIMEOUT, LIMIT_CEILING);
        json_object_set(request, "argv", argv);
        json_object_set_new(request, "pipes",
                            json_pack("{si si si}", "stdin", 0, "stdout", 1, "stderr", 2));
    }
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

static int prepare_gateway(struct setup *setup, struct mcp_gateway *gateway, const char *tools,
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
        take_secrets(&gateway->tools, shared, err) < 0 || setup_connect(setup, err) < 0 ||
        check_stage(gateway, err) < 0 || complete_requests(setup, gateway, err) < 0 ||
        protect_rights(setup, tools, err) < 0)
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
    struct setup setup = { .broker.receipt_fd = -1 };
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
    int status = setup_run(&setup, r, &err, &gateway.session, mcp_gateway_run);
    mcp_tools_done(&gateway.tools);
    return status;
}

static int prepare_shell(struct setup *setup, struct mcp_shell *shell, const char *output,
                         struct error *err)
{
    json_auto_t *plan = NULL;
    int64_t bytes;

    if (setup->options.operands[0])
        return error_set(err, EINVAL, "mcp-shell takes no command: the MCP client sends them");
    if (output && limit_parse(LIMIT_OUTPUT, output, &bytes, err) < 0)
        return error_set(err, EINVAL, "--output: %s", err->message);
    if (setup_connect(setup, err) < 0)
        return -err->code;

    json_t *request = setup->options.request;
    if (output)
        set_limit(request, LIMIT_OUTPUT, bytes);
    if (link_explain(setup->link, request, &plan, err) < 0 || check_secrets(request, plan, err) < 0)
        return -err->code;
    if (!output) /* a model reads it */
        set_limit(request, LIMIT_OUTPUT, MIN(limit_in(plan, LIMIT_OUTPUT), SHELL_OUTPUT_BYTES));
    json_object_set_new(
        request, "argv",
        json_pack("[sss]", access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh", "-c", "--"));
    setup->broker.requests = must(json_pack("[O]", request));
    json_array_append(setup->broker.plans, plan);
    shell->tool = mcp_shell_describe(request, plan);
    return protect_rights(setup, NULL, err);
}

int command_mcp_shell(int argc, char **argv)
{
    struct setup setup = { .broker = { .shell = true, .receipt_fd = -1 } };
    struct mcp_shell shell = { .session.owner = &shell };
    const char *output = NULL;
    const struct flag flags[] = { { "output", .value = &output }, { 0 } };
    struct error err;
    int r = options_parse(argc, argv, flags, shell_help, &setup.options, &err);

    if (r == 0)
        r = prepare_shell(&setup, &shell, output, &err);
    int status = setup_run(&setup, r, &err, &shell.session, mcp_shell_run);
    json_decref(setup.broker.requests);
    json_decref(shell.tool);
    return status;
}
