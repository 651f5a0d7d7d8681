/* The only way out, for every protocol: check the grant, resolve, check each address, and connect
 * to an address that was checked, or to the operator's upstream proxy. Refusals are counted here.
 */
#pragma once

#include "egress/server.h"

#define DIAL_ADDRESSES 4     /* tried of each family, IPv4 first */
#define DIAL_SECONDS 5       /* for each */
#define DIAL_CHECK_SECONDS 1 /* for the lookup of a name that the upstream proxy will resolve */

struct dial {
    struct server *server;
    void (*done)(void *data);
    void *data;
    struct host target;

    /* The result: a socket, which `done` takes; or -1 and an error, EPERM if the rules refuse. */
    int fd;
    bool is_to_upstream;
    struct error error;

    struct event *event;
    struct lookup *lookup;
    struct in6_addr addresses[2 * DIAL_ADDRESSES];
    size_t count, tried;
};

/* The first three fields are set. Calls `done` once, perhaps before it returns, unless it is
 * stopped. */
void dial_start(struct dial *dial, const struct host *target);
void dial_stop(struct dial *dial); /* at any time; `fd` is -1 before the first start */

/* Sets `error` for a target that was allowed. */
void dial_set_unreachable(struct dial *dial, int code, const char *reason);

/* After the grants have changed. */
bool dial_is_still_allowed(const struct dial *dial);
