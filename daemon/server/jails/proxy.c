/* The proxy gets four descriptors (proto/traffic.h) and no arguments, which any local user could
 * read. The server reads nothing from it, so it has no way to wake the server but by ending. */
#include "daemon/server/jails/proxy.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/base/monitor.h"
#include "daemon/server/jails/leaf.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const name_files[] = { "/etc/hosts", "/etc/resolv.conf" };

struct name_stamps {
    struct {
        uint64_t device, inode, size;
        struct timespec changed;
    } files[ARRAY_LEN(name_files)];
};

struct proxy {
    struct child child;
    struct leaf *leaf; /* NULL once it is reaped */
    int traffic_fd, control_fd;
    struct event *overdue;
    struct name_stamps at_start; /* it reads those files only then */
    bool ended_early;
    int status;
    void (*gone)(void *data);
    void *data;
};

static void on_exited(void *data, int status)
{
    struct proxy *proxy = data;
    bool asked = proxy->control_fd < 0, killed = asked && !evtimer_pending(proxy->overdue, NULL);

    proxy->status = status;
    proxy->ended_early = !asked || (status != 0 && !killed);
    event_del(proxy->overdue);
    leaf_free(proxy->leaf);
    proxy->leaf = NULL;
    proxy->gone(proxy->data);
}

static void on_overdue(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct proxy *proxy = data;

    child_kill(&proxy->child);
}

static struct name_stamps stamp_name_files(void)
{
    struct name_stamps stamps = { 0 };
    struct stat status;

    for (size_t i = 0; i < ARRAY_LEN(name_files); i++) {
        if (stat(name_files[i], &status) < 0)
            continue;
        stamps.files[i].device = status.st_dev;
        stamps.files[i].inode = status.st_ino;
        stamps.files[i].size = (uint64_t)status.st_size;
        stamps.files[i].changed = status.st_ctim;
    }
    return stamps;
}

static void wipe(struct pack *pack)
{
    explicit_bzero(pack->data, pack->size);
    free(pack->data);
}

/* Returns a sealed memfd. */
static int write_rules(const struct permit *permit, struct error *err)
{
    const struct config *config = permit->settings->config;
    __attribute__((cleanup(wipe))) struct pack pack = { 0 };

    pack_strv(&pack, &config->private_hosts);
    pack_strv(&pack, &config->dns_servers);
    pack_strv(&pack, &permit->settings->certificates);
    pack_string(&pack, config->upstream_proxy ? config->upstream_proxy : "");
    pack_strv(&pack, &config->upstream_exceptions);
    grants_pack(&permit->grants, true, &pack);

    int fd = sealed_memfd("tooljail-rules", pack.data, pack.size);
    return fd < 0 ? error_system(err, -fd, "write the proxy's rules") : fd;
}

int proxy_make_pair(int ret_pair[2], struct error *err)
{
    if (socketpair(AF_UNIX, PROXY_PAIR_TYPE, 0, ret_pair) < 0)
        return error_system(err, errno, "make a socket pair");
    return 0;
}

