/* The client's connection to a supervisor: blocking Varlink calls. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

/* A supervisor to connect to. `socket` is --socket or NULL. With no socket named (there or in
 * TOOLJAIL_SOCKET) and none at the default path:
 *
 *                     root        anyone else
 *   with `may_embed`  embedded    their own if it runs and serves them, or else embedded
 *   without           an error    their own, which is started if need be
 *   endpoint_find     an error    their own if it runs
 *
 * endpoint_close stops an embedded supervisor and waits for it; it also stops when every copy of
 * this process has gone. A user's own stays at least until endpoint_close. */
struct endpoint;
enum endpoint_kind { ENDPOINT_SOCKET, ENDPOINT_EMBEDDED, ENDPOINT_OWN };
int endpoint_open(const char *socket, bool may_embed, struct endpoint **ret_endpoint,
                  struct error *err);
int endpoint_find(const char *socket, struct endpoint **ret_endpoint, struct error *err);
bool endpoint_has_service(void);            /* also one that is closed to this user */
bool endpoint_is_given(const char *socket); /* by its name, or as the service */
enum endpoint_kind endpoint_kind(const struct endpoint *endpoint);
const char *endpoint_path(const struct endpoint *endpoint);         /* "" for an embedded one */
int endpoint_connect(struct endpoint *endpoint, struct error *err); /* a new socket */
bool endpoint_peer_is_caller(int fd); /* whether its other end has this uid */
void endpoint_close(struct endpoint *endpoint);

/* Adds to an endpoint's failure why a session cannot do with an embedded run, if one would have
 * taken its place. Returns the negated code. */
int endpoint_blame_session(struct error *err);

struct link;
struct link *link_new(int fd); /* takes the socket */
int link_connect(struct endpoint *endpoint, struct link **ret_link, struct error *err);
int link_open(const char *socket, struct link **ret_link, struct error *err); /* starts none */
int link_fd(const struct link *link);
void link_free(struct link *link);

/* `method` is the short name ("Run"). `parameters` and `fds` are borrowed. The "secrets" of
 * `parameters` are sent with their values (secrets.h); those inside Explain's request are not. */
int link_send(struct link *link, const char *method, json_t *parameters, bool more, const int *fds,
              size_t fd_count, struct error *err);

/* Gives one reply's parameters, which the caller owns. Returns 1 if more replies follow and 0 for
 * the last. A Varlink error becomes its code (lib/base/error.h) and message; a lost supervisor is
 * ECONNRESET. Without `wait`, *ret_parameters is NULL (and 1 is returned) until a reply is whole;
 * call it until then, since several replies may have been read at once. */
int link_receive(struct link *link, bool wait, json_t **ret_parameters, struct error *err);

/* link_send, then the one reply. */
int link_call(struct link *link, const char *method, json_t *parameters, json_t **ret_parameters,
              struct error *err);

/* Waits until the supervisor has taken the connection, or refused it. */
int link_greet(struct link *link, struct error *err);

/* Calls a method with "upgrade". Once that has succeeded, the connection carries raw bytes. */
int link_upgrade(struct link *link, const char *method, json_t *parameters, struct error *err);

/* The same for a method whose reply brings a descriptor. Returns that. */
int link_fetch_descriptor(struct link *link, const char *method, json_t *parameters,
                          struct error *err);

/* Reads all of `size` raw bytes. */
int link_read(struct link *link, void *data, size_t size, struct error *err);

/* Writes to `fd` up to `most` of the raw bytes that came with the reply. Once those are gone,
 * link_fd() may be read directly. Returns how many, or a negative errno. */
ssize_t link_pass_on(struct link *link, int fd, size_t most);

/* The error for a connection that has ended too early. */
int link_lost(struct error *err);

/* The plan that Run's parameters would get. Fails if the supervisor would refuse them. */
int link_explain(struct link *link, json_t *request, json_t **ret_plan, struct error *err);
