#include "daemon/server/log/refusal_batch.h"

#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#define MINUTE REFUSAL_MINUTE_USEC
#define DAY (MINUTE * 60 * 24)

static char folder[64];
static int dir_fd;
static struct refusals writer;

static int make_folder(UNUSED void **state)
{
    snprintf(folder, sizeof(folder), "/tmp/tooljail-refusals-XXXXXX");
    dir_fd = open(mkdtemp(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return dir_fd < 0;
}

static int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                      UNUSED struct FTW *place)
{
    return remove(path);
}

static int remove_folder(UNUSED void **state)
{
    refusals_done(&writer);
    fd_close(&dir_fd);
    return nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static void refuse(uint64_t at_usec, uid_t uid, int tenant)
{
    struct refusal_count one = { at_usec, uid, .error = "Busy", .count = 1 };

    snprintf(one.tenant, sizeof(one.tenant), "t%d", tenant);
    assert_int_equal(refusals_write(&writer, dir_fd, &one, 1), 0);
}

struct found {
    int64_t lines, count, of_others;
    uint64_t damaged_bytes;
};

static void add(void *data, const struct refusal_count *refused)
{
    struct found *found = data;

    found->lines++;
    found->count += refused->count;
    found->of_others += str_equal(refused->tenant, OTHER_TENANTS) ? refused->count : 0;
}

static struct found read_days(uint64_t since_usec, uint64_t until_usec)
{
    struct found found = { 0 };

    assert_int_equal(
        refusals_read(dir_fd, since_usec, until_usec, add, &found, &found.damaged_bytes), 0);
    return found;
}

static void a_line_has_one_minute_and_a_file_one_day(UNUSED void **state)
{
    refuse(DAY - MINUTE - 1, 7, 0);
    refuse(DAY - MINUTE, 7, 0);
    refusals_done(&writer); /* as a restart does */
    refuse(DAY - 1, 7, 0);
    refuse(DAY, 7, 0);
    assert_int_equal(read_days(0, DAY).lines, 2);
    assert_int_equal(read_days(0, DAY).count, 3);
    assert_int_equal(read_days(DAY, 0).count, 1);
}

static void a_busy_caller_loses_minutes_and_then_names_but_no_count(UNUSED void **state)
{
    for (int i = 0; i < 3000; i++)
        refuse((uint64_t)(i / 3) * MINUTE, 7, i % 3);
    assert_int_equal(read_days(0, 0).lines, 2048);
    for (int i = 0; i < 2048 + 5; i++)
        refuse(DAY - 1, 7, 3 + i);
    refuse(DAY - 1, 8, 0);
    assert_int_equal(read_days(0, 0).of_others, 5);
    assert_int_equal(read_days(0, 0).count, 3000 + 2048 + 5 + 1);
}

static void a_day_takes_at_most_a_mebibyte(UNUSED void **state)
{
    struct stat status;

    for (uid_t uid = 1; uid <= 9000; uid++)
        refuse(1, uid, 0);
    assert_int_equal(fstatat(dir_fd, "refusals-1970-01-01", &status, 0), 0);
    assert_true(status.st_size <= (off_t)MIB);
    assert_int_equal(read_days(0, 0).count, 9000);
}

static void the_oldest_days_go_at_64_mebibytes(UNUSED void **state)
{
    refuse(0, 7, 0);
    refuse(DAY, 7, 0);
    AUTO_CLOSE int fd = openat(dir_fd, "refusals-1970-01-02", O_WRONLY | O_CLOEXEC);
    assert_int_equal(ftruncate(fd, 63 * MIB - 128), 0);
    refuse(2 * DAY, 7, 0);
    assert_int_equal(read_days(0, DAY).count, 1);
    refuse(3 * DAY, 7, 0);
    assert_int_equal(read_days(0, DAY).count, 0);
    assert_int_equal(read_days(2 * DAY, 0).count, 2);
}

static void damage_costs_only_its_line(UNUSED void **state)
{
    refuse(1, 7, 0);
    refuse(1, 7, 1);
    AUTO_CLOSE int fd = openat(dir_fd, "refusals-1970-01-01", O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, "x", 1, 120), 1);
    assert_int_equal(pwrite(fd, "torn", 4, 256), 4);
    refuse(1, 7, 0);
    assert_int_equal(read_days(0, 0).count, 2);
    assert_int_equal(read_days(0, 0).damaged_bytes, 128);
}

static void a_batch_is_bounded_for_each_caller(UNUSED void **state)
{
    struct refusal_batch batch = { 0 };

    for (int i = 0; i < 2 * 1030; i++) {
        AUTO_FREE char *tenant = must_printf("t%d", i % 1030);
        refusal_batch_add(&batch, 1, 7, tenant, "Busy");
    }
    refusal_batch_add(&batch, 1, 8, "own", "Busy");
    const struct refusal_count *counts = (const struct refusal_count *)batch.counts.data;
    assert_int_equal(batch.counts.size, 1026 * sizeof(*counts));
    assert_int_equal(counts[1023].count, 2);
    assert_string_equal(counts[1024].tenant, OTHER_TENANTS);
    assert_int_equal(counts[1024].count, 12);
    assert_string_equal(counts[1025].tenant, "own");
    refusal_batch_done(&batch);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_line_has_one_minute_and_a_file_one_day),
        TEST(a_busy_caller_loses_minutes_and_then_names_but_no_count),
        TEST(a_day_takes_at_most_a_mebibyte),
        TEST(the_oldest_days_go_at_64_mebibytes),
        TEST(damage_costs_only_its_line),
        cmocka_unit_test(a_batch_is_bounded_for_each_caller),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
