/* tooljail supervisor: an ordinary user's own. The client libraries start it with this command. */
#include "client/base/own.h"
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "lib/base/layout.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

static const char help[] =
    "Usage: tooljail supervisor start|status|stop [--json]\n\n"
    "Without the service, your sessions run under a supervisor of your own. Whatever needs it\n"
    "starts it, and it leaves after a minute (or $" OWN_IDLE_VARIABLE ") without a connection,\n"
    "a call or a session.\n\n"
    "  start   start it unless it runs, and print its socket\n"
    "  status  print its socket; exit with 1 if it does not run\n"
    "  stop    let its calls finish, close its sessions, and wait for it to end\n\n"
    "  --json  print its socket and its pid as JSON\n\n"
    "Example:\n  tooljail supervisor stop\n";

static int start(struct own *own, struct error *err)
{
    if (geteuid() == 0)
        return error_set(err, EPERM,
                         "root has no supervisor of its own: start the service (systemctl enable "
                         "--now tooljail.socket), or tooljaild");
    if (endpoint_has_service())
        return error_set(err, EPERM, "this host has the service, at " DEFAULT_SOCKET);
    return own_start(own, err);
}

/* The second look shows that the pid had not passed to another process before it was opened. */
static int stop(struct own *own, struct error *err)
{
    int r = own_find_process(own, err);

    if (r < 0)
        return r;

    AUTO_CLOSE int pidfd = pidfd_open(own->pid, 0);
    if (pidfd < 0)
        return errno == ESRCH ? 0 : error_system(err, errno, "find process %d", own->pid);
    int fd = own_connect(own, err);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    close(fd);
    if (pidfd_send_signal(pidfd, SIGTERM, NULL, 0) < 0 && errno != ESRCH)
        return error_system(err, errno, "stop process %d", own->pid);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = pidfd, .events = POLLIN }, 1, -1));
    return 0;
}

static int print(const struct own *own, bool json, struct error *err)
{
    json_auto_t *facts = json_pack("{s:s, s:i}", "socket", own->address.sun_path, "pid", own->pid);

    if (!facts)
        return error_set(err, EINVAL, "the socket's path is not UTF-8: %s", own->address.sun_path);
    if (json)
        print_json_line(facts);
    else
        print_cell(facts, "socket", 0);
    return 0;
}

int command_supervisor(int argc, char **argv)
{
    __attribute__((cleanup(own_done))) struct own own = { 0 };
    AUTO_ASK struct ask ask = { 0 };
    const char *verb = argc > 1 ? argv[1] : "";
    AUTO_FREE char *name = must_printf("supervisor %s", verb);
    bool json = false, starts = str_equal(verb, "start"), stops = str_equal(verb, "stop");
    const struct flag flags[] = { { "json", .set = &json }, { 0 } };

    if (str_equal(verb, "--help") || str_equal(verb, "-h"))
        return fputs(help, stdout) < 0 ? EXIT_REFUSED : 0;
    if (!starts && !stops && !str_equal(verb, "status"))
        return complain("`tooljail supervisor` is followed by start, status or stop");
    argv[1] = name; /* for messages */

    int r = ask_parse(&ask, argc - 1, argv + 1, flags, help, false);
    if (r == 0 && ask.socket)
        r = error_set(&ask.err, EINVAL, "your own supervisor chooses its socket; omit --socket");
    if (r != 0)
        return ask_finish(&ask, r);

    if (stops) {
        r = stop(&own, &ask.err);
        return ask_finish(&ask, r == -ENOENT ? 0 : r);
    }
    r = starts ? start(&own, &ask.err) : own_find_process(&own, &ask.err);
    if (r == -ENOENT && !starts) {
        complain("%s", ask.err.message);
        return 1;
    }
    return ask_finish(&ask, r < 0 ? r : print(&own, json, &ask.err));
}
