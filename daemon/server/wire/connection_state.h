/* What connection.c and the files named after it share. */
#pragma once

#include "daemon/server/base/loop.h"
#include "daemon/server/wire/connection.h"
#include "daemon/server/wire/inbox.h"

#define SMALL_BYTES (64 * KIB) /* larger JSON is read and written off the loop */

struct connection {
    int fd;
    struct caller *caller;
    struct account *account; /* the caller's, which pays for requests */
    struct account *payer;   /* for replies */
    connection_handler *handler;
    struct event *on_socket, *deadline;
    struct inbox inbox;
    struct evbuffer *outbox;
    size_t request_bytes, reply_bytes; /* as charged */
    size_t expected_bytes;
    bool is_spare;

    bool readable;  /* the socket is edge-triggered: until a read finds nothing */
    bool ended;     /* nothing more will be read */
    bool gone;      /* nothing more can be written */
    bool answering; /* the handler owes a reply */
    bool refused;   /* nor will what was read be handled */
    bool lent;      /* an errand has the socket */
    bool is_stream; /* and needs nothing more of the server */
    bool brings_fd; /* the errand sends the client a descriptor */
    bool given_up;  /* an errand may keep it after the server's copy is closed */
    bool oneway, congested;
    struct connection_watch watch;
    struct refusal_counter counter;

    /* While `working`, a background thread has these and the inbox. */
    bool working;
    struct varlink_call call;
    struct error err;
    json_t *reply;
    struct evbuffer *reply_text;

    LIST_ENTRY(connection) link;
    TAILQ_ENTRY(connection) spare_link; /* while `is_spare` and not `gone` */
};

/* Has the event loop call advance(). */
static inline void connection_wake(struct connection *c)
{
    event_active(c->on_socket, EV_TIMEOUT, 0);
}

void connection_charge_replies(struct connection *c, size_t working_bytes);
void connection_flush(struct connection *c);
bool connection_has_fd_in_flight(const struct connection *c);
