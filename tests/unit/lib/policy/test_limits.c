#include "lib/policy/limits.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>

static void limits_keep_to_their_range(UNUSED void **state)
{
    struct error err;

    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_info *info = &limit_infos[limit];
        int64_t value = 0;
        assert_int_equal(limit_check(limit, info->least, &err), 0);
        assert_int_equal(limit_check(limit, info->most, &err), 0);
        assert_int_equal(limit_check(limit, info->least - 1, &err), -EINVAL);
        assert_int_equal(limit_check(limit, info->most + 1, &err), -EINVAL);
        assert_int_equal(limit_check(limit, INT64_MIN, &err), -EINVAL);
        assert_non_null(strstr(err.message, info->key));
        assert_int_equal(limit_parse(limit, "-1", &value, &err), -EINVAL);
        assert_int_equal(limit_parse(limit, "max", &value, &err), 0);
        assert_int_equal(value, LIMIT_CEILING);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_keep_to_their_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
