#include "lib/text/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void malformed_utf8_ends_the_valid_prefix(void **state UNUSED)
{
    static const char *const bad[] = { "a\x80",         "a\xc0\xaf",         "a\xe0\x80\xaf",
                                       "a\xed\xa0\x80", "a\xf4\x90\x80\x80", "a\xf8\x88\x80\x80",
                                       "a\xe2\x82" };

    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(text_valid_prefix(bad[i], strlen(bad[i])), 1);
    assert_int_equal(text_valid_prefix("\0\xc3\xa9\xe2\x82\xac\xf4\x8f\xbf\xbf", 10), 10);
}

static void a_split_character_is_measured(void **state UNUSED)
{
    static const size_t expected[] = { 0, 0, 1, 2, 3, 0 };

    for (size_t size = 0; size < ARRAY_LEN(expected); size++)
        assert_int_equal(text_unfinished_tail("a\xf0\x9f\x98\x80", size), expected[size]);
}

static void controls_become_visible(void **state UNUSED)
{
    AUTO_FREE char *text = text_printable("\x1b[2J\n\xc2\x9b\xff\xc3\xa9");

    assert_string_equal(text, "\\x1b[2J\\x0a\\xc2\\x9b\\xff\xc3\xa9");
}

static void base64_goes_both_ways(void **state UNUSED)
{
    static const char *const encoded[] = { "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==" };
    static const char *const bad[] = { "Zg", "Z===", "Zg==Zg==", "Z g=" };
    size_t size = 0;

    for (size_t i = 0; i < ARRAY_LEN(encoded); i++) {
        AUTO_FREE char *text = base64_encode("foob", i);
        AUTO_FREE char *data = base64_decode(encoded[i], strlen(encoded[i]), &size);
        assert_string_equal(text, encoded[i]);
        assert_int_equal(size, i);
        assert_memory_equal(data, "foob", i);
    }
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_null(base64_decode(bad[i], strlen(bad[i]), &size));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(malformed_utf8_ends_the_valid_prefix),
        cmocka_unit_test(a_split_character_is_measured),
        cmocka_unit_test(controls_become_visible),
        cmocka_unit_test(base64_goes_both_ways),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
