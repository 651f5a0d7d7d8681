/* The broker's side of `mcp-shell --session`: the session, and all that the parser can ask of it.
 */
#pragma once

#include "client/mcp/broker.h"
#include "lib/base/strv.h"

#define SHELL_FILE_MAX (16 * MIB)

/* An order's text is its subject, a NUL and its body. Without --session there is only the first,
 * whose text is the command. */
enum shell_order {
    SHELL_RUN,        /* a timeout in microseconds, or nothing; the command */
    SHELL_START_JOB,  /* the same */
    SHELL_JOB_OUTPUT, /* a job's id */
    SHELL_STOP_JOB,   /* the same */
    SHELL_READ,       /* a path */
    SHELL_WRITE,      /* a path; the content */
    SHELL_LIST,       /* a path */
    SHELL_RENEW,      /* replaces a session that has ended; always fails, with the news */
};

struct shell_orders {
    /* Settings. The broker's one request is OpenSession's. */
    struct mcp_broker *broker;
    const char *socket;
    int64_t timeout_usec; /* of a command that names none */
    int64_t idle_usec;
    bool stats;

    char *session;
    int keeper;
    struct strv jobs;
    struct error notice;
};

int shell_orders_open(struct shell_orders *orders, struct error *err);
void shell_orders_close(struct shell_orders *orders);

/* A broker's `compose`. */
int shell_orders_compose(void *orders, const char *id, size_t order, struct span text,
                         struct mcp_question *ret_question, struct error *err);

/* shell_keeper.c. Starts a process that closes the session once the returned pipe has been closed,
 * so that a server which is killed leaves none behind. */
int shell_keeper_start(const char *socket, const char *session, struct error *err);
