/* One command, from its request to its one receipt or refusal. Its jail, or its job in a session,
 * is another object, and a connection only subscribes to it. */
#pragma once

#include "daemon/server/admission/queue.h"
#include "daemon/server/jails/checks.h"
#include "daemon/server/jails/pool.h"
#include "daemon/server/log/writer.h"
#include "daemon/server/receipts/result.h"
#include "daemon/server/sessions/job.h"
#include "daemon/server/sessions/kept.h"
#include "daemon/server/streams/streams.h"
#include "lib/hints/excerpt.h"

/* It goes only forward, and may skip any. Those up to COMMAND_KILLED have a deadline. */
enum command_state {
    COMMAND_QUEUED,
    COMMAND_LAUNCHING, /* its jail is built, and its beginning is logged */
    COMMAND_RUNNING,
    COMMAND_STOPPING, /* it has its grace period */
    COMMAND_KILLED,   /* or has failed */
    COMMAND_CLOSING,  /* its jail's proxy ends */
    COMMAND_DRAINING, /* the rest of its output is read */
    COMMAND_LOGGING,  /* its receipt is written, or its beginning is taken back */
    COMMAND_REPLYING, /* the output is added to the receipt */
};

/* Called from the event loop. Either of the last two is called once, and last. */
struct subscriber {
    void (*started)(void *data, const char *id); /* NULL, like the next, unless it is streamed */
    bool (*output)(void *data, const char *name, const void *bytes, size_t size); /* see output.h */
    void (*ended)(void *data, json_t *receipt, size_t output_bytes); /* takes it; as encoded */
    void (*refused)(void *data, const struct error *err);
    void *data;
};

struct command {
    struct name name;
    enum command_state state;
    struct result result;
    struct subscriber subscriber;
    bool chosen_id;
    json_t *labels;
    unsigned relabelings;
    size_t queued_label_bytes;
    json_t *parameters; /* without stdin; kept while it waits, for a reload to check again */
    struct pack spec;   /* a command_spec */
    size_t charged_bytes;

    struct ticket ticket;
    struct event *deadline;
    struct log_call *log;
    bool is_logged;   /* as launched, so its tool may run */
    bool log_refused; /* whatever else has happened, it has no receipt */
    bool log_stalled; /* its refusal cannot wait for the log */
    struct jail *jail;
    struct job *job;
    struct jail_facts *facts; /* of either, until the command leaves it */
    enum jail_source source;
    struct checks checks;
    struct streams streams;
    struct excerpt out_excerpt, err_excerpt; /* for its hints */
    unsigned open_outputs;                   /* while it drains */
    struct turn abandon;
    json_t *receipt;

    /* In a session. */
    struct session *session;
    bool is_roots_visit; /* root runs it in another caller's session */
    struct session_user user;
    struct saved_command *saved;
    bool detaches; /* its subscriber hears only of its start, and `kept` gets the output */
    struct kept *kept;

    TAILQ_ENTRY(command) link;
};

/* Fails if the request is refused at once; the subscriber then hears nothing. `session` is the one
 * that the request names, or NULL. */
int command_submit(struct caller *caller, struct session *session, json_t *parameters,
                   struct passed_fds *passed, struct subscriber subscriber,
                   struct command **ret_command, struct error *err);

/* Takes up a command that an earlier server has left in a session. */
void command_adopt(struct session *session, struct saved_command *saved,
                   const struct log_claim *claim);

/* From its jail or job. */
void command_hear(struct command *command, enum jail_event event);

/* The command ends later, from the event loop. Both return false if it was ending already. */
bool command_stop(struct command *command, enum stop stop);
bool command_cancel(struct command *command, uid_t by, const char *reason);

/* Adds or replaces labels, of a command that is in no session and has no receipt yet. */
int command_relabel(struct command *command, json_t *labels, struct error *err);

/* Its subscriber's client has gone. It is canceled in its tenant's turn. */
void command_abandon(struct command *command);

/* Its subscriber takes output again. */
void command_resume(struct command *command);

/* After a reload: holds each waiting command against the new settings, and admits what fits. */
void commands_review_waiting(void);
