#include "daemon/server/log/writer.h"

#include "daemon/server/base/background.h"
#include "daemon/server/base/monitor.h"
#include "daemon/server/log/record.h"
#include "daemon/server/log/refusal_batch.h"
#include "proto/platform.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

struct log_call {
    struct log_watch watch; /* the main loop's */

    /* The log's thread's. */
    uid_t uid;
    char id[RECORD_ID_MAX + 1];
    bool chosen_id, refused;
    struct log_entry *entry;
};

/* One thread has it at a time. */
struct task {
    struct log_call *call;
    json_t *json;
    bool queued;
    struct error err; /* its code is 0 after a success */

    log_query_fn *query;
    uid_t uid;
    log_answer_fn *answer;
    void *data;
};

static struct mailbox *main_mailbox, *log_mailbox;
static struct receipt_log *the_log; /* the log's thread's */
static sem_t opened_or_closed;
static struct error opening;
static const struct log_claims *opening_claims;

/* The main loop's. */
static struct refusal_batch refused;
static struct event *refusals_timer;
static size_t batches_under_way;

static int open_folder(enum log_folder folder, struct error *err)
{
    int fd = -1;
    int r = monitor_ask(MONITOR_OPEN_LOG, (struct monitor_request){ .flag = folder == LOG_INDEX },
                        NULL, NULL, &fd, err);

    return r < 0 ? r : fd;
}

static void *run_thread(void *config)
{
    int r = loop_init(false, &opening);

    if (r == 0)
        r = receipt_log_open(loop_base, platform.state_dir, open_folder, config, opening_claims,
                             &the_log, &opening);
    log_mailbox = loop_mailbox;
    if (r == 0) {
        opening.code = 0;
        sem_post(&opened_or_closed);
        event_base_dispatch(loop_base);
        background_finish();
        receipt_log_close(the_log);
    }
    sem_post(&opened_or_closed);
    return NULL;
}

int log_writer_open(const struct config *config, const struct log_claims *claims, struct error *err)
{
    opening_claims = claims;
    main_mailbox = loop_mailbox;
    if (!platform.traits.is_lasting)
        return 0;
    sem_init(&opened_or_closed, 0, 0);
    int r = background_start_thread(run_thread, (void *)config);
    if (r < 0)
        return error_system(err, -r, "start the receipt log's thread");
    sem_wait(&opened_or_closed);
    *err = opening;
    return -opening.code;
}

static void configure(void *config)
{
    receipt_log_configure(the_log, config);
    free(config);
}

void log_writer_configure(const struct config *config)
{
    if (!log_mailbox)
        return;
    struct config *sizes = must_calloc(1, sizeof(*sizes));
    *sizes =
        (struct config){ .log_bytes = config->log_bytes, .id_window_usec = config->id_window_usec };
    mailbox_post(log_mailbox, configure, sizes);
}

static void refusals_written(void *batch)
{
    refusal_batch_done(batch);
    free(batch);
    batches_under_way--;
}

static void write_refusals(void *data)
{
    struct refusal_batch *batch = data;

    receipt_log_count_refusals(the_log, (const struct refusal_count *)batch->counts.data,
                               batch->counts.size / sizeof(struct refusal_count));
    mailbox_post(main_mailbox, refusals_written, batch);
}

static void post_refusals(void)
{
    if (refused.counts.size == 0)
        return;
    struct refusal_batch *batch = must_calloc(1, sizeof(*batch));
    *batch = refused;
    refused = (struct refusal_batch){ 0 };
    batches_under_way++;
    mailbox_post(log_mailbox, write_refusals, batch);
}

/* While the disk stalls, the one batch goes on counting. */
static void on_refusals_due(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    if (batches_under_way > 0)
        timer_set(refusals_timer, USEC_PER_SEC);
    else
        post_refusals();
}

void log_writer_count_refusal(uid_t uid, const char *tenant, const char *error)
{
    if (!log_mailbox)
        return;
    refusal_batch_add(&refused, realtime_usec(), uid, tenant, error);
    if (!refusals_timer)
        refusals_timer = timer_new(on_refusals_due, NULL);
    if (!evtimer_pending(refusals_timer, NULL))
        timer_set(refusals_timer, USEC_PER_SEC);
}

static void end_loop(void *data UNUSED)
{
    event_base_loopbreak(loop_base);
}

void log_writer_close(void)
{
    if (!log_mailbox)
        return;
    post_refusals();
    mailbox_post(log_mailbox, end_loop, NULL);
    sem_wait(&opened_or_closed);
}

