#include "lib/network/request_rule.h"

#include "tests/unit/lib/network/fixture.h"

#include <errno.h>

static void test_one_spelling(UNUSED void **state)
{
    static const char *const cases[][3] = {
        { "GET A.test./", "GET a.test/", "a.test" },
        { "* *.a.test:8443/*", "* *.a.test:8443/*", "*.a.test:8443" },
        { "M-SEARCH [0::1]:80/a/../%62*", "M-SEARCH [::1]:80/b*", "[::1]:80" },
        { "GET a.test/a%2fb?c=%2f*", "GET a.test/a%2Fb?c=%2f*", "a.test" },
        { "GET a.test/?u=http://b.test/", "GET a.test/?u=http://b.test/", "a.test" },
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *rule = NULL;
        assert_int_equal(request_rule_normalize(cases[i][0], &rule, &err), 0);
        assert_string_equal(rule, cases[i][1]);
        AUTO_FREE char *host = request_rule_host(rule);
        assert_string_equal(host, cases[i][2]);
    }
}

static void test_refusals_quote_the_rule_and_say_why(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "", "METHOD" },
        { "/", "METHOD" },
        { "a.test/", "METHOD" },
        { "GET a.test", "METHOD" },
        { "get a.test/", "capitals" },
        { "G* a.test/", "METHOD" },
        { "GET,PUT a.test/", "METHOD" },
        { "GET https://a.test/", "scheme" },
        { "GET /", "host" },
        { "GET  a.test/", "host" },
        { "GET */", "host" },
        { "GET a.test/*/b", "end the path" },
        { "GET a.test/**", "end the path" },
        { "GET a.test/a b", "%20" },
        { "GET a.test/?a b", "%20" },
        { "GET a.test/..%2f", "some servers" },
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *rule = NULL;
        if (request_rule_normalize(cases[i][0], &rule, &err) != -EINVAL)
            fail_msg("\"%s\" was accepted", cases[i][0]);
        if (!strstr(err.message, cases[i][0]) || !strstr(err.message, cases[i][1]))
            fail_msg("\"%s\": %s", cases[i][0], err.message);
    }
}

/* A rule is normalised again by each process that it is handed to. */
static void test_the_limit_holds_for_the_normal_spelling(UNUSED void **state)
{
    AUTO_FREE char *longest = must_printf("GET a.test/%0*d", REQUEST_RULE_BYTES - 11, 0);
    AUTO_FREE char *longer = must_printf("%s0", longest);
    AUTO_FREE char *growing = must_printf("%.*s\xc3\xbc", REQUEST_RULE_BYTES - 2, longest);
    AUTO_FREE char *rule = NULL;
    AUTO_FREE char *grown = NULL;
    struct error err;

    assert_int_equal(request_rule_normalize(longer, &rule, &err), -EINVAL);
    assert_int_equal(request_rule_normalize(longest, &rule, &err), 0);
    assert_int_equal(request_rule_normalize(growing, &grown, &err), -EINVAL);
}

static void test_which_hosts_it_governs(UNUSED void **state)
{
    static const struct {
        const char *rule, *target;
        bool governs;
    } cases[] = {
        { "GET a.test/", "a.test:80", true },
        { "GET a.test/", "a.test:443", true },
        { "GET a.test:443/", "a.test:80", true },
        { "GET a.test:80/", "a.test:443", true },
        { "GET a.test/", "a.test:8443", false },
        { "GET a.test:8443/", "a.test:443", false },
        { "GET a.test:8443/", "a.test:8443", true },
        { "GET a.test/", "b.a.test:443", false },
        { "GET *.a.test/", "c.b.a.test:443", true },
        { "GET *.a.test/", "a.test:443", false },
        { "GET 127.0.0.2/", "[::ffff:7f00:2]:80", true },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct host host = target_of(cases[i].target);
        if (request_rule_governs(cases[i].rule, &host) != cases[i].governs)
            fail_msg("%s, for %s", cases[i].rule, cases[i].target);
    }
}

static void test_which_requests_it_allows(UNUSED void **state)
{
    static const struct {
        const char *rule, *method, *path;
        bool allows;
    } cases[] = {
        { "GET a.test/a", "GET", "/a", true },        { "GET a.test/a", "GET", "/a?b", true },
        { "GET a.test/a", "GET", "/a/", false },      { "GET a.test/a", "GET", "/", false },
        { "GET a.test/a", "GET", "/A", false },       { "GET a.test/a", "HEAD", "/a", false },
        { "GET a.test/a", "GE", "/a", false },        { "GET a.test/a", "GETS", "/a", false },
        { "GET a.test/a", "*", "/a", false },         { "* a.test/a", "DELETE", "/a", true },
        { "GET a.test/a/*", "GET", "/a/", true },     { "GET a.test/a/*", "GET", "/a/b/c?d", true },
        { "GET a.test/a/*", "GET", "/a", false },     { "GET a.test/a*", "GET", "/ab", true },
        { "GET a.test/a?b", "GET", "/a?b", true },    { "GET a.test/a?b", "GET", "/a", false },
        { "GET a.test/a?b", "GET", "/a?b&c", false }, { "GET a.test/a?b", "GET", "/a?b?c", false },
        { "GET a.test/a?b*", "GET", "/a?b&c", true }, { "GET a.test:80/a", "GET", "/a", false },
        { "GET b.test/a", "GET", "/a", false },       { "GET *.test/a", "GET", "/a", true },
    };
    struct host host = target_of("a.test:443");

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (request_rule_allows(cases[i].rule, cases[i].method, &host, cases[i].path) !=
            cases[i].allows)
            fail_msg("%s, for %s %s", cases[i].rule, cases[i].method, cases[i].path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_spelling),
        cmocka_unit_test(test_refusals_quote_the_rule_and_say_why),
        cmocka_unit_test(test_the_limit_holds_for_the_normal_spelling),
        cmocka_unit_test(test_which_hosts_it_governs),
        cmocka_unit_test(test_which_requests_it_allows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
