#include "daemon/server/sessions/restore.h"

#include "daemon/server/admission/permit_network.h"
#include "daemon/server/base/log.h"
#include "daemon/server/sessions/job.h"
#include "daemon/server/sessions/kept.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SAVED_RULES_BYTES_MAX (256 * KIB)

/* They serve only for hints, so a session with very many does without. */
static void save_rules(const struct permit *permit, struct pack *texts)
{
    const struct jail_spec *spec = &permit->spec;

    if (permit->packed_spec.size > SAVED_RULES_BYTES_MAX)
        return;
    pack_string(texts, spec->workspace_at ? spec->workspace_at : "");
    for (size_t i = 0; i < spec->rule_count; i++) {
        pack_bytes(texts, (uint8_t[]){ spec->rules[i].kind, spec->rules[i].flags }, 2);
        pack_string(texts, spec->rules[i].path);
    }
}

static void restore_rules(struct unpack *texts, struct jail_spec *spec)
{
    if (texts->left > 0)
        spec->workspace_at = must_strdup(unpack_string(texts));
    while (texts->left > 0 && !texts->bad) {
        uint8_t head[2];
        unpack_bytes(texts, head, sizeof(head));
        const char *path = unpack_string(texts);
        texts->bad |= head[0] >= RULE_KINDS || spec->rule_count == RULES_MAX;
        if (!texts->bad)
            jail_spec_add_rule(spec, head[0], path, "", head[1]);
    }
}

int session_save(struct session *session, const struct request *request, const struct strv *env,
                 struct error *err)
{
    const struct permit *permit = session->permit;
    const struct identity *owner = &permit->caller->identity;
    struct pack texts = { 0 };

    if (saved_new(&session->saved, err) < 0)
        return -err->code;
    struct saved_session *saved = session->saved.session;
    saved->umask = (uint32_t)request->umask;
    saved->is_own_policy = permit->is_own_policy;
    saved->needs_any_policy = permit->needs_any_policy;
    saved->has_fatal_calls = permit->filter->has_fatal;
    saved->idle_usec = request->idle_usec;
    saved->command_timeout_usec = permit->policy->limits.value[LIMIT_TIMEOUT];
    saved->result.is_chosen_id = request->id != NULL;
    saved->numbers = permit->spec.n;
    saved->stage = permit->spec.stage;
    memcpy(saved->tenant, permit->tenant_name, sizeof(saved->tenant));
    memcpy(saved->fatal_calls, permit->filter->fatal, sizeof(saved->fatal_calls));
    saved->owner = *owner;

    if (permit->spec.n.proxy) {
        if (saved_prepare_grants(&session->saved, &permit->grants, err) < 0)
            return -err->code;
        saved_commit_grants(&session->saved);
    }
    pack_string(&texts, permit->policy->name);
    pack_string(&texts, permit->policy->digest);
    pack_string(&texts, permit->policy->base ? permit->policy->base : "");
    pack_strv(&texts, &permit->spec.read_roots);
    pack_strv(&texts, &permit->spec.write_roots);
    pack_string(&texts, request->cwd);
    pack_strv(&texts, env);
    save_rules(permit, &texts);
    int r = saved_write_texts(&session->saved, &texts, err);
    free(texts.data);
    return r < 0
               ? r
               : saved_write_result(&session->saved, NULL, &session->result, session->labels, err);
}

/* It has no caller's process: the jail is built. Its policy has the defaults of the session's
 * commands. */
static struct permit *restore_permit(const struct saved_session *saved, const struct limits *limits,
                                     struct unpack *texts)
{
    struct permit *permit = permit_ref(must_calloc(1, sizeof(*permit)));
    struct policy *policy = must_calloc(1, sizeof(*policy));
    struct error ignored;

