#include "daemon/server/log/hash.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void test_siphash_vectors(UNUSED void **state)
{
    const struct hash_key key = { { 0x0706050403020100, 0x0f0e0d0c0b0a0908 } };
    const char bytes[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14 };

    assert_int_equal(hash_bytes(key, bytes, 0), 0x726fdb47dd0e0e31);
    assert_int_equal(hash_bytes(key, bytes, sizeof(bytes)), 0xa129ca6149be45e5);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_siphash_vectors) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
