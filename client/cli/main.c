/* tooljail: the command line. It runs with the caller's own rights and asks a supervisor for all
 * else. With no supervisor to ask, it starts one (endpoint.c). */
#include "client/cli/commands.h"
#include "client/cli/streams.h"
#include "client/mcp/commands.h"
#include "client/wrap/commands.h"
#include "lib/text/spelling.h"

/* A server of either name goes after "--". */
static int command_mcp_or_verb(int argc, char **argv)
{
    if (argc > 1 && str_equal(argv[1], "wrap"))
        return command_mcp_wrap(argc - 1, argv + 1);
    if (argc > 1 && str_equal(argv[1], "unwrap"))
        return command_mcp_unwrap(argc - 1, argv + 1);
    return command_mcp(argc, argv);
}

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    { "run", command_run, "run a command in a jail" },
    { "session", command_session, "open, list, update, pause, resume or close lasting jails" },
    { "stage", command_stage, "see, commit or undo what staged calls have changed" },
    { "logs", command_logs, "print the output of a session's detached command" },
    { "forward", command_forward, "reach a port of a session from this host" },
    { "cp", command_cp, "copy files out of a session, or into it" },
    { "why", command_why, "say whether a call could use a path, host or request, and why" },
    { "toolchains", command_toolchains, "show what a call takes from your PATH and variables" },
    { "policy", command_policy, "list, show or check policies" },
    { "mcp", command_mcp_or_verb,
      "run an MCP server in a jail; `mcp wrap` jails all of a client's" },
    { "mcp-shell", command_mcp_shell, "serve a jailed shell tool over MCP" },
    { "ps", command_ps, "list running and queued calls" },
    { "kill", command_kill, "cancel or signal calls" },
    { "receipts", command_receipts, "print the receipts of past calls" },
    { "usage", command_usage, "add up what calls have cost" },
    { "metrics", command_metrics, "print the supervisor's metrics" },
    { "supervisor", command_supervisor, "start, find or stop your own, where there is no service" },
    { "doctor", command_doctor, "check what this host can enforce" },
};

static void print_help(FILE *stream)
{
    fputs("Usage: tooljail COMMAND [OPTIONS]\n\n"
          "Runs tool calls in jails that the kernel enforces, and says what they did and cost.\n\n",
          stream);
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        fprintf(stream, "  %-12s%s\n", commands[i].name, commands[i].summary);
    fputs("\n`tooljail COMMAND --help` lists a command's options; --version prints the version.\n\n"
          "Example:\n  tooljail run --memory 512M --timeout 30s -- git status\n",
          stream);
}

static int dispatch(int argc, char **argv)
{
    const char *names[ARRAY_LEN(commands)];

    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (str_equal(argv[0], commands[i].name))
            return commands[i].run(argc, argv);
        names[i] = commands[i].name;
    }
    if (argv[0][0] == '-')
        return complain("options follow the command, as in `tooljail run %s`", argv[0]);

    const char *nearest = spelling_nearest(argv[0], names, ARRAY_LEN(names));
    if (nearest)
        return complain("unknown command \"%s\"; did you mean \"%s\"?", argv[0], nearest);
    return complain("unknown command \"%s\"; to jail it, use `tooljail run -- %s`", argv[0],
                    argv[0]);
}

int main(int argc, char **argv)
{
    if (!streams_fill_closed())
        return EXIT_REFUSED;
    if (argc < 2) {
        print_help(stderr);
        return EXIT_REFUSED;
    }
    if (str_equal(argv[1], "--version")) {
        puts("tooljail " TOOLJAIL_VERSION);
        return 0;
    }
    if (str_equal(argv[1], "help") && argc > 2)
        return dispatch(2, (char *[]){ argv[2], "--help", NULL });
    if (str_equal(argv[1], "help") || str_equal(argv[1], "--help") || str_equal(argv[1], "-h")) {
        print_help(stdout);
        return 0;
    }
    return dispatch(argc - 1, argv + 1);
}
