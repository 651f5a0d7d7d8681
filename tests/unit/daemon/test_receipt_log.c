/* A crash is a child process that exits without closing its log. */
#include "daemon/background.h"
#include "daemon/receipt_log.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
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

static void run_last_job(void)
{
    struct job job = jobs[--job_count];

    job.work(job.data);
    job.done(job.data);
}

static void settle(void)
{
    event_base_loop(base, EVLOOP_NONBLOCK);
    while (job_count > 0)
        run_last_job();
}

static void log_open(void)
{
    if (receipt_log_open(base, folder, &config, &the_log, &err) < 0)
        fail_msg("%s", err.message);
}

static void log_close(void)
{
    while (job_count > 0)
        run_last_job();
    receipt_log_close(the_log);
    the_log = NULL;
}

static int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                      UNUSED struct FTW *walk)
{
    return remove(path);
}

static int set_up(UNUSED void **state)
{
    config = (struct config){ .log_bytes = LOG_BYTES, .id_window_usec = 600 * USEC_PER_SEC };
    base = event_base_new();
    snprintf(folder, sizeof(folder), "%s/tooljail-log-XXXXXX",
             access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    return mkdtemp(folder) ? 0 : -1;
}

static int tear_down(UNUSED void **state)
{
    log_close();
    event_base_free(base);
    return nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static json_t *receipt_new(const char *id, const char *outcome)
{
    return must(json_pack("{s:s,s:i,s:s,s:s}", "id", id, "callerUid", UID, "tenant", "a", "outcome",
                          outcome));
}

static struct log_entry *begin(const char *id, bool chosen)
{
    json_auto_t *receipt = receipt_new(id, "interrupted");
    struct log_entry *entry = NULL;

    assert_int_equal(receipt_log_begin(the_log, receipt, chosen, &entry, &err), 0);
    return entry;
}

static int end(struct log_entry *entry, const char *id)
{
    json_auto_t *receipt = receipt_new(id, "exited");

    return receipt_log_end(the_log, entry, receipt, &err);
}

static void run_calls(int count)
{
    for (int i = 0; i < count; i++)
        assert_int_equal(end(begin("filler", false), "filler"), 0);
}

static void keep_answer(void *data, json_t *reply, const struct error *failure)
{
    *(json_t **)data = reply;
    if (failure)
        err = *failure;
}

/* Takes `parameters`. NULL: see `err`. */
static json_t *ask(typeof(receipt_log_read) method, uid_t uid, json_t *parameters)
{
    json_t *reply = NULL;

    method(the_log, uid, parameters, keep_answer, &reply);
    settle();
    json_decref(parameters);
    return reply;
}

/* "ID:OUTCOME " for each logged receipt but the fillers. */
static void assert_logged(const char *expected)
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
static off_t segment_files(char *last)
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

static void put(const char *path, int flags, const char *text, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | flags);

    assert_int_equal(write_all(fd, text, size), 0);
}

static void test_each_ending_survives_restarts(UNUSED void **state)
{
    log_open();
    end(begin("a\"\\", true), "a\"\\");
    receipt_log_void(the_log, begin("void", true));
    begin("open", true);
    assert_int_equal(receipt_log_check_id(the_log, UID, "open", &err), -EEXIST);
    for (int i = 0; i < 3; i++) {
        log_close();
        log_open();
        assert_logged("a\"\\:exited open:interrupted ");
        assert_int_equal(receipt_log_check_id(the_log, UID, "a\"\\", &err), -EEXIST);
        assert_int_equal(receipt_log_check_id(the_log, UID, "open", &err), -EEXIST);
        assert_int_equal(receipt_log_check_id(the_log, UID, "void", &err), 0);
        assert_int_equal(receipt_log_check_id(the_log, UID + 1, "open", &err), 0);
    }
}

static void test_log_cut_at_every_byte(UNUSED void **state)
{
    char path[PATH_MAX];
    char whole[1024];

    log_open();
    end(begin("a", false), "a");
    log_close();
    segment_files(path);
    size_t size = (size_t)file_read(AT_FDCWD, path, whole, sizeof(whole));
    size_t begin_size = strcspn(whole, "\n") + 1;

    for (size_t cut = 0; cut <= size; cut++) {
        const char *first = cut == size ? "a:exited " : "a:interrupted ";
        AUTO_FREE char *expected = must_printf("%sb:exited ", cut < begin_size ? "" : first);
        put(path, O_TRUNC, whole, cut);
        log_open();
        end(begin("b", false), "b");
        log_close();
        log_open();
        assert_logged(expected);
        log_close();
    }
}

static void test_write_that_fails_halfway_spoils_no_other_record(UNUSED void **state)
{
    char path[PATH_MAX];
    struct rlimit usual;

    log_open();
    struct log_entry *first = begin("a", true);
    struct log_entry *second = begin("b", true);
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ (rlim_t)segment_files(path) + 20, usual.rlim_max });
    int r = end(first, "a");
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(r, -EIO);
    assert_int_equal(receipt_log_check_id(the_log, UID, "a", &err), -EEXIST);
    assert_int_equal(end(second, "b"), 0);
    log_close();
    log_open();
    assert_logged("b:exited a:interrupted ");
}

