#include "lib/policy/limits.h"
#include "lib/policy/sha256.h"
#include "lib/text/spelling.h"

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

/* Lengths on both sides of each padding boundary. The sums are those of sha256sum. */
static void sha256_matches_known_sums(UNUSED void **state)
{
    static const struct {
        size_t size;
        const char *sum;
    } cases[] = {
        { 0, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855" },
        { 55, "4360c08f65b8587805be341bb5578175f084778be8516ca7d454bb777c392817" },
        { 56, "122c3722de62b26d87b9c9052858242407aa9bf046f765b4f068b91aac77810d" },
        { 64, "c474a957abb73dee49898fdd83f1c6bbee90ea6044f30087a106653afd613297" },
        { 200, "c9e875a5e4baebf73db63eb8167eb0e13573b3c2a25a9eff6b1c165d507fda6e" },
    };
    char data[200], hex[SHA256_HEX_SIZE];

    memset(data, 0xe9, sizeof(data));
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        sha256_hex(data, cases[i].size, hex);
        assert_string_equal(hex, cases[i].sum);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantities_are_read),
        cmocka_unit_test(doubtful_quantities_are_refused),
        cmocka_unit_test(quantities_are_printed_and_read_back),
        cmocka_unit_test(limits_keep_to_their_range),
        cmocka_unit_test(the_nearest_spelling_is_found),
        cmocka_unit_test(sha256_matches_known_sums),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
