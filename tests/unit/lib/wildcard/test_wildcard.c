#include "lib/wildcard/wildcard.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_MAX 5
#define PICK(list) ((list)[(size_t)rand_r(&seed) % ARRAY_LEN(list)])

static unsigned seed = 1;

// NOLINTNEXTLINE(misc-no-recursion): the definition, on a few characters
static bool name_matches(const char *pattern, const char *name)
{
    if (*pattern == '*')
        return name_matches(pattern + 1, name) || (*name && name_matches(pattern, name + 1));
    return *pattern == *name && (!*name || name_matches(pattern + 1, name + 1));
}

/* With `below`: whether the path and at least one more name could match. */
// NOLINTNEXTLINE(misc-no-recursion): likewise
static bool names_match(const char **pattern, const char **path, bool below)
{
    if (!*path && below)
        return *pattern != NULL;
    if (*pattern && str_equal(*pattern, "**"))
        return names_match(pattern + 1, path, below) ||
               (*path && names_match(pattern, path + 1, below));
    if (!*pattern || !*path)
        return !*pattern && !*path;
    return name_matches(*pattern, *path) && names_match(pattern + 1, path + 1, below);
}

static void spell(char *text, const char **names, bool is_absolute)
{
    static const char *const slashes[] = { "/", "/", "/", "//", "/./" };

    text = stpcpy(text, is_absolute ? "/" : "");
    for (; *names; names++)
        text =
            stpcpy(stpcpy(text, *names), names[1] || rand_r(&seed) % 8 == 0 ? PICK(slashes) : "");
}

static void it_agrees_with_a_naive_matcher(UNUSED void **state)
{
    static const char *const in_patterns[] = { "**", "**",   "*",  "a",   "b", "a*",
                                               "*b", "*a*b", ".*", "a**", "?", "[a]" };
    static const char *const in_paths[] = {
        "a", "a", "b", "ab", "aab", "abab", "ba", ".a", "?", "*"
    };
    int matched = 0, rounds = 200000;

    for (int round = 0; round < rounds; round++) {
        const char *pattern[NAMES_MAX + 1] = { 0 }, *path[NAMES_MAX + 1] = { 0 };
        char pattern_text[64], path_text[64];
        for (int i = rand_r(&seed) % (NAMES_MAX + 1); i-- > 0;)
            pattern[i] = PICK(in_patterns);
        for (int i = rand_r(&seed) % (NAMES_MAX + 1); i-- > 0;)
            path[i] = PICK(in_paths);
        spell(pattern_text, pattern, round % 2);
        spell(path_text, path, round % 2);

        bool matches = names_match(pattern, path, false);
        if (wildcard_matches(pattern_text, path_text) != matches ||
            wildcard_may_match_below(pattern_text, path_text) != names_match(pattern, path, true))
            fail_msg("`%s` and `%s`", pattern_text, path_text);
        matched += matches;
    }
    assert_in_range(matched, rounds / 20, rounds / 2);
}

/* A matcher that tries every choice would never finish these. */
static void many_stars_do_not_multiply(UNUSED void **state)
{
    char pattern[1024], path[4096], *in_pattern = pattern, *in_path = path;

    for (int i = 0; i < 100; i++) {
        in_pattern = stpcpy(in_pattern, "**/*a*a/");
        in_path = stpcpy(in_path, "aaaaaaaa/aaaaaaaa/aaaaaaaa/");
    }
    stpcpy(in_pattern, "b");
    assert_false(wildcard_matches(pattern, path));
    stpcpy(in_path, "b");
    assert_true(wildcard_matches(pattern, path));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_a_naive_matcher),
        cmocka_unit_test(many_stars_do_not_multiply),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