static void test_open_call_and_id_outlive_their_segment(UNUSED void **state)
{
    char path[PATH_MAX];

    log_open();
    begin("long", false);
    end(begin("early", true), "early");
    for (int i = 0; i < 1000; i++) {
        run_calls(1);
        settle();
        assert_true(segment_files(path) <= (off_t)LOG_BYTES);
    }
    assert_true(segment_files(path) > (off_t)LOG_BYTES * 3 / 4);
    log_close();
    log_open();
    assert_logged("long:interrupted ");
    assert_int_equal(receipt_log_check_id(the_log, UID, "early", &err), -EEXIST);
}

enum fate { UNUSED_ID, OPEN, ENDED, VOIDED };
#define CALLS 60

/* Opens the log, does some of everything, and dies. */
static void live_and_crash(enum fate *fates, unsigned seed)
{
    struct log_entry *entries[CALLS] = { 0 };

    log_open();
    for (int steps = rand_r(&seed) % 30; steps > 0; steps--) {
        int n = rand_r(&seed) % CALLS;
        AUTO_FREE char *id = must_printf("%d", n);
        if (fates[n] == UNUSED_ID) {
            entries[n] = begin(id, true);
            fates[n] = OPEN;
        } else if (entries[n] && n % 3 == 0) {
            receipt_log_void(the_log, entries[n]);
            fates[n] = VOIDED;
        } else if (entries[n]) {
            end(entries[n], id);
            fates[n] = ENDED;
        }
        entries[n] = fates[n] == OPEN ? entries[n] : NULL;
        run_calls(rand_r(&seed) % 40);
        if (rand_r(&seed) % 3 == 0)
            settle();
    }
    _exit(0);
}

