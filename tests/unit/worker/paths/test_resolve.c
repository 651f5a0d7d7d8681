/* What a walk leaves when a folder is closed while it is under way. Needs root. */
#include "worker/paths/resolve.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <fcntl.h>

/* A lookup for ".." that fails names a path above the folder reached. */
static void a_way_that_has_left_the_folder_does_not_stay_inside(UNUSED void **state)
{
    AUTO_FOUND struct found folder = { .fd = -1 };
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    char below[] = "/usr/bin/no such name", above[sizeof(below)] = "/usr";

    assert_int_equal(resolve_exact(root, "/usr/bin", &folder), 0);
    struct found closed = folder;
    closed.missing = below;
    assert_true(resolve_stays_inside(&closed));
    closed.missing = above;
    assert_false(resolve_stays_inside(&closed));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_way_that_has_left_the_folder_does_not_stay_inside),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
