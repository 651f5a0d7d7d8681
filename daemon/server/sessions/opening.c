/* A session's way from its request to being open, or refused. */

#include "daemon/server/admission/environment.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/jails/pool.h"
#include "daemon/server/receipts/receipt.h"
#include "daemon/server/sessions/restore.h"
#include "daemon/server/sessions/staging.h"
#include "proto/platform.h"

#include <errno.h>

/* The refusal waits for the log, or a crash would leave a receipt for it. */
void opening_refuse(struct session *session, const struct error *err)
{
    session->result.failure.error = *err;
    session->state = SESSION_LOGGING;
    evtimer_del(session->deadline);
    if (session->jail)
        jail_discard(session->jail);
    session->jail = NULL;
    log_call_end(session->log, NULL);
}

/* From here on, this server knows no more of the session than the next one would. */
static void open_if_ready(struct session *session)
{
    struct saved_session *saved = session->saved.session;
    struct jail *jail = session->jail;
    struct error err;

    if (!session->is_logged || jail->state != JAIL_OPEN)
        return;
    jail->facts.knows_memory = true; /* one that was adopted is, once its pid 1 has said so */
    saved->confinement = jail->facts.confinement;
    saved->proxy = proxy_handle(jail->proxy);
    saved->result.started_usec = now_usec();
    if (session_restore(session, &err) < 0 || jail_keep(jail, session->saved.fd, &err) < 0) {
        opening_refuse(session, &err);
        return;
    }
    jail_replace_permit(jail, session->permit);
    session_begin(session);
    session_answer(session, NULL);
}

void opening_hear_jail(struct session *session, enum jail_event event)
{
    const struct failure *failure = &session->jail->failure;
    struct error err = failure->error;

    if (event == JAIL_STARTED) {
        open_if_ready(session);
        return;
    }
    if (event == JAIL_WAITING) {
        timer_set(session->deadline, jail_patience_usec(session->jail));
        return;
    }
    if (event == JAIL_FORBIDDEN)
        error_set(&err, EINVAL, "the policy's system call list is too narrow for a session");
    else if (event != JAIL_FAILED || failure->kind != FAILURE_REFUSED)
        error_set(&err, EIO, "the jail could not be set up: %s",
                  event == JAIL_FAILED ? failure->error.message : "a process that built it died");
    opening_refuse(session, &err);
}

static void on_begin_logged(void *data, bool queued UNUSED, const struct error *err)
{
    struct session *session = data;

    session->is_logged = !err;
    if (session->state != SESSION_OPENING)
        return;
    if (err)
        opening_refuse(session, err);
    else
        open_if_ready(session);
}

static int take_request(struct session *session, struct caller *caller,
                        const struct request *request, struct error *err)
{
    struct result *result = &session->result;
    AUTO_STRV struct strv env = { 0 };

    if (!platform.traits.is_lasting)
        return error_set(err, EINVAL, "a session needs a supervisor that lasts; start tooljaild");
    if (permit_new(caller, request, &session->permit, err) < 0)
        return -err->code;
    if (request->id && sessions_find(caller->identity.uid, request->id))
        return error_set(err, EEXIST, "a session with the id \"%s\" is open", request->id);
    if (staging_check_free(session->permit, err) < 0)
        return -err->code;
    permit_apply_budgets(session->permit);
    if (account_is_full(session->permit->tenant))
        return account_refuse_full(err);

    name_choose_id(request->id, result->id, sizeof(result->id));
    result->permit = session->permit;
    result->received_usec = result->launched_usec = now_usec();
    result->started_at_usec = realtime_usec();
    session->labels = request->labels ? json_incref(request->labels) : must(json_object());
    environment_make(session->permit, request, &env);
    if (account_check_sessions(session->permit->tenant, err) < 0 ||
        request_check_size(&request->argv, &env, err) < 0)
        return -err->code;
    return session_save(session, request, &env, err);
}

int session_open(struct caller *caller, json_t *parameters, session_answer_fn *answer, void *data,
                 struct session **ret_session, struct error *err)
{
    struct session *session = session_new();
    struct request request;
    enum jail_source source;
    int r = request_decode_session(parameters, &request, err);

    if (r == 0)
        r = take_request(session, caller, &request, err);
    request_done(&request);
    if (r < 0 || pool_take(session->permit, false, &session->jail, &source, err) < 0) {
        session_free(session);
        return -err->code;
    }
    session_add(session);
    session_await_end(session, answer, data);
    session->jail->owner = session;
    session->jail->tell = session_on_jail_event;
    session->log =
        log_call_new(session->name.uid, session->name.id, request.id != NULL,
                     (struct log_watch){ on_begin_logged, session_on_receipt_logged, session });
    log_call_begin(session->log, receipt_if_crashed(&session->result, session->labels), false);
    timer_set(session->deadline, (uint64_t)current_settings->config->launch_timeout_usec);
    *ret_session = session;
    return 0;
}
