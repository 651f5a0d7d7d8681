#include "lib/text/host.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void test_one_spelling(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "Example.TEST.", "example.test" },
        { "example.test.:8443", "example.test:8443" },
        { "*.Example.test:65535", "*.example.test:65535" },
        { "3com.a_b.test", "3com.a_b.test" },
        { "127.0.0.2:1", "127.0.0.2:1" },
        { "::1", "[::1]" },
        { "[2001:DB8:0::01]:443", "[2001:db8::1]:443" },
        { "[::ffff:7f00:2]:80", "127.0.0.2:80" },
        { "::ffff:127.0.0.2", "127.0.0.2" },
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *pattern = NULL;
        assert_int_equal(host_pattern_normalize(cases[i][0], &pattern, &err), 0);
        assert_string_equal(pattern, cases[i][1]);
    }
}

static void test_refused_spellings(UNUSED void **state)
{
    /* clang-format off */
    static const char *const cases[] = {
        "", ".", "*", "*.", "*:80", "a.*.test", "*a.test", "a..test", ".a.test", "a.test..", "-a",
        "a b", "a.test\n", "u@a.test", "http://a.test", "a.test/", "b\xc3\xbc.test", "%61.test",
        "a.test:", "a.test:0", "a.test:080", "a.test:65536", "a.test:+80", "a.test:80:80", ":80",
        "0x7f.1", "0X7F000001", "2130706433", "017700000001", "127.1", "127.0.0.01", "1.2.3.256",
        "1.2.3.4.5", "a.0x", "*.0.0.1", "*.127.0.0.1", "10.0.0.0/8", "[127.0.0.1]", "[::1",
        "[::1]80", "[::1].", "[]", "[fe80::1%lo]", "fe80::1%1", "*.[::1]",
    };
    /* clang-format on */
    struct error err;
    struct host host;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (host_parse(cases[i], &host, &err) != -EINVAL)
            fail_msg("\"%s\" was accepted", cases[i]);
    assert_int_equal(host_parse_target("a.test", &host, &err), -EINVAL);
    assert_int_equal(host_parse_target("*.a.test:80", &host, &err), -EINVAL);
}

static void test_length_limits(UNUSED void **state)
{
    char name[HOST_NAME_BYTES + 2] = "";
    struct error err;
    struct host host;

    memset(name, 'a', 63);
    assert_int_equal(host_parse(name, &host, &err), 0);
    name[63] = 'a';
    assert_int_equal(host_parse(name, &host, &err), -EINVAL);
    for (size_t i = 0; i < HOST_NAME_BYTES; i++)
        name[i] = i % 50 == 49 ? '.' : 'a';
    AUTO_FREE char *longest = must_printf("*.%s.:65535", name);
    assert_int_equal(host_parse(longest, &host, &err), 0);
    name[HOST_NAME_BYTES] = 'a';
    assert_int_equal(host_parse(name, &host, &err), -EINVAL);
}

static void test_covers(UNUSED void **state)
{
    static const struct {
        const char *outer, *inner;
        bool covers;
    } cases[] = {
        { HOST_ANY, "*.a.test:22", true },      { "a.test", "a.test", true },
        { "a.test", "a.test:80", true },        { "a.test", "a.test:443", true },
        { "a.test", "a.test:22", false },       { "a.test:443", "a.test", false },
        { "a.test:22", "a.test:22", true },     { "a.test", "b.a.test", false },
        { "a.test", "*.a.test", false },        { "*.a.test", "a.test", false },
        { "*.a.test", "c.b.a.test:443", true }, { "*.a.test", "*.b.a.test", true },
        { "*.a.test", "*.a.test", true },       { "*.a.test", "ba.test", false },
        { "*.a.test", "b.a.test.c", false },    { "*.b.a.test", "*.a.test", false },
        { "[::1]", "[::1]:80", true },          { "127.0.0.2", "127.0.0.20", false },
        { "a.test", HOST_ANY, false },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (host_pattern_covers(cases[i].outer, cases[i].inner) != cases[i].covers)
            fail_msg("%s over %s", cases[i].outer, cases[i].inner);
}

static bool contains(const char *range_text, const char *address_text)
{
    struct host_range range;
    struct in6_addr address;
    struct error err;

    assert_int_equal(host_range_parse(range_text, &range, &err), 0);
    assert_true(host_address_parse(address_text, &address));
    return host_range_contains(&range, &address);
}

static void test_ranges(UNUSED void **state)
{
    static const char *const bad[] = { "",       "10.0.0.0/",  "10.0.0.0/33", "10.0.0.1/8", "10/8",
                                       "::/129", "[fd00::]/8", "10.0.0.0/08", "a.test/8" };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(host_range_check(bad[i], &err), -EINVAL);
    assert_true(contains("172.16.0.0/12", "172.31.255.255"));
    assert_false(contains("172.16.0.0/12", "172.32.0.0"));
    assert_true(contains("10.1.2.3", "::ffff:10.1.2.3"));
    assert_false(contains("10.1.2.3", "10.1.2.2"));
    assert_true(contains("fd00::/8", "fdff::1"));
    assert_false(contains("::/0", "10.0.0.1"));
    assert_false(contains("0.0.0.0/0", "fd00::1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_spelling),  cmocka_unit_test(test_refused_spellings),
        cmocka_unit_test(test_length_limits), cmocka_unit_test(test_covers),
        cmocka_unit_test(test_ranges),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
