#include "daemon/server/receipts/receipt.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* -1 for null. */
static json_int_t billed_for(double byte_seconds)
{
    struct permit permit = { 0 };
    struct result result = { .permit = &permit,
                             .jail = { .knows_memory = true,
                                       .memory = { .byte_seconds = byte_seconds } } };
    json_auto_t *usage = receipt_usage(&result, true);
    const json_t *figure = json_object_get(usage, "memoryByteSeconds");

    return json_is_null(figure) ? -1 : json_integer_value(figure);
}

static void test_an_impossible_memory_integral_is_not_billed(UNUSED void **state)
{
    assert_int_equal(billed_for(7), 7);
    assert_int_equal(billed_for(-1e300), -1);
    assert_int_equal(billed_for(NAN), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_impossible_memory_integral_is_not_billed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
