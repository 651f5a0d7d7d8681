/* The Varlink methods. */
#pragma once

#include "daemon/server/sessions/session.h"
#include "daemon/server/wire/connection.h"

connection_handler methods_dispatch;
const char *methods_name(size_t index); /* of all but Run, and then NULL */

/* Each answers the connection, or returns a failure for the dispatcher to send. */
typedef int method_fn(struct connection *connection, json_t *parameters, struct error *err);
typedef int method_call_fn(struct connection *connection, const struct varlink_call *call,
                           struct error *err);

/* method_run.c */
int method_run(struct connection *connection, const struct varlink_call *call,
               struct passed_fds *passed, struct error *err);
json_t *started_reply(const char *id);
bool send_output(void *connection, const char *name, const void *bytes,
                 size_t size); /* false: congested */

/* method_attach.c */
method_fn method_attach;

/* methods_sessions.c. session_for_work gives the session that "session" and "callerUid" name, if it
 * takes work from this caller now; or NULL with the refusal. count_refusal_of_work
 * is for Run and OpenSession: should they fail, that counts against their tenant. */
method_fn method_open_session, method_list_sessions, method_pause_session, method_resume_session,
    method_update_session, method_close_session;
void count_refusal_of_work(struct connection *connection, const json_t *parameters);
struct session *session_for_work(struct connection *connection, const json_t *parameters,
                                 struct error *err);

/* methods_stages.c */
int method_on_stage(struct connection *connection, const struct varlink_call *call,
                    enum stage_verb verb, struct error *err);

/* methods_files.c */
method_call_fn method_read_file, method_write_file, method_connect;
method_fn method_stat_file, method_list_files, method_make_folder, method_remove_file;

/* methods_calls.c. owner_named gives the caller's uid, or the one that root names in "callerUid".
 */
int owner_named(struct connection *connection, const json_t *parameters, uid_t *ret_uid,
                struct error *err);
method_fn method_input, method_resize, method_signal, method_cancel, method_update_call,
    method_list, method_get_receipt, method_read_receipts, method_get_usage, method_get_metrics;
/* methods_explain.c */
method_fn method_get_policies, method_explain;
json_t *text_array(const struct strv *list);
json_t *describe_secrets(const struct grants *grants); /* without their values */
