#include "worker/paths/stamps.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

/* Whether a stamp that is taken `wait_usec` after a change holds. */
static bool holds_after(const char *path, useconds_t wait_usec)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    struct pack stamps = { 0 };
    struct stat status;

    assert_int_equal(chmod(path, 0700), 0);
    if (wait_usec > 0)
        usleep(wait_usec);
    assert_int_equal(stamps_take(&stamps, STAMP_TIME, path, &status), 0);
    bool holds = stamps_hold(&stamps, (struct stamps_view){ .root_fd = root }, -1, NULL);
    free(stamps.data);
    return holds;
}

/* On an older kernel, a second change within that tick would leave the time as it is. */
static void a_stamp_from_the_tick_of_the_last_change_never_holds(void **state UNUSED)
{
    char path[] = "/dev/shm/stamps-XXXXXX";
    int tries = 0;

    assert_non_null(mkdtemp(path));
    while (tries < 1000 && holds_after(path, 0))
        tries++;
    bool holds_later = holds_after(path, 50000);
    rmdir(path);
    assert_true(tries < 1000);
    assert_true(holds_later);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stamp_from_the_tick_of_the_last_change_never_holds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
