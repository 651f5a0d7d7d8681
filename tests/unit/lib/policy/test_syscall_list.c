/* Which lists a policy can name. The filter's tests hold what their rules mean. */
#include "lib/policy/syscall_list.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>

static int read_one(const struct list_sources *sources, size_t index)
{
    __attribute__((cleanup(syscall_list_done))) struct syscall_list list = { 0 };
    struct error err;

    return syscall_list_read(&list, sources, index, &err);
}

static void partial_and_replaced_lists_cannot_be_named(UNUSED void **state)
{
    char *names[] = { "a", "base", "a", "b", "c", NULL };
    char *texts[] = { "allow read",   "\xef\xbb\xbf partial # why\r\n",
                      "include base", "# partial",
                      "alow read",    NULL };
    const struct list_sources sources = { { names, 5 }, { names, 5 }, { texts, 5 } };

    assert_int_equal(read_one(&sources, 0), 0);
    assert_int_equal(read_one(&sources, 1), 0);
    assert_int_equal(read_one(&sources, 2), 1);
    assert_int_equal(read_one(&sources, 3), 1);
    assert_int_equal(read_one(&sources, 4), -EINVAL);
}

static void folders_are_loaded_in_order_and_may_be_missing(UNUSED void **state)
{
    __attribute__((cleanup(list_sources_done))) struct list_sources sources = { 0 };
    char *folders[] = { SOURCE_DIR "/policies", SOURCE_DIR "/missing", NULL };
    struct error err;

    assert_int_equal(list_sources_load(&sources, &(struct strv){ folders, 2 }, false, &err), 0);
    assert_string_equal(sources.names.items[0], "base");
    assert_int_equal(read_one(&sources, 0), 0);
    assert_string_equal(sources.names.items[1], "default");
    assert_int_equal(read_one(&sources, 1), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(partial_and_replaced_lists_cannot_be_named),
        cmocka_unit_test(folders_are_loaded_in_order_and_may_be_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
