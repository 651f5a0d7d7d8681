/* The address check by itself: nothing here is looked up or dialled. */
#include "egress/address.h"
#include "egress/rules.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct in6_addr parse(const char *text)
{
    struct in6_addr address;

    assert_true(host_address_parse(text, &address));
    return address;
}

static void assert_kind(const char *kind, const char *addresses)
{
    AUTO_FREE char *copy = must_strdup(addresses);

    for (char *rest = copy, *text; (text = strsep(&rest, " "));) {
        struct in6_addr address = parse(text);
        const char *found = address_kind(&address);
        if (!str_equal(found ? found : "public", kind))
            fail_msg("%s is not %s", text, kind);
    }
}

static void test_both_ends_of_each_range(UNUSED void **state)
{
    assert_kind("loopback", "127.0.0.0 127.255.255.255 ::1");
    assert_kind("private", "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.0 "
                           "192.168.255.255 100.64.0.0 100.127.255.255 fc00:: fdff:ffff::1");
    assert_kind("link-local", "169.254.0.0 169.254.255.255 fe80:: febf:ffff::1");
    assert_kind("multicast", "224.0.0.0 239.255.255.255 ff00:: ffff::1");
    assert_kind("reserved", "0.0.0.0 0.255.255.255 192.0.0.0 192.0.0.255 198.18.0.0 198.19.255.255 "
                            "240.0.0.0 255.255.255.255 :: fec0::1 2001::1 1fff:ffff::1 4000::");
}

static void test_their_neighbours_are_public(UNUSED void **state)
{
    assert_kind("public", "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 "
                          "126.255.255.255 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 "
                          "192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 "
                          "2000:: 2001:db8::1 3fff:ffff::1");
}

static void test_ipv4_inside_ipv6(UNUSED void **state)
{
    assert_kind("loopback", "::ffff:127.0.0.1 64:ff9b::127.0.0.1 2002:7f00:1::");
    assert_kind("private", "::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:c0a8:101::1");
    assert_kind("reserved", "::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b:1::10.0.0.1");
    assert_kind("public", "::ffff:203.0.113.1 64:ff9b::203.0.113.1 2002:cb00:7101::1");
}

static bool allows(const struct rules *rules, const char *target_text, const char *address_text)
{
    struct in6_addr address = parse(address_text);
    struct host target;
    struct error err;

    assert_int_equal(host_parse_target(target_text, &target, &err), 0);
    return !rules_refuse_address(rules, &target, &address);
}

static void test_a_grant_of_the_address_lifts_the_check(UNUSED void **state)
{
    struct rules rules = { .routes_fd = -1 };

    strv_add(&rules.grants.hosts, "a.test");
    assert_false(allows(&rules, "a.test:443", "10.0.0.5"));
    strv_add(&rules.grants.hosts, "10.0.0.5:443");
    assert_true(allows(&rules, "a.test:443", "10.0.0.5"));
    assert_false(allows(&rules, "a.test:80", "10.0.0.5"));
    assert_false(allows(&rules, "a.test:443", "10.0.0.6"));
    rules_done(&rules);
}

static void test_a_name_is_no_way_round_the_rules_of_its_address(UNUSED void **state)
{
    struct rules rules = { .routes_fd = -1 };

    strv_add(&rules.grants.hosts, "a.test");
    strv_add(&rules.grants.requests, "GET 10.0.0.5/docs/*");
    assert_true(allows(&rules, "10.0.0.5:443", "10.0.0.5"));
    assert_false(allows(&rules, "a.test:443", "10.0.0.5"));
    strv_add(&rules.grants.requests, "GET a.test/docs/*");
    assert_true(allows(&rules, "a.test:443", "10.0.0.5"));
    rules_done(&rules);
}

static void test_private_hosts(UNUSED void **state)
{
    struct rules rules = { .routes_fd = -1 };
    struct error err;

    assert_int_equal(rules_add_private(&rules, "*.corp.test=10.1.0.0/16", &err), 0);
    assert_int_equal(rules_add_private(&rules, "git.test:22=fd00::/8", &err), 0);
    assert_int_equal(rules_add_private(&rules, "git.test", &err), -EINVAL);
    assert_int_equal(rules_add_private(&rules, "git.test=10/8", &err), -EINVAL);
    assert_true(allows(&rules, "a.corp.test:8443", "10.1.2.3"));
    assert_false(allows(&rules, "a.corp.test:8443", "10.2.2.3"));
    assert_false(allows(&rules, "a.other.test:8443", "10.1.2.3"));
    assert_true(allows(&rules, "git.test:22", "fd12::1"));
    assert_false(allows(&rules, "git.test:443", "fd12::1"));
    rules_done(&rules);
}

static void test_no_answer_about_routes_refuses(UNUSED void **state)
{
    struct rules rules = { .routes_fd = -1 };

    assert_false(allows(&rules, "a.test:443", "203.0.113.1"));
    rules.routes_fd = address_open_routes();
    assert_true(allows(&rules, "a.test:443", "203.0.113.1"));
    rules_done(&rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_both_ends_of_each_range),
        cmocka_unit_test(test_their_neighbours_are_public),
        cmocka_unit_test(test_ipv4_inside_ipv6),
        cmocka_unit_test(test_a_grant_of_the_address_lifts_the_check),
        cmocka_unit_test(test_a_name_is_no_way_round_the_rules_of_its_address),
        cmocka_unit_test(test_private_hosts),
        cmocka_unit_test(test_no_answer_about_routes_refuses),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
