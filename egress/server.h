/* What all connections of one call's proxy share. */
#pragma once

#include "egress/rules.h"
#include "proto/traffic.h"

#include <event2/dns.h>
#include <event2/event.h>

#define CONNECTIONS_MAX 256

struct server {
    struct event_base *base;
    struct evdns_base *dns;
    struct rules rules;
    struct traffic *traffic;
    unsigned connections;
};