static int proxy_spawn(struct proxy *proxy, const struct proxy_setup *setup, struct error *err)
{
    /* Each of its connections may hold over half a MiB, where it has TLS and a secret. */
    static const struct limits limits = {
        .value = { [LIMIT_MEMORY] = 256 * MIB, [LIMIT_TASKS] = 8, [LIMIT_CPU] = 100 }
    };
    struct monitor_request request = { .child = setup->worker };
    int pair[2];

    proxy->traffic_fd = memfd_create("tooljail-traffic", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (proxy->traffic_fd < 0 || ftruncate(proxy->traffic_fd, sizeof(struct traffic)) < 0 ||
        fcntl(proxy->traffic_fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_system(err, errno, "make the proxy's table");
    if (proxy_make_pair(pair, err) < 0)
        return -err->code;
    AUTO_CLOSE int theirs = pair[0];
    proxy->control_fd = pair[1];
    shutdown(proxy->control_fd, SHUT_RD);

    AUTO_CLOSE int rules_fd = write_rules(setup->permit, err);
    if (rules_fd < 0 ||
        leaf_new(setup->permit->tenant, "proxy", setup->worker, &limits, &proxy->leaf, err) < 0)
        return -err->code;

    int fds[MESSAGE_FDS] = { setup->listen_fd, proxy->traffic_fd, theirs, rules_fd };
    leaf_print_path(proxy->leaf, request.leaf, sizeof(request.leaf));
    return monitor_ask(MONITOR_START_PROXY, request, fds, &proxy->child.handle, NULL, err);
}

static struct proxy *proxy_new(const struct proxy_setup *setup)
{
    struct proxy *proxy = must_calloc(1, sizeof(*proxy));

    *proxy = (struct proxy){ .child = { .exited = on_exited, .data = proxy },
                             .traffic_fd = -1,
                             .control_fd = -1,
                             .overdue = timer_new(on_overdue, proxy),
                             .gone = setup->gone,
                             .data = setup->data };
    return proxy;
}

int proxy_start(const struct proxy_setup *setup, struct proxy **ret_proxy, struct error *err)
{
    struct proxy *proxy = proxy_new(setup);

    proxy->at_start = stamp_name_files();
    if (proxy_spawn(proxy, setup, err) < 0) {
        proxy_free(proxy);
        return -err->code;
    }
    child_watch(&proxy->child);
    *ret_proxy = proxy;
    return 0;
}

uint64_t proxy_handle(const struct proxy *proxy)
{
    return proxy ? proxy->child.handle : 0;
}

int proxy_keep(const struct proxy *proxy, struct error *err)
{
    if (proxy->child.ended)
        return error_set(err, EIO, "the network proxy ended at its start");
    return child_keep(&proxy->child, (int[KEPT_FDS]){ proxy->traffic_fd, proxy->control_fd, -1 },
                      err);
}

struct proxy *proxy_adopt(struct kept_child *kept, const struct proxy_setup *setup)
{
    struct proxy *proxy = proxy_new(setup);
    struct error err;

    proxy->child.handle = kept->handle;
    proxy->traffic_fd = fd_take(&kept->fds[0]);
    proxy->control_fd = fd_take(&kept->fds[1]);
    proxy->leaf = leaf_adopt(setup->permit->tenant, "proxy", setup->worker, &err);
    proxy->ended_early = !proxy->leaf;
    if (!proxy->leaf)
        child_kill(&proxy->child);
    else
        child_watch(&proxy->child);
    if (proxy->leaf && kept->has_exited)
        child_note_exit_later(kept->handle);
    return proxy;
}

bool proxy_is_running(const struct proxy *proxy)
{
    return proxy && proxy->leaf;
}

bool proxy_is_as_new(const struct proxy *proxy)
{
    struct name_stamps now = stamp_name_files();
    struct pollfd hangup = { .fd = proxy->control_fd };

    return proxy_is_running(proxy) && !proxy->child.ended && poll(&hangup, 1, 0) == 0 &&
           memcmp(&now, &proxy->at_start, sizeof(now)) == 0;
}

int proxy_send_grants(const struct proxy *proxy, const struct grants *grants, struct error *err)
{
    __attribute__((cleanup(wipe))) struct pack pack = { 0 };

    grants_pack(grants, true, &pack);
    if (!proxy_is_running(proxy))
        return error_set(err, EIO, "the session's network proxy has ended; open another session");
    int r = message_send(proxy->control_fd, 0, pack.data, pack.size, NULL, 0);
    return r < 0 ? error_system(err, -r, "reach the session's network proxy") : 0;
}

void proxy_stop(struct proxy *proxy)
{
    if (!proxy_is_running(proxy) || proxy->control_fd < 0)
        return;
    shutdown(proxy->control_fd, SHUT_WR); /* the monitor may hold a copy */
    fd_close(&proxy->control_fd);
    timer_set(proxy->overdue, USEC_PER_SEC);
}

void proxy_read_facts(const struct proxy *proxy, struct proxy_facts *ret_facts)
{
    struct traffic *traffic = must_calloc(1, sizeof(*traffic));

    if (pread(proxy->traffic_fd, traffic, sizeof(*traffic), 0) != sizeof(*traffic)) {
        free(traffic);
        traffic = NULL;
    }
    *ret_facts = (struct proxy_facts){ true, proxy->ended_early, proxy->status, traffic };
}

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    event_drop(&proxy->overdue);
    leaf_free(proxy->leaf);
    fd_close(&proxy->traffic_fd);
    fd_close(&proxy->control_fd);
    free(proxy);
}
