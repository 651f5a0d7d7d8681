/* Cgroups that cannot be listed cannot be covered. */
#include "worker/steps.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>

static int listing_error;

/* Takes libc's place: every folder is empty, or fails. */
struct dirent *readdir(UNUSED DIR *stream)
{
    if (listing_error)
        errno = listing_error;
    return NULL;
}

static void a_folder_that_cannot_be_opened_is_an_error(UNUSED void **state)
{
    AUTO_CLOSE int file = open("/dev/null", O_PATH | O_CLOEXEC);
    struct error err;

    assert_int_equal(cover_cgroups(file, &err), -ENOTDIR);
}

static void a_listing_that_fails_is_an_error(UNUSED void **state)
{
    AUTO_CLOSE int folder = open("/", O_PATH | O_CLOEXEC);
    struct error err;

    errno = ENOENT; /* as an earlier call may leave it */
    assert_int_equal(cover_cgroups(folder, &err), 0);
    listing_error = EIO;
    assert_int_equal(cover_cgroups(folder, &err), -EIO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_that_cannot_be_opened_is_an_error),
        cmocka_unit_test(a_listing_that_fails_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
