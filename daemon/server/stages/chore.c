#include "daemon/server/stages/chore.h"

#include "daemon/server/base/background.h"
#include "daemon/server/jails/pool.h"
#include "daemon/server/sessions/staging.h"
#include "daemon/server/streams/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORK_USEC (3600 * USEC_PER_SEC)
#define PIECE_MAX (256 * KIB) /* a longer line is the last, and is parsed off the loop */

struct chore {
    struct permit *permit;
    struct chore_watch watch;
    struct stage_loan loan;
    struct jail *jail;
    struct event *deadline;
    struct pack request;
    int clerks_fds[3];
    struct output output;
    bool has_started, is_over;
    struct error err; /* its code is 0 unless it has failed */

    struct pack lines; /* what has been read and not passed on */
    size_t charged_bytes;
    json_t *reply;
    LIST_ENTRY(chore) link;
};

static LIST_HEAD(, chore) chores;
static size_t count;

static void count_in(const struct chore *chore, int change)
{
    chore->permit->tenant->chores += (size_t)change;
    chore->permit->caller->account->chores += (size_t)change;
    count += (size_t)change;
}

static void chore_free(struct chore *chore)
{
    LIST_REMOVE(chore, link);
    count_in(chore, -1);
    staging_give_back(&chore->loan);
    event_drop(&chore->deadline);
    output_done(&chore->output);
    fd_close(&chore->clerks_fds[STDOUT_FILENO]);
    account_charge(chore->permit->tenant, &chore->charged_bytes, 0);
    permit_unref(chore->permit);
    free(chore->request.data);
    free(chore->lines.data);
    free(chore);
}

static void parse_reply(void *data)
{
    struct chore *chore = data;

    chore->reply = chore->lines.size
                       ? json_loadb(chore->lines.data, chore->lines.size, JSON_ALLOW_NUL, NULL)
                       : json_pack("{s{}}", "parameters");
    json_object_del(chore->reply, "continues");
}

/* The session has its stage back before the caller hears, and may use it at once. */
static void answer(void *data)
{
    struct chore *chore = data;

    if (!chore->err.code && !json_is_object(chore->reply))
        error_set(&chore->err, EIO, "the reply of tooljail-stage is malformed");
    if (chore->err.code) {
        json_decref(chore->reply);
        chore->reply = NULL;
    }
    staging_give_back(&chore->loan);
    chore->watch.ended(chore->watch.data, chore->reply, chore->lines.size,
                       chore->reply ? NULL : &chore->err);
    chore_free(chore);
}

static void on_output_finished(void *data)
{
    struct chore *chore = data;

    if (chore->lines.size > PIECE_MAX && !chore->err.code) {
        background_run(parse_reply, answer, chore);
        return;
    }
    if (!chore->err.code)
        parse_reply(chore);
    answer(chore);
}

static void finish(struct chore *chore)
{
    chore->is_over = true;
    evtimer_del(chore->deadline);
    if (chore->jail)
        jail_discard(chore->jail);
    chore->jail = NULL;
    if (chore->err.code || output_finish(&chore->output))
        on_output_finished(chore);
}

/* It ends from the loop. */
static void fail(struct chore *chore, const struct error *err)
{
    if (chore->err.code || chore->is_over)
        return;
    chore->err = *err;
    timer_set(chore->deadline, 0);
}

/* Passes on every whole line but a last reply, which waits for the worker's end. */
static bool on_output(void *data, const char *name UNUSED, const void *bytes, size_t size)
{
    struct chore *chore = data;
    struct pack *lines = &chore->lines;
    bool wants_more = true;
    struct error err;

    if (lines->size + size > CLERK_REPLY_MAX + PIECE_MAX ||
        (lines->size > PIECE_MAX && account_is_full(chore->permit->tenant))) {
        account_refuse_full(&err);
        chore->err = chore->is_over ? err : chore->err;
        fail(chore, &err);
        return false;
    }
    pack_bytes(lines, bytes, size);
    account_charge(chore->permit->tenant, &chore->charged_bytes, lines->capacity);
    for (const char *end; (end = memchr(lines->data, '\n', MIN(lines->size, PIECE_MAX)));) {
        size_t length = (size_t)(end - lines->data) + 1;
        json_auto_t *reply = json_loadb(lines->data, length, JSON_ALLOW_NUL, NULL);
        json_t *parameters = json_object_get(reply, "parameters");
        if (!json_is_true(json_object_get(reply, "continues")) || !parameters ||
            !chore->watch.continued)
            break;
        wants_more = chore->watch.continued(chore->watch.data, json_incref(parameters));
        memmove(lines->data, end + 1, lines->size -= length);
    }
    return wants_more;
}

