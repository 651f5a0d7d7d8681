#include "helper/git/config.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* "KEY=VALUE|" for each entry, and "!" after a mistake. */
static void expect(const char *text, size_t size, const char *expected)
{
    AUTO_GIT_CONFIG struct git_config config;
    AUTO_FREE char *listed = NULL;
    size_t length;
    FILE *out = must(open_memstream(&listed, &length));
    int status = git_config_parse(text, size, &config);

    for (const struct git_entry *at = config.entries; at && at < config.entries + config.count;
         at++)
        fprintf(out, "%s%s%s|", at->key, at->value ? "=" : "", at->value ? at->value : "");
    fputs(status == -EINVAL ? "!" : "", out);
    fclose(out);
    assert_true(status == 0 || status == -EINVAL);
    assert_string_equal(listed, expected);
}

static void the_grammar_is_gits(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "", "" },
        { "\xef\xbb\xbf[A]\r\n\tB = c \r\n", "a.b=c|" },
        { "[A \"B.\\\"\\x\"]K=v", "a.B.\"x.k=v|" },
        { "[A.B]\nk\nl=\n", "a.b.k|a.b.l=|" },
        { "[a][b] k = \" x;\" y # z \\\nl=1;2", "b.k= x; y|b.l=1|" },
        { "[a]k=x\\\n  y\\t\\n\\b\\\\\\\"", "a.k=x  y\t\n\b\\\"|" },
        { "[a]k=x\\", "a.k=x|" },
        { "[a]k=x\ty", "a.k=x\ty|" },
        { "k=v", "k=v|" },
        { "[a]k=1\nl=\\q", "a.k=1|!" },
        { "[a]k=\"x\ny\"", "!" },
        { "[a]k # comment", "!" },
        { "[a]1k=v", "!" },
        { "[a \"b\" ]", "!" },
        { "[a_b]", "!" },
        { "[]", "!" },
        { "[a", "!" },
        { "\xef\xbb[a]", "!" },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expect(cases[i][0], strlen(cases[i][0]), cases[i][1]);
}

static void a_nul_is_a_mistake(UNUSED void **state)
{
    expect("[a]k=1\nl=2\0x", 12, "a.k=1|!");
    expect("[a]k=1\n\0", 8, "a.k=1|!");
    expect("#\0\n[a]k", 7, "!");
}

static void entries_know_their_text(UNUSED void **state)
{
    const char *text = "[a]\n\tk = 1 # one\nk = 2\nbare";
    AUTO_GIT_CONFIG struct git_config config;

    assert_int_equal(git_config_parse(text, strlen(text), &config), 0);
    assert_int_equal(config.entries[0].begin, strlen("[a]\n\t"));
    assert_int_equal(config.entries[0].end, config.entries[1].begin);
    assert_int_equal(config.entries[2].end, strlen(text));
    assert_string_equal(git_config_get(&config, "a.k"), "2");
    assert_null(git_config_get(&config, "a.other"));
}

static void what_is_printed_reads_back(UNUSED void **state)
{
    static const char *const values[] = {
        "", " a", "a ", "a#b;", "\"\\", "a\n[b]\tc", "a\r", "\b"
    };
    const char *key = "a.B \"].\\.k";

    for (size_t i = 0; i < ARRAY_LEN(values); i++) {
        AUTO_FREE char *text = NULL, *expected = must_printf("%s=%s|", key, values[i]);
        size_t size;
        FILE *out = must(open_memstream(&text, &size));
        git_config_print(out, key, values[i]);
        fclose(out);
        expect(text, size, expected);
    }
}

static void memory_is_bounded(UNUSED void **state)
{
    AUTO_FREE char *text = must_calloc(GIT_CONFIG_MAX + 1, 1);
    struct git_config config;

    memset(text, '\n', GIT_CONFIG_MAX + 1);
    assert_int_equal(git_config_parse(text, GIT_CONFIG_MAX, &config), 0);
    assert_int_equal(git_config_parse(text, GIT_CONFIG_MAX + 1, &config), -EFBIG);

    /* One long section, whose name every key repeats. */
    memset(text, 'a', GIT_CONFIG_MAX);
    text[0] = '[';
    text[GIT_CONFIG_MAX / 2] = ']';
    for (size_t i = GIT_CONFIG_MAX / 2 + 1; i < GIT_CONFIG_MAX; i += 2)
        text[i] = '\n';
    assert_int_equal(git_config_parse(text, GIT_CONFIG_MAX, &config), -EFBIG);
    git_config_done(&config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_grammar_is_gits),     cmocka_unit_test(a_nul_is_a_mistake),
        cmocka_unit_test(entries_know_their_text), cmocka_unit_test(what_is_printed_reads_back),
        cmocka_unit_test(memory_is_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
