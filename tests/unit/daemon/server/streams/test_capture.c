#include "daemon/server/streams/capture.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void the_encoded_size_is_that_of_the_json(void **state UNUSED)
{
    for (int byte = 0; byte < 128; byte++) {
        json_auto_t *text = json_stringn(&(char){ (char)byte }, 1);
        AUTO_FREE char *encoded = json_dumps(text, JSON_ENCODE_ANY);
        assert_int_equal(capture_encoded_size(&(char){ (char)byte }, 1), strlen(encoded) - 2);
    }
}

static void a_full_tenant_keeps_little_and_its_neighbour_all(void **state UNUSED)
{
    static const char zeros[64 * KIB];
    struct account *caller = account_of_caller(1);
    struct account *tenants[] = { account_of_tenant(caller, "a"), account_of_tenant(caller, "b") };
    struct capture captures[2];
    size_t held = 0;

    account_charge(tenants[0], &held, 130 * MIB);
    for (size_t i = 0; i < 2; i++) {
        capture_init(&captures[i], tenants[i]);
        capture_set_limit(&captures[i], MIB);
        for (int piece = 0; piece < 8; piece++)
            capture_add(&captures[i], zeros, sizeof(zeros));
    }
    assert_true(captures[0].truncated && !captures[1].truncated);
    assert_in_range(tenants[0]->buffered_bytes - held, 60 * KIB, 65 * KIB);
    assert_int_equal(tenants[1]->buffered_bytes, sizeof(zeros) * 8 * 6);

    account_charge(tenants[0], &held, 0);
    for (size_t i = 0; i < 2; i++) {
        capture_done(&captures[i]);
        account_unref(tenants[i]);
    }
    assert_int_equal(caller->buffered_bytes, 0);
    account_unref(caller);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_encoded_size_is_that_of_the_json),
        cmocka_unit_test(a_full_tenant_keeps_little_and_its_neighbour_all),
    };

    account_host_init(-1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
