/* What the gateway and the shell share inside the parser process: the client's streams, the log,
 * and the jails that are running. */
#pragma once

#include "client/mcp/broker.h"
#include "client/mcp/message.h"
#include "client/mcp/stream.h"

#include <sys/queue.h>

#define MCP_CALLS_MAX 16      /* jails that run one call each, at a time; more calls wait */
#define MCP_REQUESTS_MAX 1024 /* unanswered, in either direction */
#define MCP_BACKLOG_MAX (2 * MCP_MESSAGE_MAX) /* bytes that wait for one reader */

struct mcp_session {
    /* Set by the owner. on_message gets batches, requests, notifications and responses. */
    int receipt_fd;
    bool stats;
    void (*on_message)(void *owner, const struct mcp_message *message);
    void (*on_close)(void *owner); /* the client's input has ended: wind the jails down */
    void *owner;

    struct event_base *base;
    int control_fd;
    struct mcp_writer *out, *log;
    LIST_HEAD(, mcp_jail) jails;
    uint64_t last_serial;
    struct error told; /* the toolchains' notice that a receipt had last */
    bool closing, aborted;
    bool splits_batch_errors; /* the client's revision expects an id in every error */
    struct span batch;        /* the client's, while on_message has it */
};

int mcp_session_init(struct mcp_session *session, int control_fd);
/* Returns once the client has gone and no jail is left. */
void mcp_session_run(struct mcp_session *session);
void mcp_session_check_end(void *session); /* after anything that may have brought that about */

/* `holder` is the params or the result of an initialize. */
void mcp_session_note_revision(struct mcp_session *session, struct span holder);

/* In the older revisions, the error for a whole batch becomes one for each request. */
void mcp_session_send(struct mcp_session *session, char *owned_text);
void mcp_session_log(struct mcp_session *session, const char *format, ...) PRINTF(2);

/* Called once, with a receipt or else the cause; the jail is freed afterwards. What it adds to the
 * receipt goes to the --receipt file. */
typedef void mcp_jail_end_fn(void *owner, json_t *receipt, const struct error *err);

/* NULL on failure. The caller takes the pipes in `ret_fds`. */
struct mcp_jail *mcp_jail_start(struct mcp_session *session, size_t request, struct span command,
                                int ret_fds[MCP_FD_COUNT], mcp_jail_end_fn *on_end, void *owner,
                                struct error *err);
void mcp_jail_cancel(struct mcp_jail *jail);
void mcp_jail_cancel_all(struct mcp_session *session);

/* The same for a server's jail, whose labels say what it is for and why it was stopped. */
struct mcp_jail *mcp_jail_start_as(struct mcp_session *session, size_t request, struct mcp_tag tag,
                                   int ret_fds[MCP_FD_COUNT], mcp_jail_end_fn *on_end, void *owner,
                                   struct error *err);
void mcp_jail_stop(struct mcp_jail *jail, enum mcp_stop stop);

/* Both wait for the supervisor, and fail if the jail is ending. */
int mcp_jail_claim(struct mcp_jail *spare, struct mcp_tag tag);
int mcp_jail_look(struct mcp_jail *jail, struct mcp_shortage *ret_shortage);

/* For an order whose last reply is no receipt, or one that is recorded elsewhere. The earlier
 * replies are added to that one as the array "parts". */
void mcp_jail_only_asks(struct mcp_jail *jail);

/* A string of the receipt; empty if absent. */
const char *mcp_receipt_text(const json_t *object, const char *key);
/* Prints its denials and warnings, a line each. */
void mcp_receipt_print_notes(const json_t *receipt, FILE *stream);
/* Adds it to the --receipt file, unless `fd` is -1. Returns 0 or a negative errno. */
int mcp_receipt_write(int fd, const json_t *receipt);
