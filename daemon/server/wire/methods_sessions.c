/* The methods that open, list, pause, update and close sessions. A caller has only its own; root
 * has all.
 */

#include "daemon/server/base/loop.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/log/refusals.h"
#include "daemon/server/receipts/receipt.h"
#include "daemon/server/sessions/billing.h"
#include "daemon/server/sessions/regrant.h"
#include "daemon/server/wire/methods.h"
#include "lib/text/timestamp.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <stdlib.h>

#define FREEZE_PAUSE_USEC (2 * USEC_PER_MSEC)
#define FREEZE_USEC (5 * USEC_PER_SEC)

/* Root needs no callerUid for an id that the server made: no caller can have planted that. */
static struct session *find_by_made_id(const char *id)
{
    struct session *session;

    TAILQ_FOREACH (session, &sessions, link)
        if (!session->saved.session->result.is_chosen_id && str_equal(session->name.id, id))
            break;
    return session;
}

static struct session *session_named(struct connection *connection, const json_t *parameters,
                                     struct error *err)
{
    const char *id = field_string(parameters, "session", "");
    bool is_root = connection_caller(connection)->identity.uid == 0;
    uid_t uid = 0;

    if (owner_named(connection, parameters, &uid, err) < 0)
        return NULL;
    struct session *session = sessions_find(uid, id);
    if (!session && is_root && !json_is_integer(json_object_get(parameters, "callerUid")))
        session = find_by_made_id(id);
    if (!session) {
        error_set(err, ESRCH, "no session with the id \"%.128s\" is open", id);
        error_of_kind(err, ERROR_NO_SESSION);
    }
    return session;
}

static void count_refusal(uid_t uid, const char *tenant, const char *error_name)
{
    metrics_count_tenants_refusal(server_metrics(), uid, tenant);
    log_writer_count_refusal(uid, tenant, error_name);
}

void count_refusal_of_work(struct connection *connection, const json_t *parameters)
{
    struct refusal_counter counter = { count_refusal,
                                       .uid = connection_caller(connection)->identity.uid };
    const char *tenant = field_string(parameters, "tenant", "default");
    struct error ignored;

    if (json_is_string(json_object_get(parameters, "session"))) {
        const struct session *session = session_named(connection, parameters, &ignored);
        counter.uid = session ? session->name.uid : counter.uid;
        tenant = session ? session->permit->tenant_name : OTHER_TENANTS;
    }
    snprintf(counter.tenant, sizeof(counter.tenant), "%s",
             stage_name_is_valid(tenant) ? tenant : OTHER_TENANTS);
    connection_count_refusal(connection, counter);
}

static bool has_group(const struct identity *who, gid_t group)
{
    for (size_t i = 0; i < who->group_count; i++)
        if (who->groups[i] == group)
            return true;
    return who->gid == group;
}

/* A session has its opener's rights to files, which another process of that uid may lack. */
static bool has_rights_of(const struct identity *who, const struct identity *owner)
{
    bool has_all = who->uid == owner->uid && !owner->acts_as_owner && has_group(who, owner->gid);

    for (size_t i = 0; has_all && i < owner->group_count; i++)
        has_all = has_group(who, owner->groups[i]);
    return has_all || who->acts_as_owner;
}

static int check_worker(struct connection *connection, const struct session *session,
                        struct error *err)
{
    if (commands_are_refused)
        return error_set(err, ESHUTDOWN, "the supervisor is stopping");
    if (!has_rights_of(&connection_caller(connection)->identity,
                       &session->permit->caller->identity))
        return error_set(err, EPERM,
                         "the session was opened with groups or capabilities that you lack");
    return 0;
}

struct session *session_for_work(struct connection *connection, const json_t *parameters,
                                 struct error *err)
{
    struct session *session = session_named(connection, parameters, err);

    if (!session || session_check_ready(session, err) < 0 ||
        check_worker(connection, session, err) < 0)
        return NULL;
    return session;
}

static void on_opened(void *connection, const char *id, json_t *receipt UNUSED,
                      const struct error *err)
{
    if (err)
        connection_fail(connection, err);
    else
        connection_reply(connection, must(json_pack("{ss}", "session", id)));
}

static void on_opener_gone(void *session)
{
    session_stop(session, STOP_CANCELED, -1);
}

int method_open_session(struct connection *connection, json_t *parameters, struct error *err)
{
    struct session *session = NULL;

    count_refusal_of_work(connection, parameters);
    if (commands_are_refused)
        return error_set(err, ESHUTDOWN, "the supervisor is stopping");
    if (session_open(connection_caller(connection), parameters, on_opened, connection, &session,
                     err) < 0)
        return -err->code;
    connection_watch(connection,
                     (struct connection_watch){ .hung_up = on_opener_gone, .data = session });
    return 0;
}

