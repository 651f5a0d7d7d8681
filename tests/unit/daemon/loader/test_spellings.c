#include "daemon/loader/spellings.h"

#include "lib/base/util.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* None of these paths exists, so none has a link. */
#define TOP "/proc/self-made"

static void test_a_tidy_path_has_one_spelling(UNUSED void **state)
{
    AUTO_STRV struct strv paths = { 0 };

    spellings_add(&paths, TOP "/config.json");
    assert_int_equal(paths.count, 1);
    assert_string_equal(paths.items[0], TOP "/config.json");
}

/* Only the written form shows the mount plan that the path passes through "bin". */
static void test_a_path_is_kept_as_written_beside_its_tidy_form(UNUSED void **state)
{
    AUTO_STRV struct strv paths = { 0 };

    spellings_add(&paths, TOP "/bin/.././config.json");
    assert_int_equal(paths.count, 2);
    assert_string_equal(paths.items[0], TOP "/bin/.././config.json");
    assert_string_equal(paths.items[1], TOP "/config.json");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_tidy_path_has_one_spelling),
        cmocka_unit_test(test_a_path_is_kept_as_written_beside_its_tidy_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
