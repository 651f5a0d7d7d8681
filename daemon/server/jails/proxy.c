/* The proxy gets four descriptors (proto/traffic.h) and no arguments, which any local user could
 * read. It has no way to wake the supervisor but by ending. */
#include "daemon/server/jails/proxy.h"

#include "daemon/monitor/spawn.h"
#include "daemon/server/jails/proxy_traffic.h"
#include "lib/base/layout.h"
#include "lib/base/pack.h"
#include "lib/text/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct proxy {
    int pidfd, traffic_fd, stop_fd;
    struct event *ended, *overdue;
    bool reaped, failed;
    int status;
    void (*gone)(void *data);
    void *data;
};

static void on_ended(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct proxy *proxy = data;
    bool asked = proxy->stop_fd < 0, killed = asked && !evtimer_pending(proxy->overdue, NULL);

    proxy->status = spawn_reap(proxy->pidfd);
    proxy->reaped = true;
    proxy->failed = !asked || (proxy->status != 0 && !killed);
    event_del(proxy->overdue);
    proxy->gone(proxy->data);
}

static void on_overdue(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    const struct proxy *proxy = data;

    spawn_kill(proxy->pidfd);
}

/* Returns a sealed memfd. */
static int write_rules(const struct proxy_setup *setup, struct error *err)
{
    struct pack pack = { 0 };

    pack_strv(&pack, setup->hosts);
    pack_strv(&pack, &setup->config->private_hosts);
    pack_strv(&pack, &setup->config->dns_servers);
    AUTO_FREE char *bytes = pack.data;

    int fd = sealed_memfd("tooljail-rules", bytes, pack.size);
    return fd < 0 ? error_system(err, -fd, "write the proxy's rules") : fd;
}

static int proxy_spawn(struct proxy *proxy, const struct proxy_setup *setup, struct error *err)
{
    static char *const argv[] = { "tooljail-egress", NULL };
    int stop[2];

    proxy->traffic_fd = memfd_create("tooljail-traffic", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (proxy->traffic_fd < 0 || ftruncate(proxy->traffic_fd, sizeof(struct traffic)) < 0 ||
        fcntl(proxy->traffic_fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_system(err, errno, "make the proxy's table");
    if (pipe2(stop, O_CLOEXEC) < 0)
        return error_system(err, errno, "make the proxy's pipe");
    AUTO_CLOSE int stop_reader = stop[0];
    proxy->stop_fd = stop[1];

    AUTO_CLOSE int rules_fd = write_rules(setup, err);
    if (rules_fd < 0)
        return rules_fd;

    struct spawn spawn = {
        .program_fd = setup->program_fd,
        .argv = argv,
        .fds = { setup->listen_fd, proxy->traffic_fd, stop_reader, rules_fd },
        .fd_count = 4,
        .cgroup_fd = setup->cgroup_fd,
        .uid = setup->uid,
    };
    int r = spawn_start(&spawn, err);
    if (r < 0)
        return r;
    proxy->pidfd = r;
    return 0;
}

int proxy_start(const struct proxy_setup *setup, struct proxy **ret_proxy, struct error *err)
{
    struct proxy *proxy = must_calloc(1, sizeof(*proxy));

    *proxy = (struct proxy){
        .pidfd = -1, .traffic_fd = -1, .stop_fd = -1, .gone = setup->gone, .data = setup->data
    };
    int r = proxy_spawn(proxy, setup, err);
    if (r < 0) {
        proxy_free(proxy);
        return r;
    }
    proxy->ended = must(event_new(setup->base, proxy->pidfd, EV_READ, on_ended, proxy));
    proxy->overdue = must(evtimer_new(setup->base, on_overdue, proxy));
    event_add(proxy->ended, NULL);
    *ret_proxy = proxy;
    return 0;
}

void proxy_stop(struct proxy *proxy)
{
    if (proxy->reaped || proxy->stop_fd < 0)
        return;
    fd_close(&proxy->stop_fd);
    evtimer_add(proxy->overdue, &(struct timeval){ .tv_sec = 1 });
}

void proxy_report(const struct proxy *proxy, json_t *denials, json_t *hosts, json_t *warnings)
{
    AUTO_FREE struct traffic *traffic = must_calloc(1, sizeof(*traffic));

    if (pread(proxy->traffic_fd, traffic, sizeof(*traffic), 0) == sizeof(*traffic))
        proxy_traffic_report(traffic, denials, hosts);
    else
        json_array_append_new(warnings, json_string("the proxy's figures could not be read"));
    if (proxy->failed)
        json_array_append_new(warnings,
                              json_sprintf("the network proxy ended early (status %d): from then "
                                           "on no host could be reached, and no attempt is listed",
                                           proxy->status));
}

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    if (proxy->ended)
        event_free(proxy->ended);
    if (proxy->overdue)
        event_free(proxy->overdue);
    fd_close(&proxy->pidfd);
    fd_close(&proxy->traffic_fd);
    fd_close(&proxy->stop_fd);
    free(proxy);
}

/* Whether a loopback address of the host is granted, other than the jail's own 127.0.0.1. */
static bool grants_host_loopback(const struct strv *hosts)
{
    struct error ignored;
    struct host host;

    STRV_FOREACH (pattern, hosts)
        if (host_parse(*pattern, &host, &ignored) == 0 && host.literal &&
            str_starts(host.name, "127.") && !str_equal(host.name, "127.0.0.1"))
            return true;
    return false;
}

void proxy_environment(const struct strv *hosts, struct strv *env)
{
    static const char *const names[] = { "http_proxy", "https_proxy", "all_proxy",
                                         "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY" };

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        strv_take(env, must_printf("%s=http://127.0.0.1:%d", names[i], JAIL_PROXY_PORT));
    strv_add(env, "no_proxy=localhost,127.0.0.1,::1");
    strv_add(env, "NO_PROXY=localhost,127.0.0.1,::1");
    strv_add(env, "NODE_USE_ENV_PROXY=1");
    /* Java goes direct to all of 127.* unless its list of exceptions is empty. It cannot have both
     * the jail's loopback and the host's, so it gets the one that was asked for. */
    strv_take(env, must_printf("JAVA_TOOL_OPTIONS=-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%d "
                               "-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=%d%s",
                               JAIL_PROXY_PORT, JAIL_PROXY_PORT,
                               grants_host_loopback(hosts) ? " -Dhttp.nonProxyHosts=" : ""));
}
