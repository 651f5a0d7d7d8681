#include "lib/text/timestamp.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define NOON UINT64_C(1769860800000000) /* 2026-01-31T12:00:00Z */

static uint64_t parsed(const char *text)
{
    uint64_t usec = 1;

    assert_true(timestamp_parse(text, &usec));
    return usec;
}

static void test_zones_and_fractions(UNUSED void **state)
{
    assert_int_equal(parsed("2026-01-31T12:00:00Z"), NOON);
    assert_int_equal(parsed("2026-01-31T17:30:00+05:30"), NOON);
    assert_int_equal(parsed("2026-01-30T23:00:00-13:00"), NOON);
    assert_int_equal(parsed("2026-01-31T12:00:00.5Z"), NOON + 500000);
    assert_int_equal(parsed("2026-01-31T12:00:00.1234567899999999999999Z"), NOON + 123456);
    assert_int_equal(parsed("1969-12-31T23:59:59.5Z"), 0);
    assert_string_equal(timestamp_format(NOON + 42).text, "2026-01-31T12:00:00.000042Z");
    assert_int_equal(parsed(timestamp_format(NOON + 42).text), NOON + 42);
}

static void test_what_is_not_a_time(UNUSED void **state)
{
    static const char *const bad[] = {
        "",
        "2026-01-31",
        "2026-01-31T12:00:00",
        "2026-1-31T12:00:00Z",
        "2026-02-30T12:00:00Z",
        "2026-13-01T12:00:00Z",
        "2026-01-31T24:00:00Z",
        "2026-01-31T12:00:00.Z",
        "2026-01-31T12:00:00+5",
        "2026-01-31T12:00:00+05:99",
        "2026-01-31T12:00:00Z ",
    };
    uint64_t usec = 0;

    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        if (timestamp_parse(bad[i], &usec))
            fail_msg("took \"%s\"", bad[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_zones_and_fractions),
        cmocka_unit_test(test_what_is_not_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