static void crash_once(enum fate *fates, unsigned seed)
{
    int status = -1;
    pid_t child = fork();

    if (child == 0) {
        event_reinit(base);
        live_and_crash(fates, seed);
    }
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

/* Adds the `interrupted` receipts after `*cursor` (NULL: the oldest) to `counts`. */
static void count_interrupted(json_t *cursor, int *counts)
{
    json_auto_t *reply = ask(receipt_log_read, UID, json_pack("{s:O?}", "cursor", cursor));
    const json_t *receipts = json_object_get(must(reply), "receipts");

    for (size_t i = 0; i < json_array_size(receipts); i++) {
        const char *id = "";
        const char *outcome = "";
        json_unpack(json_array_get(receipts, i), "{s:s,s:s}", "id", &id, "outcome", &outcome);
        if (str_equal(outcome, "interrupted"))
            counts[strtol(id, NULL, 10)]++;
    }
    if (!json_is_true(json_object_get(reply, "atEnd")))
        fail_msg("the log has outgrown one reply");
}

/* The cursor of the log's end, from its files alone. */
static json_t *cursor_at_end(void)
{
    char path[PATH_MAX];
    struct stat status;

    segment_files(path);
    stat(path, &status);
    const char *name = strrchr(path, '/') + 1;
    return json_sprintf("%.8s-%016llx", name,
                        strtoull(name + 9, NULL, 16) + (unsigned long long)status.st_size);
}

static void test_random_crashes_interrupt_each_open_call_once(UNUSED void **state)
{
    size_t size = CALLS * sizeof(enum fate);
    enum fate *fates = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int counts[CALLS] = { 0 };

    for (unsigned seed = 1; seed <= 40; seed++) {
        crash_once(fates, seed);
        json_auto_t *cursor = cursor_at_end();
        log_open();
        count_interrupted(cursor, counts);
        for (int n = 0; n < CALLS; n++) {
            AUTO_FREE char *id = must_printf("%d", n);
            assert_int_equal(counts[n], fates[n] == OPEN);
            assert_int_equal(receipt_log_check_id(the_log, UID, id, &err),
                             fates[n] == OPEN || fates[n] == ENDED ? -EEXIST : 0);
        }
        log_close();
        if (seed % 5 == 0) {
            nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
            memset(fates, 0, size);
            memset(counts, 0, sizeof(counts));
        }
    }
    log_open();
    munmap(fates, size);
}

static void test_segment_deleted_under_a_reader(UNUSED void **state)
{
    json_auto_t *from_oldest = NULL;
    json_auto_t *from_cursor = NULL;

    log_open();
    json_auto_t *parameters = json_pack("{s:o}", "cursor", cursor_at_end());
    run_calls(150);
    settle();
    receipt_log_read(the_log, UID, NULL, keep_answer, &from_oldest);
    receipt_log_read(the_log, 0, parameters, keep_answer, &from_cursor);
    run_calls(50);
    settle(); /* the deletion first, then the two reads */
    assert_null(from_cursor);
    assert_int_equal(err.code, ESTALE);
    assert_true(json_array_size(json_object_get(from_oldest, "receipts")) > 50);
    assert_non_null(json_object_get(from_oldest, "keptSince"));
}

static void test_reading_is_bounded_and_takes_turns(UNUSED void **state)
{
    json_t *replies[3] = { 0 };

    config.log_bytes = 64 * MIB;
    log_open();
    run_calls(30000); /* over 8 MiB */
    settle();
    receipt_log_read(the_log, UID, NULL, keep_answer, &replies[0]);
    receipt_log_read(the_log, UID, NULL, keep_answer, &replies[1]);
    receipt_log_read(the_log, UID + 1, NULL, keep_answer, &replies[2]);
    assert_int_equal(job_count, 2);
    settle();
    for (size_t i = 0; i < ARRAY_LEN(replies); i++) {
        assert_int_equal(json_array_size(json_object_get(replies[i], "receipts")),
                         i < 2 ? 1000 : 0);
        assert_true(json_is_false(json_object_get(replies[i], "atEnd")));
        json_decref(replies[i]);
    }
}

static void test_id_may_be_used_again_after_the_window(UNUSED void **state)
{
    const char *outcome = "";

    config.id_window_usec = 0;
    log_open();
    begin("a", true);
    log_close();
    log_open();
    assert_int_equal(receipt_log_check_id(the_log, UID, "a", &err), 0);
    struct log_entry *again = begin("a", true);
    assert_null(ask(receipt_log_get, UID, json_pack("{s:s}", "id", "a")));
    assert_int_equal(err.code, EAGAIN);
    end(again, "a");
    json_auto_t *reply = ask(receipt_log_get, UID, json_pack("{s:s}", "id", "a"));
    json_unpack(reply, "{s:{s:s}}", "receipt", "outcome", &outcome);
    assert_string_equal(outcome, "exited");
}

static void test_logs_that_are_refused(UNUSED void **state)
{
    AUTO_FREE char *receipts = must_printf("%s/receipts", folder);
    struct receipt_log *second = NULL;
    char path[PATH_MAX];

    log_open();
    assert_int_equal(receipt_log_open(base, folder, &config, &second, &err), -EBUSY);
    log_close();
    chmod(receipts, 0770);
    assert_int_equal(receipt_log_open(base, folder, &config, &second, &err), -EPERM);
    chmod(receipts, 0700);
    segment_files(path);
    put(path, O_APPEND, "{\"v\":2}\n", 8);
    assert_int_equal(receipt_log_open(base, folder, &config, &second, &err), -EPROTONOSUPPORT);
    assert_non_null(strstr(err.message, path));
}

static void test_queued_call_has_one_receipt_however_far_it_got(UNUSED void **state)
{
    static const char *const ids[] = { "waits", "runs", "ends" };
    struct log_entry *entries[ARRAY_LEN(ids)] = { 0 };

    log_open();
    for (size_t i = 0; i < ARRAY_LEN(ids); i++) {
        json_auto_t *queued = receipt_new(ids[i], "queued"),
                    *running = receipt_new(ids[i], "running");
        assert_int_equal(receipt_log_queue(the_log, queued, true, &entries[i], &err), 0);
        if (i > 0)
            assert_int_equal(receipt_log_begin(the_log, running, true, &entries[i], &err), 0);
    }
    end(entries[2], "ends");
    log_close();
    log_open();
    assert_logged("ends:exited waits:queued runs:running ");
}

/* Whatever one byte becomes, no call is taken for interrupted, no id is freed, and the calls on
 * other lines keep their receipts. The last byte is left out: that looks like a crash. */
static void test_log_damaged_at_every_byte(UNUSED void **state)
{
    static const char *const ids[] = { "a", "bb", "ccc" };
    static const char others[] = "0123456789\n\"{}:,x"; /* with its NUL */
    char path[PATH_MAX], whole[2048], damaged[sizeof(whole)];
    unsigned seed = 1;

    log_open();
    struct log_entry *first = begin(ids[0], true), *second = begin(ids[1], true);
    end(first, ids[0]);
    end(second, ids[1]);
    end(begin(ids[2], true), ids[2]);
    log_close();
    segment_files(path);
    size_t size = (size_t)file_read(AT_FDCWD, path, whole, sizeof(whole));

    for (size_t round = 0; round < 3 * (size - 1); round++) {
        size_t at = round / 3;
        memcpy(damaged, whole, size);
        damaged[at] = round % 3 == 0 ? '3' : others[rand_r(&seed) % (int)sizeof(others)];
        put(path, O_TRUNC, damaged, size);
        log_open();
        json_auto_t *reply = ask(receipt_log_read, 0, NULL);
        AUTO_FREE char *text = json_dumps(reply, JSON_COMPACT);
        size_t count = json_array_size(json_object_get(reply, "receipts"));
        if (strstr(text, "interrupted") || count > 3 || count < (whole[at] == '\n' ? 1U : 2U) ||
            (count < 3 && !json_object_get(reply, "damagedBytes")))
            fail_msg("byte %zu as %#x gives %s", at, damaged[at], text);
        for (size_t i = 0; i < ARRAY_LEN(ids) && whole[at] != '\n'; i++)
            if (receipt_log_check_id(the_log, UID, ids[i], &err) != -EEXIST)
                fail_msg("byte %zu as %#x frees the id %s", at, damaged[at], ids[i]);
        log_close();
    }
}

static void test_old_segment_that_was_edited_is_read_whole(UNUSED void **state)
{
    char first[PATH_MAX], whole[8192];

    log_open();
    segment_files(first);
    run_calls(40);
    json_auto_t *before = ask(receipt_log_read, UID, NULL);
    log_close();
    memset(whole, '!', 1000); /* pushes records past the start of the next segment */
    whole[1000] = '\n';
    put(first, O_TRUNC, whole,
        1001 + (size_t)file_read(AT_FDCWD, first, whole + 1001, sizeof(whole) - 1001));
    log_open();
    json_auto_t *after = ask(receipt_log_read, UID, NULL);
    assert_true(
        json_equal(json_object_get(before, "receipts"), json_object_get(after, "receipts")));
    assert_int_equal(json_integer_value(json_object_get(after, "damagedBytes")), 1001);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_each_ending_survives_restarts),
        TEST(test_log_cut_at_every_byte),
        TEST(test_write_that_fails_halfway_spoils_no_other_record),
        TEST(test_open_call_and_id_outlive_their_segment),
        TEST(test_random_crashes_interrupt_each_open_call_once),
        TEST(test_segment_deleted_under_a_reader),
        TEST(test_reading_is_bounded_and_takes_turns),
        TEST(test_id_may_be_used_again_after_the_window),
        TEST(test_logs_that_are_refused),
        TEST(test_queued_call_has_one_receipt_however_far_it_got),
        TEST(test_log_damaged_at_every_byte),
        TEST(test_old_segment_that_was_edited_is_read_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
