/* A session's way into its saved state and out of it, and from one server to the next. */
#pragma once

#include "daemon/server/sessions/session.h"

int session_save(struct session *session, const struct request *request, const struct strv *env,
                 struct error *err);

/* Replaces its permit, result, labels, env and cwd with what is saved. */
int session_restore(struct session *session, struct error *err);

/* Takes the sessions that the monitor has kept, before the log is opened. `claims` gets each one,
 * followed by its commands; the caller frees its items. */
void sessions_adopt(struct log_claims *claims);

/* Once the log is open: lets them go on. `resume` takes up a command that has no receipt yet. */
typedef void command_resume_fn(struct session *session, struct saved_command *saved,
                               const struct log_claim *claim);
void sessions_resume(const struct log_claims *claims, command_resume_fn *resume);