/* `work` passes the task on to `done`. */
static void post(mailbox_fn *work, mailbox_fn *done, struct task wanted)
{
    struct task *task = must_calloc(1, sizeof(*task));

    *task = wanted;
    mailbox_post(log_mailbox ? log_mailbox : main_mailbox, log_mailbox ? work : done, task);
}

struct log_call *log_call_new(uid_t uid, const char *id, bool chosen_id, struct log_watch watch)
{
    struct log_call *call = must_calloc(1, sizeof(*call));

    *call = (struct log_call){ .watch = watch, .uid = uid, .chosen_id = chosen_id };
    snprintf(call->id, sizeof(call->id), "%s", id);
    return call;
}

struct log_call *log_call_resume(const struct log_claim *claim, bool chosen_id,
                                 struct log_watch watch)
{
    struct log_call *call = log_call_new(claim->uid, claim->id, chosen_id, watch);

    call->entry = claim->entry;
    return call;
}

static void begun(void *data)
{
    AUTO_FREE struct task *task = data;
    const struct log_watch *watch = &task->call->watch;

    if (watch->begun)
        watch->begun(watch->data, task->queued, task->err.code ? &task->err : NULL);
    json_decref(task->json);
}

static void begin(void *data)
{
    struct task *task = data;
    struct log_call *call = task->call;
    int r = call->refused ? error_set(&task->err, EIO, "the call was refused") : 0;

    if (r == 0 && call->chosen_id && !call->entry)
        r = receipt_log_check_id(the_log, call->uid, call->id, &task->err);
    if (r == 0 && task->queued)
        r = receipt_log_queue(the_log, task->json, call->chosen_id, &call->entry, &task->err);
    else if (r == 0)
        r = receipt_log_begin(the_log, task->json, call->chosen_id, &call->entry, &task->err);
    call->refused = r < 0;
    if (call->refused && call->entry) {
        receipt_log_void(the_log, call->entry);
        call->entry = NULL;
    }
    mailbox_post(main_mailbox, begun, task);
}

void log_call_begin(struct log_call *call, json_t *if_crashed, bool queued)
{
    post(begin, begun, (struct task){ .call = call, .json = if_crashed, .queued = queued });
}

static void updated(void *data)
{
    AUTO_FREE struct task *task = data;

    json_decref(task->json);
}

static void update(void *data)
{
    struct task *task = data;
    struct log_call *call = task->call;

    if (call->entry)
        receipt_log_begin(the_log, task->json, call->chosen_id, &call->entry, &task->err);
    updated(task);
}

void log_call_update(struct log_call *call, json_t *if_crashed)
{
    post(update, updated, (struct task){ .call = call, .json = if_crashed });
}

static void ended(void *data)
{
    AUTO_FREE struct task *task = data;
    AUTO_FREE struct log_call *call = task->call;

    if (call->watch.ended)
        call->watch.ended(call->watch.data, task->err.code ? &task->err : NULL);
}

static void end(void *data)
{
    struct task *task = data;
    struct log_entry *entry = task->call->entry;

    if (entry && task->json)
        receipt_log_end(the_log, entry, task->json, &task->err);
    else if (entry)
        receipt_log_void(the_log, entry);
    mailbox_post(main_mailbox, ended, task);
}

void log_call_end(struct log_call *call, json_t *receipt)
{
    post(end, ended, (struct task){ .call = call, .json = receipt });
}

void log_call_void(struct log_call *call)
{
    call->watch = (struct log_watch){ 0 };
    log_call_end(call, NULL);
}

static void answered(void *data)
{
    AUTO_FREE struct task *task = data;

    task->answer(task->data, task->json, task->json ? NULL : &task->err);
}

static void on_answer(void *data, json_t *reply, const struct error *err)
{
    struct task *task = data;

    task->json = reply;
    if (!reply)
        task->err = *err;
    mailbox_post(main_mailbox, answered, task);
}

static void run_query(void *data)
{
    struct task *task = data;
    json_auto_t *parameters = task->json;

    task->query(the_log, task->uid, parameters, on_answer, task);
}

int log_writer_query(log_query_fn *query, uid_t uid, const json_t *parameters,
                     log_answer_fn *answer, void *data, struct error *err)
{
    if (!log_mailbox)
        return error_set(err, EINVAL, "an embedded supervisor keeps no receipt log");
    if (query == receipt_log_usage)
        post_refusals();
    post(run_query, answered,
         (struct task){ .json = json_deep_copy(parameters),
                        .query = query,
                        .uid = uid,
                        .answer = answer,
                        .data = data });
    return 0;
}
