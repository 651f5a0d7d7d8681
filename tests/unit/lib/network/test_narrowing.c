#include "lib/network/narrowing.h"
#include "tests/unit/lib/network/fixture.h"

#include <errno.h>

static void test_removing_a_host(UNUSED void **state)
{
    /* What there is, what is removed, and what is left unless that is refused. */
    static const char *const cases[][3] = {
        { "a.test,b.test,GET a.test/,S=http://a.test:80,S=b.test", "a.test", "b.test,S=b.test" },
        { "a.test,a.test:443,a.test:22", "a.test", "a.test:22" },
        { "*.a.test,x.a.test,a.test", "*.a.test", "a.test" },
        { "a.test", "b.test", NULL },
        { "a.test:22", "a.test", NULL },
        { "a.test,a.test:443", "a.test:443", NULL },
        { "x.a.test,*.a.test", "x.a.test", NULL },
        { "x.a.test,*.a.test:443", "x.a.test", NULL },
        { "x.a.test,GET *.a.test/", "x.a.test", NULL },
        { "x.a.test,S=*.a.test", "x.a.test", NULL },
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_GRANTS struct grants grants = grants_of(cases[i][0]);
        if (narrowing_remove_host(&grants, cases[i][1], &err) != (cases[i][2] ? 0 : -EINVAL))
            fail_msg("%s without %s", cases[i][0], cases[i][1]);
        if (cases[i][2])
            assert_grants(&grants, cases[i][2]);
    }
}

static void test_removing_a_secret(UNUSED void **state)
{
    AUTO_GRANTS struct grants grants = grants_of("A=a.test,B=b.test,C=c.test");
    struct error err;

    assert_int_equal(narrowing_remove_secret(&grants, "B", &err), 0);
    assert_int_equal(narrowing_remove_secret(&grants, "B", &err), -EINVAL);
    assert_grants(&grants, "A=a.test,C=c.test");
    assert_string_equal(grants.secrets[1].value, "value of C");
}

static bool allows(const struct grants *grants, const struct host *host, const char *method)
{
    return grants_reach(grants, host) && (!grants_have_rules_for(grants, host) ||
                                          grants_allow_request(grants, method, host, "/"));
}

static int take_away(struct grants *grants, const char *entry, struct error *err)
{
    if (strchr(entry, ' '))
        return narrowing_remove_request(grants, entry, err);
    return strchr(entry, '=') ? narrowing_remove_secret(grants, "S", err)
                              : narrowing_remove_host(grants, entry, err);
}

/* For every set of these grants, and every one of them that can be removed. */
static void test_a_removal_never_allows_more(UNUSED void **state)
{
    static const char *const entries[] = {
        "x.a.test",           "x.a.test:80",      "x.a.test:443",  "*.a.test",
        "*.a.test:8443",      "S=x.a.test:443",   "GET x.a.test/", "PUT x.a.test:443/",
        "GET x.a.test:8443/", "GET *.a.test:80/", "GET *.test/",
    };
    static const char *const targets[] = { "x.a.test:80", "x.a.test:443", "x.a.test:8443",
                                           "y.a.test:80", "y.a.test:443" };
    unsigned accepted = 0;
    struct error err;

    for (size_t set = 0; set < 1U << ARRAY_LEN(entries); set++) {
        char text[256] = "", *end = text;
        for (size_t i = 0; i < ARRAY_LEN(entries); i++)
            if (set >> i & 1)
                end = stpcpy(stpcpy(end, entries[i]), ",");
        AUTO_GRANTS struct grants before = grants_of(text);

        for (size_t i = 0; i < ARRAY_LEN(entries); i++) {
            AUTO_GRANTS struct grants after = grants_of(text);
            const char *gone = entries[i];

            if (take_away(&after, gone, &err) < 0 ||
                narrowing_check_lifted(&before, &after, &err) < 0)
                continue;
            accepted++;
            for (size_t t = 0; t < ARRAY_LEN(targets); t++) {
                struct host host = target_of(targets[t]);
                if ((allows(&after, &host, "DELETE") && !allows(&before, &host, "DELETE")) ||
                    (host_pattern_covers(gone, targets[t]) && grants_reach(&after, &host)))
                    fail_msg("%s without %s lets %s through", text, gone, targets[t]);
            }
        }
    }
    assert_true(accepted > 2000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_removing_a_host),
        cmocka_unit_test(test_removing_a_secret),
        cmocka_unit_test(test_a_removal_never_allows_more),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