static void on_jail_event(struct jail *jail, enum jail_event event)
{
    struct chore *chore = jail->owner;

    if (event == JAIL_STARTED || event == JAIL_WAITING) {
        chore->has_started = event == JAIL_STARTED;
        if (!chore->err.code)
            timer_set(chore->deadline, chore->has_started ? WORK_USEC : jail_patience_usec(jail));
        return;
    }
    if (event == JAIL_FAILED && !chore->err.code)
        chore->err = jail->failure.error;
    else if (!jail->facts.has_report && !chore->err.code)
        error_set(&chore->err, EIO, "the process that worked on the stage has died");
    finish(chore);
}

static void on_deadline(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct chore *chore = data;

    if (!chore->err.code && chore->jail && chore->jail->waits_for_stage)
        jail_refuse_waiting(chore->jail, &chore->err);
    else if (!chore->err.code)
        error_set(&chore->err, ETIMEDOUT, "%s",
                  chore->has_started ? "the work on the stage has taken more than an hour"
                  : chore->jail      ? "the stage was not ready in time; it may be on a hung mount"
                                     : "the processes of the stage's session did not end");
    finish(chore);
}

static int launch(struct chore *chore, struct error *err)
{
    enum jail_source source;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, errno, "make a pipe");
    chore->output.fd = ends[0];
    chore->clerks_fds[STDOUT_FILENO] = ends[1];
    if (fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
        return error_system(err, errno, "make a pipe");
    if (pool_take(chore->permit, false, &chore->jail, &source, err) < 0)
        return -err->code;
    chore->jail->owner = chore;
    chore->jail->tell = on_jail_event;
    timer_set(chore->deadline, jail_patience_usec(chore->jail));
    output_resume(&chore->output);
    return jail_run(chore->jail, &chore->request, chore->clerks_fds, err);
}

static void on_lent(void *data)
{
    struct chore *chore = data;
    struct error err;

    if (!chore->err.code && launch(chore, &err) < 0)
        fail(chore, &err);
}

static int admit(struct chore *chore, struct error *err)
{
    const struct permit *permit = chore->permit;
    enum stage_verb verb = permit->spec.stage.verb;
    struct session *holder = verb >= STAGE_COMMIT ? staging_find_holder(permit) : NULL;

    if (verb != STAGE_SWEEP && (permit->tenant->chores > TENANT_CHORES_MAX ||
                                permit->caller->account->chores > CALLER_CHORES_MAX))
        return error_set(err, EAGAIN,
                         "a tenant can have %d methods on stages under way, and a caller %d",
                         TENANT_CHORES_MAX, CALLER_CHORES_MAX);
    permit_apply_budgets(permit);
    if (!holder) {
        on_lent(chore);
        return 0;
    }
    if (verb == STAGE_DISCARD)
        return staging_check_free(permit, err);
    chore->loan = (struct stage_loan){ on_lent, .data = chore };
    timer_set(chore->deadline, (uint64_t)holder->permit->limits.value[LIMIT_GRACE] + DYING_USEC);
    return staging_borrow(holder, &chore->loan, permit->caller->identity.uid, err);
}

int chore_start(struct caller *caller, const struct stage_spec *stage, const json_t *request,
                struct chore_watch watch, struct chore **ret_chore, struct error *err)
{
    struct permit *permit = NULL;

    if (permit_for_chore(caller, stage, &permit, err) < 0)
        return -err->code;
    struct chore *chore = must_calloc(1, sizeof(*chore));
    *chore = (struct chore){ permit, watch, .deadline = timer_new(on_deadline, chore),
                             .clerks_fds = { -1, -1, -1 } };
    chore->request.data = request ? must(json_dumps(request, JSON_COMPACT)) : must_strdup("{}");
    chore->request.size = strlen(chore->request.data);
    output_init(&chore->output, "stdout", permit->tenant,
                (struct output_watch){ on_output, on_output_finished, chore });
    LIST_INSERT_HEAD(&chores, chore, link);
    count_in(chore, 1);
    if (admit(chore, err) < 0) {
        chore_free(chore);
        return -err->code;
    }
    *ret_chore = chore;
    return 0;
}

void chore_resume(struct chore *chore)
{
    output_resume(&chore->output);
}

void chore_cancel(struct chore *chore)
{
    struct error err;

    error_set(&err, ESHUTDOWN, "the work on the stage was cut short; ask again");
    fail(chore, &err);
}

size_t chore_count(void)
{
    return count;
}

void chores_cancel_all(void)
{
    struct chore *chore;

    LIST_FOREACH (chore, &chores, link)
        chore_cancel(chore);
}
