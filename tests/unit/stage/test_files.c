#include "stage/files.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

/* One that stays in the workspace could still lead to a protected folder. */
static void no_link_is_followed_even_below_the_root(void **state UNUSED)
{
    char path[] = "/tmp/tooljail-test-XXXXXX";
    AUTO_CLOSE int root = open(must(mkdtemp(path)), O_PATH | O_CLOEXEC);
    const char *name;

    assert_int_equal(mkdirat(root, "hooks", 0700), 0);
    assert_int_equal(mkdirat(root, "hooks/in", 0700), 0);
    assert_int_equal(symlinkat("hooks", root, "link"), 0);
    AUTO_CLOSE int direct = files_open_parent(root, "hooks/in/file", &name);
    AUTO_CLOSE int linked = files_open_parent(root, "link/in/file", &name);
    assert_int_equal(files_empty(root), 0);
    assert_int_equal(rmdir(path), 0);
    assert_true(direct >= 0);
    assert_int_equal(linked, -ELOOP);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(no_link_is_followed_even_below_the_root) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
