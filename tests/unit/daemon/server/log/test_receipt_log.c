/* A crash is a child process that exits without closing its log. */
#include "tests/unit/daemon/server/log/fixture.h"

#include <sys/mman.h>
#include <sys/wait.h>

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

static void test_log_of_a_later_version_is_refused(UNUSED void **state)
{
    struct receipt_log *second = NULL;
    char path[PATH_MAX];

    log_open();
    log_close();
    segment_files(path);
    put(path, O_APPEND, "{\"v\":2}\n", 8);
    assert_int_equal(receipt_log_open(base, folder, open_folder, &config, NULL, &second, &err),
                     -EPROTONOSUPPORT);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_each_ending_survives_restarts),
        TEST(test_open_call_and_id_outlive_their_segment),
        TEST(test_random_crashes_interrupt_each_open_call_once),
        TEST(test_segment_deleted_under_a_reader),
        TEST(test_reading_is_bounded_and_takes_turns),
        TEST(test_id_may_be_used_again_after_the_window),
        TEST(test_log_of_a_later_version_is_refused),
        TEST(test_queued_call_has_one_receipt_however_far_it_got),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
