/* What the receipt log makes of files that were cut short, written halfway or edited. */
#include "tests/unit/daemon/server/log/fixture.h"

#include <signal.h>
#include <sys/resource.h>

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

static void test_end_that_was_zeroed_gives_no_second_receipt(UNUSED void **state)
{
    char path[PATH_MAX], whole[2048];

    log_open();
    struct log_entry *first = begin("a", true);
    off_t from = segment_files(path);
    end(first, "a");
    off_t to = segment_files(path);
    end(begin("b", true), "b");
    log_close();
    size_t size = (size_t)file_read(AT_FDCWD, path, whole, sizeof(whole));
    memset(whole + from, 0, (size_t)(to - from));
    put(path, O_TRUNC, whole, size);
    log_open();
    assert_logged("b:exited ");
    assert_int_equal(receipt_log_check_id(the_log, UID, "a", &err), -EEXIST);
}

static void test_folder_that_was_renamed_is_left(UNUSED void **state)
{
    AUTO_FREE char *receipts = must_printf("%s/receipts", folder);
    AUTO_FREE char *aside = must_printf("%s/aside", folder);

    log_open();
    end(begin("before", true), "before");
    begin("open", true);
    assert_int_equal(rename(receipts, aside), 0);
    assert_logged("");
    log_close();
    log_open();
    assert_logged("open:interrupted ");
    assert_int_equal(receipt_log_check_id(the_log, UID, "before", &err), -EEXIST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_log_cut_at_every_byte),
        TEST(test_write_that_fails_halfway_spoils_no_other_record),
        TEST(test_log_damaged_at_every_byte),
        TEST(test_old_segment_that_was_edited_is_read_whole),
        TEST(test_end_that_was_zeroed_gives_no_second_receipt),
        TEST(test_folder_that_was_renamed_is_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
