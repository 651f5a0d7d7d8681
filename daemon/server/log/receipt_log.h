/* The receipt log under --state-dir, and the memory of caller-chosen ids that it backs. */
#pragma once

#include "lib/policy/config.h"

#include <event2/event.h>
#include <jansson.h>

struct receipt_log;
struct refusal_count;
struct log_entry; /* a call that has begun and not ended */

/* Gives a new descriptor of the folder that is at STATE/receipts or STATE/index now, or a negative
 * errno. It creates the folder if that is missing, holds the lock on it, and makes it and its
 * regular files this process's own. The log calls it at any time, but not from background work. */
enum log_folder { LOG_RECEIPTS, LOG_INDEX };
typedef int log_folder_fn(enum log_folder folder, struct error *err);

/* A call or session that has outlived the last server. `entry` is set if the log has it open. */
struct log_claim {
    uid_t uid;
    const char *id;
    bool is_session;
    struct log_entry *entry;
};

struct log_claims {
    struct log_claim *items;
    size_t count;
};

/* Skips what is damaged, and logs the calls that a crashed predecessor left open as `interrupted`,
 * but for those in `claims` (may be NULL). `state_dir` is only for messages. */
int receipt_log_open(struct event_base *base, const char *state_dir, log_folder_fn *open_folder,
                     const struct config *config, const struct log_claims *claims,
                     struct receipt_log **ret_log, struct error *err);
void receipt_log_configure(struct receipt_log *log, const struct config *config); /* on reload */
void receipt_log_close(struct receipt_log *log); /* syncs; call after background_finish */

/* Whether a new call may use this caller-chosen id: EEXIST if it began or ended within the window,
 * EAGAIN if the caller has too many ids in the window. */
int receipt_log_check_id(struct receipt_log *log, uid_t uid, const char *id, struct error *err);

/* When a call has to wait, and before it is launched. `if_crashed` (borrowed) is its receipt should
 * the server die. Reserves room for the real one; ENOSPC or EAGAIN refuses the call. `*entry`
 * is NULL at first, and is replaced on success. */
int receipt_log_queue(struct receipt_log *log, json_t *if_crashed, bool chosen_id,
                      struct log_entry **entry, struct error *err);
int receipt_log_begin(struct receipt_log *log, json_t *if_crashed, bool chosen_id,
                      struct log_entry **entry, struct error *err);

/* The call was refused after all: it leaves no receipt, and its id is free. Frees `entry`. */
void receipt_log_void(struct receipt_log *log, struct log_entry *entry);

/* Writes `receipt` (borrowed; it holds no output yet) before the reply is sent. Frees `entry`. */
int receipt_log_end(struct receipt_log *log, struct log_entry *entry, json_t *receipt,
                    struct error *err);

/* What cannot be written is lost, and calls go on. */
void receipt_log_count_refusals(struct receipt_log *log, const struct refusal_count *counts,
                                size_t count);

/* GetReceipt, ReadReceipts and GetUsage, with their unchecked parameters (borrowed), for caller
 * `uid`. `answer` is called exactly once, perhaps before these return, with a reply that it then
 * owns or with NULL and an error. */
typedef void log_answer_fn(void *data, json_t *reply, const struct error *err);
void receipt_log_get(struct receipt_log *log, uid_t uid, json_t *parameters, log_answer_fn *answer,
                     void *data);
void receipt_log_read(struct receipt_log *log, uid_t uid, json_t *parameters, log_answer_fn *answer,
                      void *data);
void receipt_log_usage(struct receipt_log *log, uid_t uid, json_t *parameters,
                       log_answer_fn *answer, void *data);
