/* What the next server needs to know of a session. It is a mapped memfd, of which the monitor holds
 * a copy, so every change is there at once and a crash loses none.
 *
 * A later release has to read this. A change to it takes a new SESSION_VERSION. */
#pragma once

#include "daemon/server/receipts/result.h"
#include "proto/job.h"

#include <jansson.h>

#define SAVED_COMMANDS_MAX 255 /* those under way, and those whose output is kept */
#define SAVED_LIMITS 16
#define KEPT_BYTES_MAX (16 * MIB)

/* The figures that add up. */
struct bill {
    int64_t cpu_usec, user_usec, system_usec, read_bytes, written_bytes, wall_usec;
};

enum saved_state { SAVED_FREE, SAVED_RUNNING, SAVED_ENDED };
enum saved_input { INPUT_ENDED, INPUT_INLINE, INPUT_STREAM };

/* The part of a struct result that no later fact changes, and why it is being stopped. */
struct saved_result {
    char id[REQUEST_ID_MAX + 1];
    uint32_t is_chosen_id, labels_size;
    uint32_t stop, is_sessions_stop;
    int64_t canceled_by;
    uint64_t received_usec, launched_usec, started_usec, started_at_usec;
    int64_t limits[SAVED_LIMITS];
    struct bill billed; /* a session's: by its commands */
    struct denial_counts denials;
};

struct saved_command {
    uint32_t state, input;
    uint32_t has_terminal, is_passed[2], lost_output;
    uint64_t job;
    char program[PROGRAM_MAX + 1];
    struct saved_result result;
    uint64_t kept_size;     /* of its ring; 0 if it is not detached */
    uint64_t kept_bytes[2]; /* of stdout and stderr, from the first on */
};

struct saved_session {
    uint32_t version;
    uint32_t is_paused, umask, texts_size;
    uint32_t grants_slot, grants_sizes[2];
    uint32_t is_own_policy, needs_any_policy, has_fatal_calls;
    uint8_t commands_used; /* none lies at or above this; so the other pages stay untouched */
    int64_t idle_usec, command_timeout_usec;
    uint64_t idle_since_usec; /* 0 while it is in use */
    uint64_t last_job, proxy;
    char tenant[REQUEST_TENANT_MAX + 1];
    struct saved_result result;
    struct jail_numbers numbers;
    struct stage_spec stage;
    struct confinement confinement;
    bool fatal_calls[FILTER_CALLS_MAX];
    struct identity owner;
    struct traffic billed_traffic;
    struct saved_command commands[SAVED_COMMANDS_MAX];
};

struct saved {
    int fd;
    struct saved_session *session;
};

/* saved_done is needed after either, and saved_open takes `fd`. */
int saved_new(struct saved *saved, struct error *err);
int saved_open(struct saved *saved, int fd, struct error *err);
void saved_done(struct saved *saved);

/* The session's strings, packed. The caller frees what saved_read_texts gives; NULL if it cannot.
 */
int saved_write_texts(const struct saved *saved, const struct pack *texts, struct error *err);
char *saved_read_texts(const struct saved *saved);

/* Its grants, without the values of secrets. Those that are prepared count once committed. */
int saved_prepare_grants(const struct saved *saved, const struct grants *grants, struct error *err);
void saved_commit_grants(const struct saved *saved);
bool saved_read_grants(const struct saved *saved, struct grants *grants);

/* These two go by `command`, or by the session itself if that is NULL. */
int saved_write_result(const struct saved *saved, struct saved_command *command,
                       const struct result *result, const json_t *labels, struct error *err);
json_t *saved_read_labels(const struct saved *saved, struct saved_command *command); /* or NULL */

void saved_read_result(const struct saved_result *from, struct result *result,
                       struct limits *limits);
void saved_note_stop(struct saved_result *saved, const struct result *result);

/* A free place, cleared; or NULL. It counts once its `state` is set. */
struct saved_command *saved_find_room(const struct saved *saved);
void saved_free_command(const struct saved *saved, struct saved_command *command);

/* Maps 2 * KEPT_BYTES_MAX bytes that are this command's; NULL if it cannot. */
void *saved_map_output(const struct saved *saved, const struct saved_command *command);
