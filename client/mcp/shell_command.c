/* tooljail mcp-shell, up to the point where the first MCP byte is read. */
#include "client/mcp/commands.h"
#include "client/mcp/setup.h"
#include "client/mcp/shell.h"

#include <errno.h>
#include <unistd.h>

#define SHELL_OUTPUT_BYTES ((int64_t)(64 * KIB))

static const char shell_help[] =
    "Usage: tooljail mcp-shell [OPTIONS]\n\n"
    "A stdio MCP server with one tool, `run`, which runs a shell command in a new jail.\n"
    "--receipt gets one line for each command.\n\n"
    "  --output 64K              how much of each stream a result holds\n\n"
    "Example:\n"
    "  tooljail mcp-shell --workspace ~/project --timeout 2m\n";

static int prepare_shell(struct mcp_setup *setup, struct mcp_shell *shell, const char *output,
                         struct error *err)
{
    json_auto_t *plan = NULL;
    int64_t bytes;

    if (setup->options.operands[0])
        return error_set(err, EINVAL, "mcp-shell takes no command: the MCP client sends them");
    if (output && limit_parse(LIMIT_OUTPUT, output, &bytes, err) < 0)
        return error_set(err, EINVAL, "--output: %s", err->message);
    if (mcp_setup_connect(setup, err) < 0)
        return -err->code;

    json_t *request = setup->options.request;
    if (output)
        mcp_set_limit(request, LIMIT_OUTPUT, bytes);
    if (link_explain(setup->link, request, &plan, err) < 0 ||
        mcp_check_secrets(request, plan, err) < 0)
        return -err->code;
    if (!output) /* a model reads it */
        mcp_set_limit(request, LIMIT_OUTPUT,
                      MIN(mcp_limit_in(plan, LIMIT_OUTPUT), SHELL_OUTPUT_BYTES));
    json_object_set_new(
        request, "argv",
        json_pack("[sss]", access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh", "-c", "--"));
    setup->broker.requests = must(json_pack("[O]", request));
    json_array_append(setup->broker.plans, plan);
    shell->tool = mcp_shell_describe(request, plan);
    return mcp_setup_protect(setup, NULL, err);
}

int command_mcp_shell(int argc, char **argv)
{
    struct mcp_setup setup = { .broker = { .shell = true, .receipt_fd = -1 } };
    struct mcp_shell shell = { .session.owner = &shell };
    const char *output = NULL;
    const struct flag flags[] = { { "output", .value = &output }, { 0 } };
    struct error err;
    int r = options_parse(argc, argv, flags, shell_help, &setup.options, &err);

    if (r == 0)
        r = prepare_shell(&setup, &shell, output, &err);
    int status = mcp_setup_run(&setup, r, &err, &shell.session, mcp_shell_run);
    json_decref(setup.broker.requests);
    json_decref(shell.tool);
    return status;
}
