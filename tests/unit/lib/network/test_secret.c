#include "lib/network/secret.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TELLING "hunter2"

static void assert_refused(int r, const struct error *err)
{
    assert_int_equal(r, -EINVAL);
    assert_null(strstr(err->message, TELLING));
}

static void test_names(UNUSED void **state)
{
    static const char *const bad[] = { "", "1" TELLING, "A=" TELLING, "A-" TELLING, "A\xc3\xbc" };
    AUTO_FREE char *longer = must_printf("__%0*d", SECRET_NAME_BYTES - 1, 0);
    struct error err;

    assert_int_equal(secret_check_name("_Token_1", &err), 0);
    assert_int_equal(secret_check_name(longer + 1, &err), 0);
    assert_refused(secret_check_name(longer, &err), &err);
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_refused(secret_check_name(bad[i], &err), &err);
}

static void test_values(UNUSED void **state)
{
    static const char *const bad[] = { "",           " " TELLING,   TELLING " ",   TELLING "\n",
                                       TELLING "\r", TELLING "\ta", TELLING "\x7f" };
    AUTO_FREE char *longer = must_printf(TELLING "%0*d", SECRET_VALUE_BYTES - 6, 0);
    struct error err;

    assert_int_equal(secret_check_value("TOKEN", "a", &err), 0);
    assert_int_equal(secret_check_value("TOKEN", "a \"\\\xc3\xbc", &err), 0);
    assert_int_equal(secret_check_value("TOKEN", longer + 1, &err), 0);
    assert_refused(secret_check_value("TOKEN", longer, &err), &err);
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        assert_refused(secret_check_value("TOKEN", bad[i], &err), &err);
        assert_non_null(strstr(err.message, "TOKEN"));
    }
}

static void test_hosts(UNUSED void **state)
{
    static const char *const good[][3] = {
        { "A.test.", "a.test", "a.test" },
        { "*.a.test:8443", "*.a.test:8443", "*.a.test:8443" },
        { "a.test:80", "http://a.test:80", "a.test:80" },
        { "http://a.test", "http://a.test:80", "a.test:80" },
        { "http://[0::1]:81", "http://[::1]:81", "[::1]:81" },
    };
    static const char *const bad[] = { "",
                                       "*",
                                       "http://",
                                       "https://" TELLING,
                                       TELLING "/",
                                       "http://http://" TELLING,
                                       "user:" TELLING "@a.test" };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        AUTO_FREE char *host = NULL;
        assert_int_equal(secret_host_normalize(good[i][0], &host, &err), 0);
        assert_string_equal(host, good[i][1]);
        assert_string_equal(secret_host_pattern(host), good[i][2]);
    }
    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        AUTO_FREE char *host = NULL;
        assert_refused(secret_host_normalize(bad[i], &host, &err), &err);
    }
}

static void test_where_it_may_go(UNUSED void **state)
{
    static const struct {
        const char *target;
        bool over_tls, in_plain;
    } cases[] = {
        { "a.test:443", true, false },    { "a.test:80", true, false },
        { "a.test:8443", false, false },  { "x.a.test:443", false, false },
        { "x.b.test:8443", true, false }, { "b.test:8443", false, false },
        { "c.test:81", true, true },      { "c.test:80", false, false },
    };
    struct secret secret = { 0 };
    struct error err;
    struct host host;

    strv_add(&secret.hosts, "a.test");
    strv_add(&secret.hosts, "*.b.test:8443");
    strv_add(&secret.hosts, "http://c.test:81");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(host_parse_target(cases[i].target, &host, &err), 0);
        if (secret_is_for(&secret, &host, true) != cases[i].over_tls ||
            secret_is_for(&secret, &host, false) != cases[i].in_plain)
            fail_msg("%s", cases[i].target);
    }
    secret_done(&secret);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names),
        cmocka_unit_test(test_values),
        cmocka_unit_test(test_hosts),
        cmocka_unit_test(test_where_it_may_go),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