static json_t *describe(const struct session *session)
{
    const struct session_user *user;
    const char *state = session->state == SESSION_OPENING   ? "opening"
                        : session->state != SESSION_OPEN    ? "closing"
                        : session->saved.session->is_paused ? "paused"
                        : LIST_EMPTY(&session->users)       ? "idle"
                                                            : "running";
    const char *stage = session->permit->spec.stage.name;
    int count = 0;

    LIST_FOREACH (user, &session->users, link)
        count += user->log_usage != NULL;
    return must(json_pack("{ss ss sI ss so ss ss si sI so so ss?}", "id", session->name.id,
                          "tenant", session->permit->tenant_name, "callerUid",
                          (json_int_t)session->name.uid, "policy", session->permit->policy->name,
                          "labels", json_deep_copy(session->labels), "state", state, "startedAt",
                          timestamp_format(session->result.started_at_usec).text, "commands", count,
                          "idleTimeoutUsec", (json_int_t)session->saved.session->idle_usec,
                          "limits", receipt_limits(&session->permit->limits), "usage",
                          billing_live_usage(session), "stage", stage[0] ? stage : NULL));
}

int method_list_sessions(struct connection *connection, json_t *parameters,
                         struct error *err UNUSED)
{
    const char *tenant = field_string(parameters, "tenant", NULL);
    uid_t uid = connection_caller(connection)->identity.uid;
    json_t *list = must(json_array());
    const struct session *session;

    TAILQ_FOREACH (session, &sessions, link)
        if ((uid == 0 || session->name.uid == uid) &&
            (!tenant || str_equal(session->permit->tenant_name, tenant)))
            json_array_append_new(list, describe(session));
    connection_reply(connection, must(json_pack("{so}", "sessions", list)));
    return 0;
}

/* The kernel freezes in its own time, and the reply waits for that. */
struct freezing {
    struct connection *connection;
    struct session *session;
    struct session_user user;
    struct event *timer;
    uint64_t due_usec;
};

static void on_freezing(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct freezing *freezing = data;
    struct session *session = freezing->session;
    bool is_done = session->state != SESSION_OPEN || !session->saved.session->is_paused ||
                   leaf_is_frozen(session->jail->leaf);
    struct error err;

    if (!is_done && now_usec() < freezing->due_usec) {
        timer_set(freezing->timer, FREEZE_PAUSE_USEC);
        return;
    }
    if (is_done)
        connection_reply(freezing->connection, must(json_object()));
    else if (error_set(&err, EAGAIN,
                       "a process of the session waits in the kernel, and is not frozen yet"))
        connection_fail(freezing->connection, &err);
    session_leave(session, &freezing->user);
    event_drop(&freezing->timer);
    free(freezing);
}

static void ignore_stop(void *data UNUSED, const struct result *of_session UNUSED)
{
}

static struct session *set_paused(struct connection *connection, const json_t *parameters,
                                  bool pause, struct error *err)
{
    struct session *session = session_named(connection, parameters, err);

    if (session && session->state != SESSION_OPEN)
        session_check_ready(session, err);
    else if (session && session_pause(session, pause, err) == 0)
        return session;
    return NULL;
}

int method_pause_session(struct connection *connection, json_t *parameters, struct error *err)
{
    struct session *session = set_paused(connection, parameters, true, err);

    if (!session)
        return -err->code;
    struct freezing *freezing = must_calloc(1, sizeof(*freezing));
    *freezing = (struct freezing){ .connection = connection,
                                   .session = session,
                                   .user.stop = ignore_stop,
                                   .timer = timer_new(on_freezing, freezing),
                                   .due_usec = now_usec() + FREEZE_USEC };
    session_use(session, &freezing->user);
    timer_set(freezing->timer, 0);
    return 0;
}

int method_resume_session(struct connection *connection, json_t *parameters, struct error *err)
{
    struct session *session = set_paused(connection, parameters, false, err);
    struct session_user user;

    if (!session)
        return -err->code;
    session_use(session, &user); /* its idle time starts anew */
    session_leave(session, &user);
    connection_reply(connection, must(json_object()));
    return 0;
}

static void on_updated(void *connection, const struct grants *grants, const struct error *err)
{
    if (err)
        connection_fail(connection, err);
    else
        connection_reply(
            connection,
            must(json_pack("{so so so}", "allowHosts", text_array(&grants->hosts), "allowRequests",
                           text_array(&grants->requests), "secrets", describe_secrets(grants))));
}

int method_update_session(struct connection *connection, json_t *parameters, struct error *err)
{
    struct session *session = session_named(connection, parameters, err);

    if (!session || check_worker(connection, session, err) < 0)
        return -err->code;
    regrant_start(session, parameters, on_updated, connection);
    return 0;
}

static void on_closed(void *connection, const char *id UNUSED, json_t *receipt,
                      const struct error *err)
{
    if (receipt)
        connection_reply(connection, must(json_pack("{so}", "receipt", json_deep_copy(receipt))));
    else
        connection_fail(connection, err);
}

int method_close_session(struct connection *connection, json_t *parameters, struct error *err)
{
    struct session *session = session_named(connection, parameters, err);

    if (!session)
        return -err->code;
    session_await_end(session, on_closed, connection);
    session_stop(session, STOP_CANCELED, connection_caller(connection)->identity.uid);
    return 0;
}
