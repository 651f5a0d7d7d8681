#include "helper/git/merge.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#define CORE "[core]\n\tbare = false\n"
#define NAME(name) "[user]\n\tname = " name "\n"
#define INCLUDE "[include]\n\tpath = more\n"
#define FETCH "[remote \"o\"]\n\tfetch = a\n"

static void expect_held(const struct strv *held, const char *expected)
{
    char joined[1024] = "", *end = joined;

    STRV_FOREACH (key, held)
        end = stpcpy(stpcpy(end, end == joined ? "" : " "), *key);
    assert_string_equal(joined, expected ? expected : "");
}

static void changes_are_merged_or_held(UNUSED void **state)
{
    /* Without `before`, it is the host's text. */
    static const struct {
        const char *host, *after, *result, *held, *before;
    } cases[] = {
        { .host = "# mine\n[core] pager=less",
          "[core]\npager = less\n",
          "# mine\n[core] pager=less" },
        { .host = CORE, CORE "[USER]name=\"a\" ; [alias]", CORE NAME("a") },
        { .host = "[core]\nbare=false", CORE NAME("a"), "[core]\nbare=false\n" NAME("a") },
        { .host = "[a]\nb=c\\", "[a]b=c\n" NAME("a"), "[a]\nb=c\\\n\n" NAME("a") },
        { .host = "[a]\nb=c\\\r\n", "[a]b=c\n" NAME("a"), "[a]\nb=c\\\r\n\n" NAME("a") },
        { .host = "# end", NAME("a"), "# end\n" NAME("a") },
        { .host = "\xef\xbb\xbf" NAME("a") CORE, CORE, "\xef\xbb\xbf" CORE },
        { .host = NAME("a") "# why\n" CORE, CORE NAME("b"), NAME("b") "# why\n" CORE },
        { .host = "[user] name=a\nemail=e\n", "[user]email=e", "[user]\nemail=e\n" },
        { .host = "[user] name=a\n" CORE, NAME("b") CORE, NAME("b") CORE },
        { .host = "[user] name=a\n" CORE, CORE, CORE },
        { .host = "[user][core]bare=false\n", NAME("a") CORE, NAME("a") "[core]bare=false\n" },
        { .host = "[user]\n" CORE "[user]\n", CORE NAME("a"), "[user]\n" CORE NAME("a") },
        { .host = NAME("a"), "[user]email=e", "[user]\n\temail = e\n" },
        { .host = FETCH CORE, FETCH "fetch=b\n" CORE, FETCH "\tfetch = b\n" CORE },
        { .host = FETCH "fetch=b\n", "[remote \"o\"]fetch=b", "[remote \"o\"]\n\tfetch = b\n" },
        /* The order relative to an include decides which value counts. */
        { .host = NAME("a") INCLUDE, NAME("b") INCLUDE, NAME("b") INCLUDE },
        { .host = NAME("a") INCLUDE, INCLUDE NAME("b"), INCLUDE NAME("b") },
        { .host = NAME("a") INCLUDE, NAME("a") INCLUDE NAME("b"), NAME("a") INCLUDE NAME("b") },
        /* The host has changed its file meanwhile. */
        { .before = CORE, .host = CORE INCLUDE, CORE NAME("a"), CORE INCLUDE NAME("a") },
        { .before = NAME("a"), .host = NAME("b"), NAME("a"), NAME("b") },
        { .before = INCLUDE, .host = "", INCLUDE, "" },
        { .host = CORE, CORE "pager=a\npager=b\n" NAME("a"), CORE NAME("a"), "core.pager" },
        { .host = INCLUDE, "", INCLUDE, "include.path" },
        { .host = FETCH, FETCH "url=a\nurl=ext::id", FETCH, "remote.o.url" },
        { .host = "", "[url \"https://a:b@c\"]x\n[url \"d@e\"]x", "", "url.*.x" },
        { .host = "", "k\n[a \"\033\xc2\x9b\"]k", "", "a.???.k k" },
        { .host = "", "[core]worktree=../w", "[core]\n\tworktree = ../w\n" },
        { .host = "", "[core]worktree=/", "", "core.worktree" },
        { .host = "[core]worktree=../w", "", "[core]worktree=../w", "core.worktree" },
        { .host = CORE, "[core]bare=true", CORE, "core.bare" },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_STRV struct strv held = { 0 };
        const char *before = cases[i].before ? cases[i].before : cases[i].host;
        AUTO_FREE char *text =
            git_config_merge(cases[i].host, before, cases[i].after, "../w", &held);
        assert_string_equal(text ? text : "(none)", cases[i].result);
        expect_held(&held, cases[i].held);
    }
}

