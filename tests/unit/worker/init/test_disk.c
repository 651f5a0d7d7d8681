/* The floors of a stage and of the store, on file systems that are made up here. */
#include "worker/init/disk.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <signal.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#define BLOCK (4 * KIB)
#define STORE_FD 100

static struct statfs stage, store;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int statfs(const char *path UNUSED, struct statfs *system)
{
    *system = stage;
    return 0;
}

int fstatfs(int fd UNUSED, struct statfs *system)
{
    *system = store;
    return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static struct statfs system_of(uint64_t size, uint64_t left, uint64_t inodes, uint64_t inodes_left)
{
    return (struct statfs){ .f_frsize = BLOCK,
                            .f_blocks = size / BLOCK,
                            .f_bavail = left / BLOCK,
                            .f_files = inodes,
                            .f_ffree = inodes_left };
}

static const struct jail staged = {
    .store_fd = STORE_FD, .stage_bytes = GIB, .spec.n.disk_bytes = GIB, .plan.workspace = "/w"
};

static void the_store_is_full_at_either_floor(UNUSED void **state)
{
    store = system_of(100 * GIB, 65 * MIB, 100000, 257);
    assert_false(disk_store_is_full(STORE_FD));
    assert_int_equal(disk_store_room(STORE_FD), MIB);
    store = system_of(100 * GIB, 63 * MIB, 100000, 257);
    assert_true(disk_store_is_full(STORE_FD));
    assert_int_equal(disk_store_room(STORE_FD), 0);
    store = system_of(100 * GIB, GIB, 100000, 255);
    assert_true(disk_store_is_full(STORE_FD));
    assert_false(disk_store_is_full(-1));
}

static void a_small_store_has_low_floors(UNUSED void **state)
{
    store = system_of(100 * MIB, 6 * MIB, 200, 11);
    assert_false(disk_store_is_full(STORE_FD));
    assert_int_equal(disk_store_room(STORE_FD), MIB);
    store = system_of(100 * MIB, 6 * MIB, 0, 0); /* it counts no inodes */
    assert_false(disk_store_is_full(STORE_FD));
    store = system_of(0, 0, 0, 0); /* a tmpfs without a size */
    assert_false(disk_store_is_full(STORE_FD));
}

static void a_look_tells_the_nearest_bound(UNUSED void **state)
{
    store = system_of(100 * GIB, 74 * MIB, 0, 0);
    stage = system_of(GIB, 7 * MIB, 1000, 1000);
    struct disk_look found = disk_look(&staged, 2 * GIB);
    assert_false(found.is_over || found.is_stage_full || found.is_store_full);
    assert_int_equal(found.room_bytes, 5 * MIB);

    stage = system_of(GIB, 7 * MIB, 1000, 0);
    found = disk_look(&staged, 0);
    assert_true(found.is_stage_full);
    assert_int_equal(found.room_bytes, 10 * MIB);
}

static bool is_denied(bool began_full, bool was_seen_full, uint64_t left, int status)
{
    struct exit_report report = { .stage_full = was_seen_full, .wait_status = status };

    stage = system_of(4 * MIB, left, 1000, 1000);
    disk_note_exit(&staged, disk_look(&staged, 0), began_full, &report);
    assert_false(report.over_disk);
    return report.stage_full;
}

static void a_full_stage_is_reported_unless_the_command_freed_it(UNUSED void **state)
{
    assert_false(is_denied(false, false, 3 * MIB, W_EXITCODE(0, SIGXFSZ)));
    assert_true(is_denied(false, false, 0, 0));
    assert_true(is_denied(false, true, 3 * MIB, 0));
    assert_true(is_denied(true, true, 0, 0));
    assert_false(is_denied(true, true, 3 * MIB, 0));
}

static void a_failure_with_less_left_than_one_write_takes_is_reported(UNUSED void **state)
{
    assert_false(is_denied(false, false, MIB, 0));
    assert_true(is_denied(false, false, MIB, W_EXITCODE(1, 0)));
    assert_false(is_denied(true, true, MIB, W_EXITCODE(1, 0)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_store_is_full_at_either_floor),
        cmocka_unit_test(a_small_store_has_low_floors),
        cmocka_unit_test(a_look_tells_the_nearest_bound),
        cmocka_unit_test(a_full_stage_is_reported_unless_the_command_freed_it),
        cmocka_unit_test(a_failure_with_less_left_than_one_write_takes_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
