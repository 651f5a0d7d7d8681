/* tooljail-egress: one call's proxy for its granted hosts.
 *
 * The supervisor starts it in the host's network namespace, under a uid and in a cgroup of its own,
 * with four descriptors (proto/traffic.h): a socket that listens inside the jail, the table in
 * which it counts, a socket to the supervisor, and its rules. It reads /etc/hosts and
 * /etc/resolv.conf, opens the system's authorities, confines itself, and only then accepts a
 * connection. */
#include "egress/accept.h"
#include "egress/address.h"
#include "egress/confine.h"
#include "egress/control.h"
#include "egress/rules_file.h"
#include "lib/network/pem.h"

#include <errno.h>
#include <event2/listener.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define OPEN_FILES (8 * (rlim_t)CONNECTIONS_MAX) /* each has two sockets and two pipes */
#define CALLBACKS_A_TURN 64

static void on_accept(UNUSED struct evconnlistener *listener, evutil_socket_t fd,
                      UNUSED struct sockaddr *address, UNUSED int size, void *server)
{
    accept_connection(server, fd);
}

/* Standard error is the supervisor's log, which a tool must not be able to fill. */
static void drop_message(UNUSED int severity, UNUSED const char *message)
{
}

static int open_loop(struct server *server, struct error *err)
{
    struct event_config *config = must(event_config_new());

    event_set_log_callback(drop_message);
    /* A flow that always has work must not keep the loop from looking at the others. */
    event_config_set_max_dispatch_interval(config, NULL, CALLBACKS_A_TURN, 0);
    server->base = event_base_new_with_config(config);
    event_config_free(config);
    if (!server->base || evutil_make_socket_nonblocking(EGRESS_LISTEN_FD) < 0 ||
        !evconnlistener_new(server->base, on_accept, server, 0, 0, EGRESS_LISTEN_FD))
        return error_system(err, errno, "set up the event loop");
    return control_listen(server, err);
}

static int set_up(struct server *server, struct error *err)
{
    AUTO_STRV struct strv dns = { 0 };

    if (geteuid() == 0)
        return error_set(err, EPERM, "will not run as root: only tooljaild starts this program");
    signal(SIGPIPE, SIG_IGN);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ OPEN_FILES, OPEN_FILES }) < 0)
        return error_system(err, errno, "allow %d open files", (int)OPEN_FILES);
    server->traffic = mmap(NULL, sizeof(struct traffic), PROT_READ | PROT_WRITE, MAP_SHARED,
                           EGRESS_TRAFFIC_FD, 0);
    if (server->traffic == MAP_FAILED)
        return error_system(err, errno, "map the supervisor's table");
    server->rules.routes_fd = address_open_routes();
    if (server->rules.routes_fd < 0)
        return error_system(err, -server->rules.routes_fd, "open the routing table");
    if (rules_file_read(EGRESS_RULES_FD, server, &dns, err) < 0)
        return -err->code;
    close(EGRESS_RULES_FD);
    server->verifier.bundle_fd = pem_open_system_bundle();
    if (open_loop(server, err) < 0 || resolver_new(server->base, &dns, &server->resolver, err) < 0)
        return -err->code;
    return confine(err);
}

/* Ends with _exit: exit handlers, such as a sanitizer's, need more than the filter allows. */
int main(void)
{
    struct server server = { 0 };
    struct error err;

    if (set_up(&server, &err) < 0) {
        fprintf(stderr, "tooljail-egress: %s\n", err.message);
        _exit(1);
    }
    if (grants_need_authority(&server.rules.grants)) /* while the jail is still being built */
        authority_pem(&server.authority);
    if (event_base_dispatch(server.base) < 0)
        _exit(1);
    /* The tool is gone. What it sent last is passed on, as far as that takes no waiting. */
    event_base_loop(server.base, EVLOOP_NONBLOCK);
    _exit(0);
}