static void an_unreadable_text_gives_nothing(UNUSED void **state)
{
    AUTO_STRV struct strv held = { 0 };
    AUTO_FREE char *full = must_printf("%*s", (int)GIT_CONFIG_MAX, "");
    AUTO_FREE char *same = git_config_merge(full, "", "", NULL, &held);

    assert_null(git_config_merge("[", "", "", NULL, &held));
    assert_null(git_config_merge("", "[", "", NULL, &held));
    assert_null(git_config_merge("", "", "[", NULL, &held));
    assert_non_null(same);
    assert_null(git_config_merge(full, "", NAME("a"), NULL, &held));
}

static void a_long_name_is_cut(UNUSED void **state)
{
    AUTO_STRV struct strv held = { 0 };
    AUTO_FREE char *text = must_printf("[a%0999d \"%0999d\"]k%0999d", 0, 0, 0);

    free(git_config_sift(text, strlen(text), NULL, &held));
    assert_int_equal(held.count, 1);
    assert_in_range(strlen(held.items[0]), 100, 200);
}

static void a_file_passes_only_if_it_is_plain_and_harmless(UNUSED void **state)
{
    static const char *const cases[][3] = {
        { "" },
        { CORE "# a comment\n" NAME("\"a\\\\\"") "[remote \"o\"] ; why\r\n\turl = a\\\\\r\n" },
        { CORE "\tworktree = ../w\n" },
        { CORE "\tworktree = /\n", CORE, "core.worktree" },
        { CORE "fsmonitor=a\n" INCLUDE NAME("a"), CORE NAME("a"), "core.fsmonitor include.path" },
        { "[core] bare = false\n", CORE },
        { "[user][core]\nbare = false\n", CORE },
        { "[core]\nbare = fal\\\nse\n", CORE },
        { CORE "# \\\n", CORE },
        { CORE "# \rpager = a\n", CORE },
        { CORE "[", CORE },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_STRV struct strv held = { 0 };
        AUTO_FREE char *text = git_config_sift(cases[i][0], strlen(cases[i][0]), "../w", &held);
        assert_string_equal(text ? text : "passes", cases[i][1] ? cases[i][1] : "passes");
        expect_held(&held, cases[i][2]);
    }
}

static char *repeated(const char *format, int count)
{
    char *text = NULL;
    size_t size;
    FILE *out = must(open_memstream(&text, &size));

    for (int i = 0; i < count; i++)
        fprintf(out, format, i);
    fclose(out);
    return text;
}

static void large_files_are_handled(UNUSED void **state)
{
    AUTO_FREE char *host = repeated("[branch \"%d\"]\n\tmerge = a\n", 30000);
    AUTO_FREE char *after = repeated("[branch \"%d\"]\n\tmerge = b\n", 30000);
    AUTO_FREE char *unknown = repeated("k%d\n", 100000);
    AUTO_FREE char *tight = repeated("[branch.%d]merge=a\n", 43000);
    AUTO_STRV struct strv held = { 0 };
    AUTO_FREE char *merged = git_config_merge(host, host, after, NULL, &held);

    assert_true(merged && str_equal(merged, after));
    free(git_config_merge("", "", unknown, NULL, &held));
    assert_int_equal(held.count, 100000);

    /* Printed in git's way, these would outgrow the limit. */
    AUTO_FREE char *sifted = must(git_config_sift(tight, strlen(tight), NULL, &held));
    assert_true(held.count > 100000);
    assert_null(git_config_sift(sifted, strlen(sifted), NULL, &held));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_are_merged_or_held),
        cmocka_unit_test(an_unreadable_text_gives_nothing),
        cmocka_unit_test(a_long_name_is_cut),
        cmocka_unit_test(a_file_passes_only_if_it_is_plain_and_harmless),
        cmocka_unit_test(large_files_are_handled),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
