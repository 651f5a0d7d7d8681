/* The only way out, for every protocol: check the grant, resolve, check each address, and connect
 * to an address that was checked. Refusals and connections are counted here. */
#pragma once

#include "egress/server.h"

#define DIAL_ADDRESSES 4 /* tried of each family, IPv4 first */
#define DIAL_SECONDS 5   /* for each */

struct dial {
    struct server *server;
    struct host target;
    void (*done)(void *data);
    void *data;

    /* The result: a socket, which `done` takes, and its row; or -1 and an error, EPERM if the rules
     * refuse. */
    int fd;
    struct traffic_row *row;
    struct error error;

    struct in6_addr addresses[2 * DIAL_ADDRESSES];
    size_t count, tried;
    const char *refused_kind;
};

/* A resolver that knows /etc/hosts and asks `servers`, or with none those of /etc/resolv.conf. */
int dial_open_resolver(struct server *server, const struct strv *servers, struct error *err);

/* Takes the first four fields. Calls `done` once, perhaps before it returns. A dial has its own
 * time limits and cannot be canceled. */
void dial_start(struct dial *dial);
