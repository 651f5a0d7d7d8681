/* The supervisor's end of one call's tooljail-egress process. */
#pragma once

#include "lib/policy/config.h"

#include <event2/event.h>
#include <jansson.h>

struct proxy;

struct proxy_setup {
    struct event_base *base;
    const struct config *config; /* read during proxy_start only */
    const struct strv *hosts;    /* normalised patterns; read during proxy_start only */
    int program_fd;              /* all three stay the caller's */
    int listen_fd;               /* 127.0.0.1:JAIL_PROXY_PORT in the jail */
    int cgroup_fd;               /* a leaf for the proxy alone */
    uid_t uid;                   /* a uid for the proxy alone */
    void (*gone)(void *data);    /* once, from the event loop, when the process has been reaped */
    void *data;
};

/* Close `listen_fd` afterwards: if the proxy dies, the tool is then refused and does not hang. */
int proxy_start(const struct proxy_setup *setup, struct proxy **ret_proxy, struct error *err);

/* The jail is empty: the proxy passes on what it can without waiting and ends, or is killed within
 * a second. May be called twice, or after `gone`. */
void proxy_stop(struct proxy *proxy);

/* Appends Denial and HostTraffic objects, and a warning if the proxy ended by itself. */
void proxy_report(const struct proxy *proxy, json_t *denials, json_t *hosts, json_t *warnings);

/* Only after `gone`. Accepts NULL. */
void proxy_free(struct proxy *proxy);

/* Appends NAME=VALUE for the variables that send ordinary tools to the proxy. */
void proxy_environment(const struct strv *hosts, struct strv *env);
