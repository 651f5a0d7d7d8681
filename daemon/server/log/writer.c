#include "daemon/server/log/writer.h"

#include "daemon/server/base/background.h"
#include "daemon/server/base/monitor.h"
#include "daemon/server/log/record.h"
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
struct job {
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
        r = receipt_log_open(loop_base, platform.state_dir, open_folder, config, &the_log,
                             &opening);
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

int log_writer_open(const struct config *config, struct error *err)
{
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

static void end_loop(void *data UNUSED)
{
    event_base_loopbreak(loop_base);
}

void log_writer_close(void)
{
    if (!log_mailbox)
        return;
    mailbox_post(log_mailbox, end_loop, NULL);
    sem_wait(&opened_or_closed);
}

/* `work` passes the job on to `done`. */
static void post(mailbox_fn *work, mailbox_fn *done, struct job wanted)
{
    struct job *job = must_calloc(1, sizeof(*job));

    *job = wanted;
    mailbox_post(log_mailbox ? log_mailbox : main_mailbox, log_mailbox ? work : done, job);
}

struct log_call *log_call_new(uid_t uid, const char *id, bool chosen_id, struct log_watch watch)
{
    struct log_call *call = must_calloc(1, sizeof(*call));

    *call = (struct log_call){ .watch = watch, .uid = uid, .chosen_id = chosen_id };
    snprintf(call->id, sizeof(call->id), "%s", id);
    return call;
}

static void begun(void *data)
{
    AUTO_FREE struct job *job = data;
    const struct log_watch *watch = &job->call->watch;

    if (watch->begun)
        watch->begun(watch->data, job->queued, job->err.code ? &job->err : NULL);
    json_decref(job->json);
}

static void begin(void *data)
{
    struct job *job = data;
    struct log_call *call = job->call;
    int r = call->refused ? error_set(&job->err, EIO, "the call was refused") : 0;

    if (r == 0 && call->chosen_id && !call->entry)
        r = receipt_log_check_id(the_log, call->uid, call->id, &job->err);
    if (r == 0 && job->queued)
        r = receipt_log_queue(the_log, job->json, call->chosen_id, &call->entry, &job->err);
    else if (r == 0)
        r = receipt_log_begin(the_log, job->json, call->chosen_id, &call->entry, &job->err);
    call->refused = r < 0;
    if (call->refused && call->entry) {
        receipt_log_void(the_log, call->entry);
        call->entry = NULL;
    }
    mailbox_post(main_mailbox, begun, job);
}

void log_call_begin(struct log_call *call, json_t *if_crashed, bool queued)
{
    post(begin, begun, (struct job){ .call = call, .json = if_crashed, .queued = queued });
}

static void ended(void *data)
{
    AUTO_FREE struct job *job = data;
    AUTO_FREE struct log_call *call = job->call;

    if (call->watch.ended)
        call->watch.ended(call->watch.data, job->err.code ? &job->err : NULL);
}

static void end(void *data)
{
    struct job *job = data;
    struct log_entry *entry = job->call->entry;

    if (entry && job->json)
        receipt_log_end(the_log, entry, job->json, &job->err);
    else if (entry)
        receipt_log_void(the_log, entry);
    mailbox_post(main_mailbox, ended, job);
}

void log_call_end(struct log_call *call, json_t *receipt)
{
    post(end, ended, (struct job){ .call = call, .json = receipt });
}

void log_call_void(struct log_call *call)
{
    call->watch = (struct log_watch){ 0 };
    log_call_end(call, NULL);
}

static void answered(void *data)
{
    AUTO_FREE struct job *job = data;

    job->answer(job->data, job->json, job->json ? NULL : &job->err);
}

static void on_answer(void *data, json_t *reply, const struct error *err)
{
    struct job *job = data;

    job->json = reply;
    if (!reply)
        job->err = *err;
    mailbox_post(main_mailbox, answered, job);
}

static void run_query(void *data)
{
    struct job *job = data;
    json_auto_t *parameters = job->json;

    job->query(the_log, job->uid, parameters, on_answer, job);
}

int log_writer_query(log_query_fn *query, uid_t uid, const json_t *parameters,
                     log_answer_fn *answer, void *data, struct error *err)
{
    if (!log_mailbox)
        return error_set(err, EINVAL, "an embedded supervisor keeps no receipt log");
    post(run_query, answered,
         (struct job){ .json = json_deep_copy(parameters),
                       .query = query,
                       .uid = uid,
                       .answer = answer,
                       .data = data });
    return 0;
}
