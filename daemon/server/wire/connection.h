/* One client's socket: frames its messages and carries its replies, one call after another.
 *
 * A handler answers each call exactly once, now or later, with connection_reply or _fail. The
 * connection lives until then, even if the client has gone. */
#pragma once

#include "daemon/server/admission/caller.h"
#include "daemon/server/streams/passed.h"
#include "proto/stage.h"
#include "proto/varlink/varlink.h"

#define CALLER_CONNECTIONS_MAX 2048

/* A caller that has them all can still list and end its calls, on this many spare ones. A newer
 * spare one ends the oldest. */
#define SPARE_CONNECTIONS_MAX 16

struct connection;

/* `call` and `passed` are valid until the handler returns; what it leaves in them is closed. */
typedef void connection_handler(struct connection *connection, const struct varlink_call *call,
                                struct passed_fds *passed);

/* Takes the socket. With a `refusal`, that is all that the client gets. */
void connection_accept(int fd, struct caller *caller, const struct error *refusal,
                       connection_handler *handler);
struct caller *connection_caller(const struct connection *connection);

/* Nothing that follows the call being answered is handled. */
void connection_end_after_call(struct connection *connection);

/* Refuses the call and ends the connection, if that is a spare one. */
bool connection_refuse_if_spare(struct connection *connection);

/* For the call being answered: who pays for its replies until they have been read, in place of the
 * caller as a whole; and about how large the last will be, if its values do not show that. */
void connection_charge_to(struct connection *connection, struct account *tenant);
void connection_expect(struct connection *connection, size_t encoded_bytes);

/* If the call being answered fails, `count` is called with this caller and tenant. */
struct refusal_counter {
    void (*count)(uid_t uid, const char *tenant, const char *error_name);
    uid_t uid;
    char tenant[STAGE_NAME_MAX + 1];
};
void connection_count_refusal(struct connection *connection, struct refusal_counter counter);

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

/* For a handler, after connection_end_after_call. Returns the socket, which the server leaves alone
 * until one of the other two: connection_take_back comes before the last reply, and
 * connection_close_unanswered in place of it. A socket that is `still_in_use` is not shut down.
 * One that `is_stream` expects no last reply, so a server that stops does not wait for it. */
int connection_lend(struct connection *connection, bool is_stream, struct error *err);
void connection_expect_descriptor(struct connection *connection); /* that the errand will send */
void connection_take_back(struct connection *connection);
void connection_close_unanswered(struct connection *connection, bool still_in_use);

/* Whether the client is behind in reading. */
bool connection_congested(const struct connection *connection);

size_t connection_count(void);
bool connection_any_needs_server(void);
void connection_close_idle(void); /* now and from now on: the server is stopping */
