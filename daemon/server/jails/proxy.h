/* The server's end of one jail's tooljail-egress process. */
#pragma once

#include "daemon/server/admission/permit.h"
#include "daemon/server/base/monitor.h"
#include "proto/traffic.h"

#include <sys/socket.h>

#define PROXY_PAIR_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)

struct proxy;

struct proxy_setup {
    const struct permit *permit; /* read during proxy_start only */
    uint64_t worker;             /* the handle of the jail's */
    int listen_fd;               /* 127.0.0.1:JAIL_PROXY_PORT in the jail; borrowed */
    void (*gone)(void *data);    /* once, from the event loop, when the process has been reaped */
    void *data;
};

struct proxy_facts {
    bool was_started;
    bool ended_early;
    int status;
    struct traffic *traffic; /* owned, and not to be trusted; NULL if it could not be read */
};

/* Close `listen_fd` afterwards: if the proxy dies, the tool is then refused and does not hang. */
int proxy_start(const struct proxy_setup *setup, struct proxy **ret_proxy, struct error *err);

/* For a session's: see child_keep. proxy_handle gives 0 for NULL. */
uint64_t proxy_handle(const struct proxy *proxy);
int proxy_keep(const struct proxy *proxy, struct error *err);
struct proxy *proxy_adopt(struct kept_child *kept, const struct proxy_setup *setup);

bool proxy_is_running(const struct proxy *proxy); /* accepts NULL */

/* For a standby's: whether it runs, and resolves names as one that started now would. */
bool proxy_is_as_new(const struct proxy *proxy);

/* The proxy decides by these from its next decision on, and ends the connections that they forbid.
 */
int proxy_send_grants(const struct proxy *proxy, const struct grants *grants, struct error *err);

/* The only sockets that the server can make: neither can ever reach anything but the other. */
int proxy_make_pair(int ret_pair[2], struct error *err);

/* The jail is empty: the proxy passes on what it can without waiting and ends, or is killed within
 * a second. May be called twice, or after `gone`. */
void proxy_stop(struct proxy *proxy);

/* The facts are final after `gone`. proxy_free is only for then, and accepts NULL. */
void proxy_read_facts(const struct proxy *proxy, struct proxy_facts *ret_facts);
void proxy_free(struct proxy *proxy);