    policy->name = must_strdup(unpack_string(texts));
    snprintf(policy->digest, sizeof(policy->digest), "%s", unpack_string(texts));
    policy->base = must_strdup(unpack_string(texts));
    unpack_strv(texts, &permit->spec.read_roots);
    unpack_strv(texts, &permit->spec.write_roots);
    policy->limits = *limits;
    policy->limits.value[LIMIT_TIMEOUT] = saved->command_timeout_usec;
    memcpy(permit->tenant_name, saved->tenant, REQUEST_TENANT_MAX);
    permit->caller = caller_new(&(struct caller_event){ .identity = saved->owner }, -1);
    permit->tenant = account_of_tenant(permit->caller->account, permit->tenant_name);
    permit->settings = settings_ref(current_settings);
    permit->ceiling = permit_tenants_ceiling(permit->caller, permit->tenant_name, &ignored);
    permit->policy = permit->own_policy = policy;
    permit->is_own_policy = saved->is_own_policy;
    permit->needs_any_policy = saved->needs_any_policy;
    permit->limits = *limits;
    permit->spec.n = saved->numbers;
    permit->spec.stage = saved->stage;
    return permit;
}

int session_restore(struct session *session, struct error *err)
{
    const struct saved_session *saved = session->saved.session;
    AUTO_FREE char *bytes = saved_read_texts(&session->saved);
    struct unpack texts = { .at = bytes, .left = saved->texts_size };
    AUTO_GRANTS struct grants grants = { 0 };
    struct limits limits;

    if (!bytes || saved->owner.group_count > IDENTITY_GROUPS_MAX ||
        !saved_read_grants(&session->saved, &grants))
        return error_set(err, EIO, "its saved state cannot be read");
    json_t *labels = saved_read_labels(&session->saved, NULL);
    if (!labels)
        return error_set(err, EIO, "its labels cannot be read");
    json_decref(session->labels);
    session->labels = labels;
    saved_read_result(&saved->result, &session->result, &limits);
    session->result.idle_usec = saved->idle_usec;

    struct permit *permit = restore_permit(saved, &limits, &texts);
    permit_take_grants(permit, &grants);
    permit_unref(session->permit);
    session->result.permit = session->permit = permit;
    session->cwd = must_strdup(unpack_string(&texts));
    unpack_strv(&texts, &session->env);
    restore_rules(&texts, &permit->spec);
    session->filter.has_fatal = saved->has_fatal_calls;
    memcpy(session->filter.fatal, saved->fatal_calls, sizeof(session->filter.fatal));
    return texts.bad ? error_set(err, EIO, "its saved state is malformed") : 0;
}

struct kept_children {
    struct kept_child *items;
    size_t count;
};

static struct kept_child *find_kept(const struct kept_children *children, uint64_t handle)
{
    for (size_t i = 0; i < children->count; i++)
        if (children->items[i].handle == handle)
            return &children->items[i];
    return NULL;
}

/* While the session can still be left to the log, whose receipts have the labels. */
static int read_commands_labels(struct session *session, struct error *err)
{
    struct saved_session *saved = session->saved.session;

    session->commands_labels = must(json_array());
    for (size_t i = 0; i < saved->commands_used; i++) {
        json_t *labels = saved->commands[i].state == SAVED_RUNNING
                             ? saved_read_labels(&session->saved, &saved->commands[i])
                             : json_null();
        if (json_array_append_new(session->commands_labels, labels) < 0)
            return error_set(err, EIO, "a command's labels cannot be read");
    }
    return 0;
}

/* Whose session it is, is the monitor's word. */
static int adopt(struct session *session, struct kept_child *worker,
                 const struct kept_children *children, struct error *err)
{
    if (saved_open(&session->saved, fd_take(&worker->fds[KEPT_FD_SAVED]), err) < 0 ||
        session_restore(session, err) < 0 || read_commands_labels(session, err) < 0)
        return -err->code;
    const struct saved_session *saved = session->saved.session;
    struct kept_child *proxy = saved->proxy ? find_kept(children, saved->proxy) : NULL;

    if (saved->owner.uid != worker->caller_uid ||
        sessions_find(worker->caller_uid, session->name.id))
        return error_set(err, EIO, "its saved state is another's");
    permit_apply_budgets(session->permit);
    if (jail_adopt(worker, proxy, session->permit, &session->jail, err) < 0)
        return -err->code;
    /* An update may have reached the proxy and not been saved. One that does not listen has ended.
     */
    proxy_send_grants(session->jail->proxy, &session->permit->grants, &(struct error){ 0 });
    session->jail->facts.confinement = saved->confinement;
    session->jail->owner = session;
    session->jail->tell = session_on_jail_event;
    return 0;
}

