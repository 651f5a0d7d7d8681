/* The main loop's side of the receipt log. The log itself lives on a thread of its own, so that a
 * disk that stalls holds up only those who wait for a record. All is done in the order asked.
 *
 * Where the platform keeps no log, every write succeeds at once. */
#pragma once

#include "daemon/server/log/receipt_log.h"

/* Waits for the recovery. */
int log_writer_open(const struct config *config, const struct log_claims *claims,
                    struct error *err);
void log_writer_configure(const struct config *config);
void log_writer_close(void); /* waits for all that was asked, and syncs */

/* One call's records. The functions are called from the main loop, never from inside this file's;
 * `err` is NULL after a success. */
struct log_call;
struct log_watch {
    void (*begun)(void *data, bool queued, const struct error *err);
    void (*ended)(void *data, const struct error *err);
    void *data;
};

struct log_call *log_call_new(uid_t uid, const char *id, bool chosen_id, struct log_watch watch);
struct log_call *log_call_resume(const struct log_claim *claim, bool chosen_id,
                                 struct log_watch watch);

/* Takes `if_crashed`, which must share no value with any other. Once this has failed, as for an id
 * that was used, nothing more of the call is logged. */
void log_call_begin(struct log_call *call, json_t *if_crashed, bool queued);

/* The same for one that has begun. If this fails, the older receipt stands. */
void log_call_update(struct log_call *call, json_t *if_crashed);

/* Each frees `call`. After log_call_void no function of its watch is called. `receipt` is the
 * log's until `ended`; without one, the call is taken back. */
void log_call_end(struct log_call *call, json_t *receipt);
void log_call_void(struct log_call *call);

/* The count is written within a second, and before any later GetUsage. */
void log_writer_count_refusal(uid_t uid, const char *tenant, const char *error);

/* Runs receipt_log_get, _read or _usage. `parameters` are borrowed. */
typedef void log_query_fn(struct receipt_log *log, uid_t uid, json_t *parameters,
                          log_answer_fn *answer, void *data);
int log_writer_query(log_query_fn *query, uid_t uid, const json_t *parameters,
                     log_answer_fn *answer, void *data, struct error *err);
