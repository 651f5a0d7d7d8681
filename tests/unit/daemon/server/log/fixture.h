/* A receipt log in a folder of its own, for the test programs that write and read one. */
#pragma once

#include "daemon/server/base/background.h"
#include "daemon/server/log/receipt_log.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define UID 7
#define LOG_BYTES (64 * KIB)

static struct config config;
static struct event_base *base;
static struct receipt_log *the_log;
static struct error err;
static char folder[64];

/* In place of threads: background work runs when a test says so. */
static struct job {
    background_fn *work, *done;
    void *data;
} jobs[16];
static size_t job_count;

void background_run(background_fn *work, background_fn *done, void *data)
{
    assert_true(job_count < ARRAY_LEN(jobs));
    jobs[job_count++] = (struct job){ work, done, data };
}

static inline void run_last_job(void)
{
    struct job job = jobs[--job_count];

    job.work(job.data);
    job.done(job.data);
}

static inline void settle(void)
{
    event_base_loop(base, EVLOOP_NONBLOCK);
    while (job_count > 0)
        run_last_job();
}

static inline int open_folder(enum log_folder which, struct error *failure)
{
    AUTO_FREE char *path =
        must_printf("%s/%s", folder, which == LOG_RECEIPTS ? "receipts" : "index");

    mkdir(folder, 0700);
    mkdir(path, 0700);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_system(failure, errno, "open %s", path) : fd;
}

static inline void log_open(void)
{
    if (receipt_log_open(base, folder, open_folder, &config, NULL, &the_log, &err) < 0)
        fail_msg("%s", err.message);
}

static inline void log_close(void)
{
    while (job_count > 0)
        run_last_job();
    receipt_log_close(the_log);
    the_log = NULL;
}

static inline int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                             UNUSED struct FTW *walk)
{
    return remove(path);
}

static inline int set_up(UNUSED void **state)
{
    config = (struct config){ .log_bytes = LOG_BYTES, .id_window_usec = 600 * USEC_PER_SEC };
    base = event_base_new();
    snprintf(folder, sizeof(folder), "%s/tooljail-log-XXXXXX",
             access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    return mkdtemp(folder) ? 0 : -1;
}

static inline int tear_down(UNUSED void **state)
{
    log_close();
    event_base_free(base);
    return nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static inline json_t *receipt_new(const char *id, const char *outcome)
{
    return must(json_pack("{s:s,s:i,s:s,s:s}", "id", id, "callerUid", UID, "tenant", "a", "outcome",
                          outcome));
}

static inline struct log_entry *begin(const char *id, bool chosen)
{
    json_auto_t *receipt = receipt_new(id, "interrupted");
    struct log_entry *entry = NULL;

    assert_int_equal(receipt_log_begin(the_log, receipt, chosen, &entry, &err), 0);
    return entry;
}

static inline int end(struct log_entry *entry, const char *id)
{
    json_auto_t *receipt = receipt_new(id, "exited");

    return receipt_log_end(the_log, entry, receipt, &err);
}

static inline void run_calls(int count)
{
    for (int i = 0; i < count; i++)
        assert_int_equal(end(begin("filler", false), "filler"), 0);
}

static inline void keep_answer(void *data, json_t *reply, const struct error *failure)
{
    *(json_t **)data = reply;
    if (failure)
        err = *failure;
}

/* Takes `parameters`. NULL: see `err`. */
static inline json_t *ask(typeof(receipt_log_read) method, uid_t uid, json_t *parameters)
{
    json_t *reply = NULL;

    method(the_log, uid, parameters, keep_answer, &reply);
    settle();
    json_decref(parameters);
    return reply;
}

/* "ID:OUTCOME " for each logged receipt but the fillers. */
static inline void assert_logged(const char *expected)
{
    json_auto_t *reply = ask(receipt_log_read, UID, NULL);
    const json_t *receipts = json_object_get(reply, "receipts");
    char text[512] = "";

    assert_true(json_is_true(json_object_get(reply, "atEnd")));
    for (size_t i = 0; i < json_array_size(receipts); i++) {
        const char *id = "";
        const char *outcome = "";
        json_unpack(json_array_get(receipts, i), "{s:s,s:s}", "id", &id, "outcome", &outcome);
        if (!str_equal(id, "filler"))
            snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s:%s ", id, outcome);
    }
    assert_string_equal(text, expected);
}

/* Gives the log's size; `last` (PATH_MAX bytes) gets the path of its newest segment. */
static inline off_t segment_files(char *last)
{
    AUTO_FREE char *pattern = must_printf("%s/receipts/*.jsonl", folder);
    struct stat status;
    off_t total = 0;
    glob_t found;

    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        assert_int_equal(stat(found.gl_pathv[i], &status), 0);
        assert_int_equal(status.st_mode & 0777, 0600);
        total += status.st_size;
        snprintf(last, PATH_MAX, "%s", found.gl_pathv[i]);
    }
    globfree(&found);
    return total;
}

static inline void put(const char *path, int flags, const char *text, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | flags);

    assert_int_equal(write_all(fd, text, size), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
