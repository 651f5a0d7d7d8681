#include "daemon/monitor/arguments.h"

#include "lib/base/layout.h"
#include "proto/platform.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <unistd.h>

static const char help[] =
    "Usage: tooljaild [OPTIONS]\n"
    "Runs tool calls in jails, for whoever can open its socket. Stays in the foreground.\n\n"
    "  --socket PATH     listen here (" DEFAULT_SOCKET ")\n"
    "  --config FILE     ceilings and budgets (" DEFAULT_CONFIG ", if it exists)\n"
    "  --state-dir DIR   keep the receipt log here (" DEFAULT_STATE_DIR ", or with --socket a\n"
    "                    folder in it that is named after the socket)\n"
    "  --max-running N   run at most N calls at once\n"
    "  --idle-exit N     exit after N seconds without a connection, a call or a session\n"
    "  --check           check the configuration and the policies, then exit\n"
    "  --service         as the systemd unit: log to the journal, refuse weaker fallbacks\n"
    "  --container       in a container: refuse them too, share no uid with other supervisors,\n"
    "                    and serve root only from inside this container\n"
    "  --version\n\n"
    "SIGHUP reloads; SIGTERM lets running calls finish for a while, then stops.\n"
    "SIGUSR2 changes to the installed version, and keeps the sessions.\n\n"
    "Example: sudo tooljaild --socket /tmp/tooljail.sock --max-running 8\n";

static const struct traits by_hand = { .is_lasting = true };
static const struct traits service = { .has_unit = true, .is_strict = true, .is_lasting = true };
static const struct traits contained = { .is_contained = true,
                                         .is_strict = true,
                                         .is_lasting = true };
static const struct traits embedded = { .has_one_user = true };

int arguments_copy_path(char *absolute, const char *path, struct error *err)
{
    AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);

    if (snprintf(absolute, PATH_MAX, "%s%s%s", here ? here : "", here ? "/" : "", path) >= PATH_MAX)
        return error_set(err, EINVAL, "a path has less than %d bytes: %s", PATH_MAX, path);
    return 0;
}

static int take_idle_seconds(struct error *err)
{
    char *end = NULL;
    long seconds = strtol(optarg, &end, 10);

    if (*end || seconds < 1 || seconds > 86400)
        return error_set(err, EINVAL, "--idle-exit takes 1 to 86400 seconds, not \"%s\"", optarg);
    platform.idle_seconds = (uint32_t)seconds;
    return 0;
}

static int take_option(int option, struct arguments *arguments, struct error *err)
{
    switch (option) {
    case 'h':
        exit(fputs(help, stdout) < 0);
    case 'v':
        exit(fputs("tooljaild " TOOLJAIL_VERSION "\n", stdout) < 0);
    case 's':
        arguments->socket = optarg;
        return 0;
    case 'c':
        platform.config_optional = false;
        return arguments_copy_path(platform.config_path, optarg, err);
    case 'd':
        arguments->state_dir = optarg;
        return 0;
    case 'n':
        if (!optarg[0] || snprintf(platform.max_running, sizeof(platform.max_running), "%s",
                                   optarg) >= (int)sizeof(platform.max_running))
            return error_set(err, EINVAL, "--max-running takes a positive number, not \"%s\"",
                             optarg);
        return 0;
    case 'i':
        return take_idle_seconds(err);
    case 'k':
        arguments->check = true;
        return 0;
    case 'S':
        platform.traits = service;
        return 0;
    case 'C':
        platform.traits = contained;
        return 0;
    case 'E':
        platform.traits = embedded;
        return 0;
    default:
        return error_set(err, EINVAL, "see tooljaild --help");
    }
}

int arguments_parse(int argc, char **argv, struct arguments *ret_arguments, struct error *err)
{
    static const struct option options[] = {
        { "socket", required_argument, NULL, 's' },
        { "config", required_argument, NULL, 'c' },
        { "state-dir", required_argument, NULL, 'd' },
        { "max-running", required_argument, NULL, 'n' },
        { "idle-exit", required_argument, NULL, 'i' },
        { "check", no_argument, NULL, 'k' },
        { "service", no_argument, NULL, 'S' },
        { "container", no_argument, NULL, 'C' },
        { "embedded", no_argument, NULL, 'E' },
        { "version", no_argument, NULL, 'v' },
        { "help", no_argument, NULL, 'h' },
        { 0 },
    };
    AUTO_FREE char *prefix = layout_path("");

    *ret_arguments = (struct arguments){ .socket = DEFAULT_SOCKET };
    platform = (struct platform){ .traits = by_hand,
                                  .config_optional = true,
                                  .config_path = DEFAULT_CONFIG };
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;)
        if (take_option(option, ret_arguments, err) < 0)
            return -err->code;
    /* A user may still check the service's files. */
    platform.is_rootless = geteuid() != 0 && !platform.traits.is_strict;
    if (optind < argc)
        return error_set(err, EINVAL, "unexpected \"%s\"; see tooljaild --help", argv[optind]);
    return arguments_copy_path(platform.prefix, prefix, err);
}
