/* What all connections of one proxy share. */
#pragma once

#include "egress/names/resolver.h"
#include "egress/rules.h"
#include "egress/scrub.h"
#include "egress/tls/authority.h"
#include "egress/tls/verifier.h"
#include "proto/traffic.h"

#include <sys/queue.h>

#define CONNECTIONS_MAX 256

struct server {
    struct event_base *base;
    struct resolver *resolver;
    struct rules rules;
    struct authority authority;
    struct verifier verifier;
    struct needles needles;
    struct strv retired; /* secrets' earlier values, each followed by its placeholder */
    struct traffic *traffic;
    struct event *review; /* NULL if the grants cannot change; see control.h */
    LIST_HEAD(, connection) newest_first;
    unsigned connections;
};
