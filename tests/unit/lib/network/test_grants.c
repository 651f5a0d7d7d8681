#include "tests/unit/lib/network/fixture.h"

#include <errno.h>

#define ALL "a.test,GET b.test/x*,ONE=c.test:8443,ONE=http://d.test:80,TWO=*.e.test"

static void test_each_kind_grants_its_hosts(UNUSED void **state)
{
    static const struct {
        const char *target;
        bool reached, has_rules, has_secret;
    } cases[] = {
        { "a.test:443", true, false, false },  { "a.test:22", false, false, false },
        { "b.test:80", true, true, false },    { "b.test:8443", false, false, false },
        { "c.test:8443", true, false, true },  { "c.test:443", false, false, false },
        { "d.test:80", true, false, true },    { "x.e.test:443", true, false, true },
        { "e.test:443", false, false, false },
    };
    AUTO_GRANTS struct grants grants = grants_of(ALL);

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct host host = target_of(cases[i].target);
        if (grants_reach(&grants, &host) != cases[i].reached ||
            grants_have_rules_for(&grants, &host) != cases[i].has_rules ||
            grants_have_secret_for(&grants, &host) != cases[i].has_secret ||
            grants_allow_request(&grants, "GET", &host, "/xy") != cases[i].has_rules ||
            grants_allow_request(&grants, "PUT", &host, "/xy"))
            fail_msg("%s", cases[i].target);
    }
}

static void test_only_rules_and_secrets_need_an_authority(UNUSED void **state)
{
    static const char *const cases[] = { "", "a.test", "GET a.test/", "ONE=a.test" };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_GRANTS struct grants grants = grants_of(cases[i]);
        assert_int_equal(grants_need_authority(&grants), i >= 2);
    }
}

static void test_adding_repeats_nothing_and_replaces_what_is_given(UNUSED void **state)
{
    AUTO_GRANTS struct grants grants = grants_of("a.test,GET a.test/,ONE=a.test,TWO=a.test");
    AUTO_GRANTS struct grants more = grants_of("b.test,a.test,GET a.test/,ONE=b.test,TWO=a.test");

    more.secrets[0].value[0] = 'V';
    free(more.secrets[0].placeholder);
    more.secrets[0].placeholder = NULL;
    secret_drop_value(&more.secrets[1]);
    strv_done(&more.secrets[1].hosts);
    grants_add(&grants, &more);
    assert_grants(&grants, "a.test,b.test,GET a.test/,ONE=b.test,TWO=a.test");
    assert_string_equal(grants.secrets[0].value, "Value of ONE");
    assert_string_equal(grants.secrets[0].placeholder, "tooljail_ONE");
    assert_string_equal(grants.secrets[1].value, "value of TWO");
}

static void test_size(UNUSED void **state)
{
    AUTO_GRANTS struct grants wide = grants_of("GET a.test/,ONE=a.test");
    AUTO_GRANTS struct grants secretive = { 0 };
    struct error err;

    for (int count = 3; count <= GRANTS_MAX + 1; count++) {
        strv_take(&wide.hosts, must_printf("h%d.test", count));
        assert_int_equal(grants_check_size(&wide, &err), count > GRANTS_MAX ? -EINVAL : 0);
    }
    for (int count = 1; count <= SECRETS_MAX + 1; count++) {
        AUTO_FREE char *name = must_printf("S%d", count);
        strv_add(&grants_put_secret(&secretive, name)->hosts, "a.test");
        assert_int_equal(grants_check_size(&secretive, &err), count > SECRETS_MAX ? -EINVAL : 0);
    }
}

static bool unpacks(const char *data, size_t size, struct grants *grants)
{
    struct unpack from = { .at = data, .left = size };

    grants_unpack(&from, grants);
    return !from.bad && from.left == 0;
}

static void test_values_are_packed_only_when_asked_for(UNUSED void **state)
{
    AUTO_GRANTS struct grants grants = grants_of(ALL);

    for (int with_values = 0; with_values < 2; with_values++) {
        AUTO_GRANTS struct grants copy = { 0 };
        struct pack pack = { 0 };

        grants_pack(&grants, with_values, &pack);
        assert_int_equal(memmem(pack.data, pack.size, "value of", 8) != NULL, with_values);
        assert_true(unpacks(pack.data, pack.size, &copy));
        assert_grants(&copy, ALL);
        assert_string_equal(copy.secrets[1].placeholder, "tooljail_TWO");
        if (with_values)
            assert_string_equal(copy.secrets[1].value, "value of TWO");
        else
            assert_null(copy.secrets[1].value);
        free(pack.data);
    }
}

static void test_damaged_packs(UNUSED void **state)
{
    static const char *const changes[][2] = {
        { "a.test", "a/test" }, { "GET", "get" },       { "TWO", "ONE" },
        { "TWO", "2WO" },       { "value", "val\r\n" }, { "c.test", "c test" },
    };
    AUTO_GRANTS struct grants grants = grants_of(ALL);
    struct pack pack = { 0 };

    grants_pack(&grants, true, &pack);
    for (size_t size = 0; size < pack.size; size++) {
        AUTO_GRANTS struct grants copy = { 0 };
        assert_false(unpacks(pack.data, size, &copy));
    }
    for (size_t i = 0; i < ARRAY_LEN(changes); i++) {
        AUTO_GRANTS struct grants copy = { 0 };
        size_t size = strlen(changes[i][0]);
        char *at = memmem(pack.data, pack.size, changes[i][0], size);

        memcpy(at, changes[i][1], size);
        assert_false(unpacks(pack.data, pack.size, &copy));
        memcpy(at, changes[i][0], size);
    }
    free(pack.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_kind_grants_its_hosts),
        cmocka_unit_test(test_only_rules_and_secrets_need_an_authority),
        cmocka_unit_test(test_adding_repeats_nothing_and_replaces_what_is_given),
        cmocka_unit_test(test_size),
        cmocka_unit_test(test_values_are_packed_only_when_asked_for),
        cmocka_unit_test(test_damaged_packs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
