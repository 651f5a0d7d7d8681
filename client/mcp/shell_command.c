/* tooljail mcp-shell, up to the point where the first MCP byte is read. */
#include "client/base/image.h"
#include "client/mcp/commands.h"
#include "client/mcp/setup.h"
#include "client/mcp/shell.h"

#include <errno.h>
#include <unistd.h>

#define OUTPUT_BYTES ((int64_t)(64 * KIB))
#define IDLE_TIMEOUT "24h" /* the session ends with the server, so this is only a backstop */

static const char help[] =
    "Usage: tooljail mcp-shell [OPTIONS]\n\n"
    "A stdio MCP server whose tool `run` runs a shell command in a new jail.\n"
    "--receipt gets one line for each command.\n\n"
    "  --session                 one lasting jail, with tools for its files and background jobs;\n"
    "                            --timeout is then each command's default\n"
    "  --idle-timeout " IDLE_TIMEOUT
    "        with --session: start afresh after this long without a call\n"
    "  --output 64K              how much of each stream or file a result holds\n\n"
    "Example:\n"
    "  tooljail mcp-shell --session --workspace ~/project --timeout 2m\n";

const struct shell_tool *const shell_fresh_tools[] = { &shell_run_fresh, NULL };
const struct shell_tool *const shell_session_tools[] = {
    &shell_run_in_session, &shell_job_output, &shell_stop_job,   &shell_read_file,
    &shell_write_file,     &shell_edit_file,  &shell_list_files, NULL,
};

static void close_session(struct mcp_setup *setup)
{
    shell_orders_close(setup->broker.owner);
}

static int open_session(struct mcp_setup *setup, struct shell_orders *orders, int64_t idle_usec,
                        struct error *err)
{
    *orders = (struct shell_orders){
        .broker = &setup->broker,
        .socket = setup->options.socket,
        .timeout_usec = mcp_limit_in(json_array_get(setup->broker.plans, 0), LIMIT_TIMEOUT),
        .idle_usec = idle_usec == LIMIT_CEILING ? limit_infos[LIMIT_TIMEOUT].most : idle_usec,
        .stats = setup->options.stats,
        .keeper = -1,
    };
    setup->broker.compose = shell_orders_compose;
    setup->broker.owner = orders;
    setup->finish = close_session;
    return shell_orders_open(orders, err);
}

static const char *choose_shell(const json_t *request)
{
    bool has_bash = json_object_get(request, "rootfs") ? image_has_program(request, "/bin/bash")
                                                       : access("/bin/bash", X_OK) == 0;

    return has_bash ? "/bin/bash" : "/bin/sh";
}

static int prepare(struct mcp_setup *setup, struct mcp_shell *shell, const char *output,
                   struct error *err)
{
    json_auto_t *plan = NULL;
    int64_t bytes;

    if (setup->options.operands[0])
        return error_set(err, EINVAL, "mcp-shell takes no command: the MCP client sends them");
    if (output && limit_parse(LIMIT_OUTPUT, output, &bytes, err) < 0)
        return error_set(err, EINVAL, "--output: %s", err->message);
    setup->needs_session = shell->in_session;
    if (mcp_setup_connect(setup, err) < 0)
        return -err->code;

    json_t *request = setup->options.request;
    if (output)
        mcp_set_limit(request, LIMIT_OUTPUT, bytes);
    if (link_explain(setup->link, request, &plan, err) < 0 ||
        mcp_check_secrets(request, plan, err) < 0)
        return -err->code;
    bytes = mcp_limit_in(plan, LIMIT_OUTPUT);
    if (!output) /* a model reads it */
        bytes = MIN(bytes, OUTPUT_BYTES);
    mcp_set_limit(request, LIMIT_OUTPUT, bytes);
    if (!shell->in_session)
        json_object_set_new(request, "argv", json_pack("[sss]", choose_shell(request), "-c", "--"));
    setup->broker.requests = must(json_pack("[O]", request));
    json_array_append(setup->broker.plans, plan);
    shell->output_bytes = (size_t)bytes;
    shell->tools = shell->in_session ? shell_session_tools : shell_fresh_tools;
    shell_describe(shell, request, plan);
    return mcp_setup_protect(setup, NULL, err);
}

static int parse_idle(const char *text, bool in_session, int64_t *ret_usec, struct error *err)
{
    if (text && !in_session)
        return error_set(err, EINVAL, "--idle-timeout needs --session");
    if (limit_parse(LIMIT_TIMEOUT, text ? text : IDLE_TIMEOUT, ret_usec, err) < 0)
        return error_set(err, EINVAL, "--idle-timeout: %s", err->message);
    return 0;
}

int command_mcp_shell(int argc, char **argv)
{
    struct mcp_setup setup = { .broker = { .shell = true, .receipt_fd = -1 } };
    struct mcp_shell shell = { .session.owner = &shell };
    struct shell_orders orders;
    const char *output = NULL, *idle = NULL;
    const struct flag flags[] = { { "output", .value = &output },
                                  { "session", .set = &shell.in_session },
                                  { "idle-timeout", .value = &idle },
                                  { 0 } };
    int64_t idle_usec = 0;
    struct error err;
    int r = options_parse(argc, argv, flags, help, &setup.options, &err);

    if (r == 0)
        r = parse_idle(idle, shell.in_session, &idle_usec, &err);
    if (r == 0)
        r = prepare(&setup, &shell, output, &err);
    if (r == 0 && shell.in_session)
        r = open_session(&setup, &orders, idle_usec, &err);
    int status = mcp_setup_run(&setup, r, &err, &shell.session, mcp_shell_run);
    json_decref(setup.broker.requests);
    json_decref(shell.listed);
    return status;
}
