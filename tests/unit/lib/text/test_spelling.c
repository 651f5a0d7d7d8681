#include "lib/text/spelling.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void the_nearest_spelling_is_found(UNUSED void **state)
{
    static const char *const keys[] = { "memory", "memoryHigh", "read", "allowHosts" };

    assert_string_equal(spelling_nearest("memroy", keys, 4), "memory");
    assert_string_equal(spelling_nearest("memory_high", keys, 4), "memoryHigh");
    assert_string_equal(spelling_nearest("READ", keys, 4), "read");
    assert_string_equal(spelling_nearest("hosts", keys, 4), "allowHosts");
    assert_null(spelling_nearest("network", keys, 4));
    assert_null(spelling_nearest("", keys, 4));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_nearest_spelling_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
