#include "lib/network/url_path.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void test_one_spelling(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "/", "/" },
        { "/a/b/../c/./d", "/a/c/d" },
        { "/../../a", "/a" },
        { "/a/..", "/" },
        { "/a/b/.", "/a/b/" },
        { "/a//../b", "/a/b" },
        { "//a//", "//a//" },
        { "/a/%2e%2E/b", "/b" },
        { "/%41%7e%2d%5f", "/A~-_" },
        { "/@scope%2fname", "/@scope%2Fname" },
        { "/b\xc3\xbc%c3%bc", "/b%C3%BC%C3%BC" },
        { "/100%25", "/100%25" },
        { "/.git/a..b/v1...v2/..c", "/.git/a..b/v1...v2/..c" },
        { "/a/..?b=/../%zz%2f", "/?b=/../%zz%2f" },
        { "/?", "/?" },
    };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *path = NULL;
        if (url_path_normalize(cases[i][0], &path, &err) < 0)
            fail_msg("\"%s\": %s", cases[i][0], err.message);
        assert_string_equal(path, cases[i][1]);
    }
}

static void test_paths_with_a_second_reading(UNUSED void **state)
{
    /* clang-format off */
    static const char *const cases[] = {
        "", "a", "*", "?a", "/%", "/%2", "/%zz", "/%2?a", "/a\\b", "/a#b", "/a%00", "/a%0a", "/a\tb",
        "/a%2500", "/..%2fa", "/a%2f..", "/a%2f..%2fb", "/..%5ca", "/a%5c..", "/..;/a", "/..;x/a",
        "/..%3b/a", "/..%3f", "/..%23", "/..%20/a", "/%20../a", "/..+/a", "/.../a", "/%252e%252e/a",
        "/%25252e./a", "/%%32e", "/%25%32%65./a", "/%252525252541", "/%c0%ae%c0%ae/a", "/%ff",
        "/%u002e", "/%25u002e",
    };
    /* clang-format on */
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *path = NULL;
        if (url_path_normalize(cases[i], &path, &err) != -EINVAL)
            fail_msg("\"%s\" was accepted as \"%s\"", cases[i], path);
    }
}

/* As a lax server reads it: decoded again and again, with \ for /, and parts that end at a ;. */
static bool could_climb(const char *path)
{
    AUTO_FREE char *text = must(strndup(path, strcspn(path, "?")));
    char *rest = text;

    for (int round = 0; round < 8; round++)
        for (char *at = text; (at = strchr(at, '%')); at++)
            if (strspn(at + 1, "0123456789abcdefABCDEF") >= 2) {
                *at = (char)strtol((char[]){ at[1], at[2], '\0' }, NULL, 16);
                memmove(at + 1, at + 3, strlen(at + 3) + 1);
            }
    for (char *part; (part = strsep(&rest, "/\\"));)
        if (str_equal(part, "..") || str_starts(part, "..;"))
            return true;
    return false;
}

static void test_random_paths(UNUSED void **state)
{
    static const char *const pieces[] = { "/",   "/",   "/",   ".",       "..",  "a",
                                          "%2e", "%2E", "%2f", "%5c",     "%25", "%32",
                                          "2e",  "e",   ";",   "%3b",     "%20", "+",
                                          "?",   "%",   "%41", "\xc3\xbc" };
    unsigned seed = 1, accepted = 0;
    struct error err;

    for (int round = 0; round < 50000; round++) {
        AUTO_FREE char *once = NULL;
        AUTO_FREE char *twice = NULL;
        char text[64] = "/", *end = text + 1;

        for (int left = rand_r(&seed) % 12; left > 0; left--)
            end = stpcpy(end, pieces[(size_t)rand_r(&seed) % ARRAY_LEN(pieces)]);
        if (url_path_normalize(text, &once, &err) < 0)
            continue;
        accepted++;
        if (url_path_normalize(once, &twice, &err) < 0 || !str_equal(once, twice))
            fail_msg("\"%s\" became \"%s\", which does not stay", text, once);
        assert_string_equal(strchrnul(once, '?'), strchrnul(text, '?'));
        AUTO_FREE char *folder = must_printf("%.*s/", (int)strcspn(once, "?"), once);
        if (once[0] != '/' || strstr(folder, "/./") || could_climb(once))
            fail_msg("\"%s\" became \"%s\"", text, once);
    }
    assert_in_range(accepted, 20000, 49000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_spelling),
        cmocka_unit_test(test_paths_with_a_second_reading),
        cmocka_unit_test(test_random_paths),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
