/* Looks names up as the host does: in /etc/hosts, then with c-ares as /etc/resolv.conf says. */
#pragma once

#include "lib/base/strv.h"
#include "lib/text/host.h"

#include <event2/event.h>

#define LOOKUP_ADDRESSES 64

struct resolver;

struct lookup {
    struct resolver *resolver;
    struct event *done;        /* NULL once it is released */
    bool is_over, was_refused; /* too many others are under way */
    const char *problem;       /* if it has found nothing */
    size_t count;
    struct in6_addr addresses[LOOKUP_ADDRESSES];
};

/* Reads both files, either of which may be missing. `servers`, if any, replace the second's. */
int resolver_new(struct event_base *base, const struct strv *servers,
                 struct resolver **ret_resolver, struct error *err);

/* Activates `done` when the lookup is over. It may be released before that. */
struct lookup *lookup_start(struct resolver *resolver, const char *name, struct event *done);
void lookup_release(struct lookup *lookup); /* accepts NULL */
