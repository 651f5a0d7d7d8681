/* One client's socket: frames its messages and carries its replies, one call after another.
 *
 * A handler answers each call exactly once, now or later, with connection_reply or _fail. The
 * connection lives until then, even if the client has gone. */
#pragma once

#include "daemon/monitor/peer.h"
#include "daemon/server/admission/account.h"
#include "daemon/server/streams/passed.h"
#include "proto/varlink/varlink.h"

#define CALLER_CONNECTIONS_MAX 2048

struct connection;

/* `call` and `passed` are valid until the handler returns; it copies the descriptors it wants. */
typedef void connection_handler(struct connection *connection, const struct varlink_call *call,
                                const struct passed_fds *passed);

void connection_accept(int fd, connection_handler *handler); /* takes the socket */
const struct peer *connection_peer(const struct connection *connection);
struct account *connection_caller(const struct connection *connection);

/* For the call being answered; neither is called from inside another function of this file. */
struct connection_watch {
    void (*hung_up)(void *data);
    void (*drained)(void *data); /* no longer congested */
    void *data;
};
void connection_watch(struct connection *connection, struct connection_watch watch);

/* These take the JSON. connection_send is for a whole last reply, such as another interface's
 * error. */
void connection_continue(struct connection *connection, json_t *parameters);
void connection_reply(struct connection *connection, json_t *parameters);
void connection_send(struct connection *connection, json_t *reply);
void connection_fail(struct connection *connection, const struct error *err);

bool connection_congested(
    const struct connection *connection); /* the client is behind in reading */

size_t connection_count(void);
void connection_close_idle(void); /* now and from now on: the supervisor is stopping */
