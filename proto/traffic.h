/* What one call's proxy has refused and carried. It lives in a memfd of fixed size: the proxy maps
 * it and counts as things happen, so a crash loses nothing and a flood of requests costs the
 * supervisor nothing. The supervisor reads a copy, and trusts no byte of it. */
#pragma once

#include "lib/base/util.h"

#define TRAFFIC_TARGETS 64      /* named in each list; one more row sums up the rest */
#define TRAFFIC_TARGET_SIZE 262 /* HOST_TEXT_SIZE */

/* The descriptors that tooljail-egress starts with. */
enum {
    EGRESS_LISTEN_FD = 3,
    EGRESS_TRAFFIC_FD,
    /* A socket whose end stops it. Each message is packed grants, in place of those before; a
     * secret without a value keeps the one that it has. */
    EGRESS_CONTROL_FD,
    EGRESS_RULES_FD, /* a sealed memfd: see egress/rules_file.c */
};

struct traffic_row {
    char target[TRAFFIC_TARGET_SIZE];
    uint64_t count, sent_bytes, received_bytes;
};

struct traffic {
    struct traffic_row denied[TRAFFIC_TARGETS + 1], reached[TRAFFIC_TARGETS + 1];
    struct traffic_row refused[TRAFFIC_TARGETS + 1]; /* requests */
    struct traffic_row secrets[TRAFFIC_TARGETS + 1]; /* their uses, by name */
    uint64_t turned_away;                            /* connections above the limit */
};