static void add_claim(struct log_claims *claims, uid_t uid, struct saved_result *saved)
{
    if (claims->count % 64 == 0)
        claims->items =
            must(reallocarray(claims->items, claims->count + 64, sizeof(struct log_claim)));
    saved->id[REQUEST_ID_MAX] = '\0';
    claims->items[claims->count++] = (struct log_claim){ .uid = uid, .id = saved->id };
}

static void claim_all(struct session *session, struct log_claims *claims)
{
    struct saved_session *saved = session->saved.session;

    add_claim(claims, session->name.uid, &saved->result);
    claims->items[claims->count - 1].is_session = true;
    for (size_t i = 0; i < saved->commands_used; i++)
        if (saved->commands[i].state == SAVED_RUNNING)
            add_claim(claims, session->name.uid, &saved->commands[i].result);
}

/* A session that cannot be adopted is ended, and the log gives it the receipt that it has. */
void sessions_adopt(struct log_claims *claims)
{
    struct kept_children children = { 0 };
    struct kept_child child;
    struct error err;

    for (int r; (r = child_adopt(&child, &err)) != 0;) {
        children.items = must(reallocarray(children.items, children.count + 1, sizeof(child)));
        if (r > 0)
            children.items[children.count++] = child;
        else
            log_line(LOG_ERR, "a session cannot go on: %s", err.message);
    }
    for (size_t i = 0; i < children.count; i++) {
        if (children.items[i].fds[KEPT_FD_SAVED] < 0)
            continue; /* a proxy */
        struct session *session = session_new();
        if (adopt(session, &children.items[i], &children, &err) < 0) {
            log_line(LOG_ERR, "a session cannot go on: %s", err.message);
            session_free(session);
            continue;
        }
        session_add(session);
        claim_all(session, claims);
    }
    for (struct kept_child *left = children.items; left < children.items + children.count; left++) {
        if (!child_is_watched(left->handle) && left->fds[0] >= 0)
            child_kill(&(struct child){ .handle = left->handle });
        for (size_t i = 0; i < KEPT_FDS; i++)
            fd_close(&left->fds[i]);
    }
    free(children.items);
}

/* Returns the next session's claim. */
static const struct log_claim *
resume_session(struct session *session, const struct log_claim *claim, command_resume_fn *resume)
{
    struct saved_session *saved = session->saved.session;
    struct result before = session->result;
    bool is_logged = claim->entry != NULL;

    session->log = log_call_resume(claim++, saved->result.is_chosen_id,
                                   (struct log_watch){ NULL, session_on_receipt_logged, session });
    session_begin(session);
    jobs_recall(session);
    for (size_t i = 0; i < saved->commands_used; i++) {
        struct saved_command *command = &saved->commands[i];
        const struct log_claim *own = command->state == SAVED_RUNNING ? claim++ : NULL;
        if (own && own->entry)
            resume(session, command, own);
        else if (command->state != SAVED_FREE)
            kept_restore_ended(session, command);
        else
            saved_free_command(&session->saved, command); /* a crash may have cut that short */
    }
    json_decref(session->commands_labels);
    session->commands_labels = NULL;
    if (before.stop != STOP_NONE)
        session_stop(session, before.stop, before.canceled_by);
    else if (!is_logged || !session->permit->ceiling) /* it can have no receipt, or no budget */
        session_stop(session, STOP_INTERRUPTED, -1);
    return claim;
}

void sessions_resume(const struct log_claims *claims, command_resume_fn *resume)
{
    const struct log_claim *claim = claims->items;
    struct session *session;

    TAILQ_FOREACH (session, &sessions, link)
        claim = resume_session(session, claim, resume);
}
