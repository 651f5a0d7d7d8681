#include "lib/network/pem.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"
#define ZEROS "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
/* Sequences of zeros, whose lengths take one byte and two. */
#define SMALL "MIGB" ZEROS ZEROS ZEROS ZEROS
#define LARGE                                                                                      \
    "MIIBAgAAA" ZEROS ZEROS ZEROS ZEROS ZEROS ZEROS ZEROS                                          \
    "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=="

static void test_only_certificates_are_taken(UNUSED void **state)
{
    AUTO_STRV struct strv found = { 0 };

    assert_true(pem_find_certificates("", &found));
    assert_true(pem_find_certificates(
        "# a remark\n" BEGIN "\r\nMIGB" ZEROS ZEROS "\r\n " ZEROS ZEROS "\r\n" END "\r\n"
        "-----BEGIN PRIVATE KEY-----\n" SMALL "\n-----END PRIVATE KEY-----\n" BEGIN LARGE END,
        &found));
    assert_int_equal(found.count, 2);
    assert_string_equal(found.items[0], SMALL);
    assert_string_equal(found.items[1], LARGE);
}

static void test_a_damaged_one_is_told_and_left_out(UNUSED void **state)
{
    static const char *const cases[] = {
        BEGIN,
        BEGIN END,
        BEGIN SMALL,
        BEGIN SMALL "-----END PRIVATE KEY-----",
        BEGIN SMALL "AAAA" END,
        BEGIN "MIGC" ZEROS ZEROS ZEROS ZEROS END,
        BEGIN "AIGB" ZEROS ZEROS ZEROS ZEROS END,
        BEGIN "!" SMALL END,
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *text = must_printf("%s\n" BEGIN LARGE END, cases[i]);
        AUTO_STRV struct strv found = { 0 };

        assert_false(pem_find_certificates(text, &found));
        assert_int_equal(found.count, 1);
        assert_string_equal(found.items[0], LARGE);
    }
}

static void test_reading_is_bounded(UNUSED void **state)
{
    int fd = memfd_create("pem", MFD_CLOEXEC), ends[2];

    assert_int_equal(write(fd, "text", 4), 4);
    assert_int_equal(ftruncate(fd, PEM_FILE_MAX), 0);
    AUTO_FREE char *text = pem_read(fd);
    assert_string_equal(text, "text");
    assert_int_equal(ftruncate(fd, PEM_FILE_MAX + 1), 0);
    assert_null(pem_read(fd));
    close(fd);

    assert_int_equal(pipe(ends), 0);
    assert_null(pem_read(ends[0]));
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_certificates_are_taken),
        cmocka_unit_test(test_a_damaged_one_is_told_and_left_out),
        cmocka_unit_test(test_reading_is_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
