#include "lib/text/units.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <string.h>

#define SECOND USEC_PER_SEC

struct quantity {
    enum unit unit;
    const char *text;
    int64_t value;
};

static void quantities_are_read(UNUSED void **state)
{
    static const struct quantity cases[] = {
        { UNIT_BYTES, "512M", 512 * MIB },
        { UNIT_BYTES, "512MiB", 512 * MIB },
        { UNIT_BYTES, "0.5G", 512 * MIB },
        { UNIT_BYTES, ".5g", 512 * MIB },
        { UNIT_BYTES, " 512 MB ", 512 * MIB },
        { UNIT_BYTES, "4096", 4096 },
        { UNIT_BYTES, "9223372036854775807", INT64_MAX },
        { UNIT_USEC, "90s", 90 * SECOND },
        { UNIT_USEC, "90", 90 * SECOND },
        { UNIT_USEC, "0.25", SECOND / 4 },
        { UNIT_USEC, "2min", 120 * SECOND },
        { UNIT_USEC, "1h30min", 5400 * SECOND },
        { UNIT_USEC, "1 hour 30 minutes", 5400 * SECOND },
        { UNIT_USEC, "250ms", SECOND / 4 },
        { UNIT_USEC, "0", 0 },
        { UNIT_PERCENT, "150%", 150 },
        { UNIT_COUNT, "64", 64 },
    };
    struct error err;

    for (const struct quantity *c = cases; c < cases + ARRAY_LEN(cases); c++) {
        int64_t value = -1;
        assert_int_equal(unit_parse(c->unit, c->text, &value, &err), 0);
        assert_int_equal(value, c->value);
    }
}

static void doubtful_quantities_are_refused(UNUSED void **state)
{
    static const char *const cases[][12] = {
        [UNIT_BYTES] = { "", "M", "1,5G", "-1M", "1.5", "1G512M", "1e9", "0x10", "1.2.3G", "5s",
                         "9223372036854775808", "99999999999999999999999T" },
        [UNIT_USEC] = { "1h30", "30min1h", "1s1s", "1 30", "1:30", "5M", "nan", "999999999999d" },
        [UNIT_PERCENT] = { "150", "1.5", "%", "1.5%" },
        [UNIT_COUNT] = { "1.5", "1k", "1 000", "1,000" },
    };
    struct error err;
    int64_t value = 0;

    for (enum unit unit = 0; unit < ARRAY_LEN(cases); unit++)
        for (size_t i = 0; i < ARRAY_LEN(cases[0]) && cases[unit][i]; i++) {
            assert_int_equal(unit_parse(unit, cases[unit][i], &value, &err), -EINVAL);
            assert_non_null(strstr(err.message, cases[unit][i]));
            assert_non_null(strstr(err.message, "such as"));
        }
}

static void quantities_are_printed_and_read_back(UNUSED void **state)
{
    static const struct quantity cases[] = {
        { UNIT_BYTES, "1.5G", 1536 * MIB }, { UNIT_BYTES, "0B", 0 },
        { UNIT_USEC, "90s", 90 * SECOND },  { UNIT_USEC, "1h", 3600 * SECOND },
        { UNIT_USEC, "1.5ms", 1500 },       { UNIT_USEC, "0s", 0 },
        { UNIT_PERCENT, "150%", 150 },      { UNIT_COUNT, "4096", 4096 },
    };
    struct error err;

    for (const struct quantity *c = cases; c < cases + ARRAY_LEN(cases); c++) {
        struct unit_text shown = unit_format(c->unit, c->value);
        int64_t value = -1;
        assert_string_equal(shown.text, c->text);
        assert_int_equal(unit_parse(c->unit, shown.text, &value, &err), 0);
        assert_int_equal(value, c->value);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantities_are_read),
        cmocka_unit_test(doubtful_quantities_are_refused),
        cmocka_unit_test(quantities_are_printed_and_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
