#include "lib/policy/policy.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct policy_set shipped;
static struct error err;

static struct policy_file file(const char *name, const char *text)
{
    return (struct policy_file){ name, text, strlen(text) };
}

static struct policy *parse(const char *text)
{
    struct policy_file one = file("p.json", text);
    struct policy *policy = NULL;

    policy_from_files(&shipped, &one, 1, &policy, &err);
    return policy;
}

static bool is_accepted(const char *text)
{
    struct policy *policy = parse(text);
    bool accepted = policy != NULL;

    policy_free(policy);
    return accepted;
}

static void expect_message(const char *part)
{
    if (err.code != EINVAL || !strstr(err.message, part))
        fail_msg("expected `%s` in `%s`", part, err.message);
}

static void shipped_policies_are_as_promised(UNUSED void **state)
{
    const struct policy *workspace = must((void *)policy_set_find(&shipped, "workspace", &err));
    const struct policy *strict = must((void *)policy_set_find(&shipped, "strict", &err));
    struct policy *bare = must(parse("{}"));

    assert_true(workspace->workspace_writable);
    assert_true(strv_contains(&workspace->protect.values, ".git/hooks"));
    assert_false(strict->workspace_writable || bare->workspace_writable);
    assert_string_equal(strict->syscalls, "strict");
    assert_int_equal(strict->limits.value[LIMIT_MEMORY], GIB);
    assert_int_equal(strict->limits.value[LIMIT_MEMORY_HIGH], 512 * MIB);
    assert_int_equal(strict->limits.value[LIMIT_CPU], 150);
    assert_int_equal(strict->limits.value[LIMIT_TASKS], 64);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (limit != LIMIT_CPU_WEIGHT)
            assert_int_equal(bare->limits.value[limit], workspace->limits.value[limit]);
    assert_null(bare->base);
    policy_free(bare);
}

static void a_chain_is_folded_with_origins(UNUSED void **state)
{
    struct policy_file files[] = {
        file("a.json",
             "\xef\xbb\xbf// a\r\n{\"extends\": \"b.json\", // \"x\r\n\"read\": [\"/a//\\\"]\",\r\n"
             "\"/b\",],\r\n\"env\": {\"K\": \"new\"}, \"limits\": {\r\n\"timeout\": 1.5}}"),
        file("b.json",
             "{\"extends\": \"strict\", \"read\": [\"/b\"], \"description\": \"b\",\n"
             "\"env\": {\"K\": \"old\", \"KK\": \"\"}, \"allowHosts\": [\"A.Example.\"]}"),
    };
    struct policy *policy = NULL;

    assert_int_equal(policy_from_files(&shipped, files, 2, &policy, &err), 0);
    assert_string_equal(policy->base, "strict");
    assert_null(policy->description);
    assert_int_equal(policy->read.values.count, 2);
    assert_string_equal(policy->read.origins.items[0], "a.json:4");
    assert_string_equal(policy->read.values.items[1], "/a//\"]");
    assert_string_equal(policy->read.origins.items[1], "a.json:3");
    assert_string_equal(policy->env.values.items[0], "K=new");
    assert_string_equal(policy->env.origins.items[1], "b.json:2");
    assert_string_equal(policy->hosts.values.items[0], "a.example");
    assert_int_equal(policy->limits.value[LIMIT_TIMEOUT], 1500000);
    assert_string_equal(policy->limit_origins[LIMIT_TIMEOUT], "a.json:6");
    assert_true(policy->limit_is_own[LIMIT_TIMEOUT] && !policy->limit_is_own[LIMIT_MEMORY]);
    policy_free(policy);
}

static void own_files_can_be_folded_without_their_base(UNUSED void **state)
{
    struct policy_file own =
        file("a.json", "{\"extends\": \"strict\", \"limits\": {\"grace\": 1}}");
    struct policy *policy = NULL;

    assert_int_equal(policy_from_files(NULL, &own, 1, &policy, &err), 0);
    assert_true(policy->limit_is_own[LIMIT_GRACE]);
    assert_false(policy->limit_is_own[LIMIT_TIMEOUT]);
    assert_int_equal(policy->limits.value[LIMIT_CPU], LIMIT_UNSET);
    assert_null(policy->base);
    policy_free(policy);
}

static void mistakes_are_refused_with_their_position(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "{\n  \"raed\": []}", "p.json:2:3: unknown key \"raed\"; did you mean \"read\"?" },
        { "{\"description\": \"\xc3\xa9\", \"x\": 1}", "p.json:1:22: unknown key \"x\"; choose" },
        { "{\"limits\": {\"tasks\": 1,\n\"memroy\": 1}}", "p.json:2:1: unknown key \"memroy\"" },
        { "{\"limits\": {\"memory\": \"1,5G\"}}", "p.json:1:23: the memory limit \"1,5G\" has a" },
        { "{\"limits\": {\"memory\": 512}}", "between 1M and" },
        { "{\"limits\": {\"timeout\": -1}}", "p.json:1:24: " },
        { "{\"limits\": {\"cpu\": null}}", "needs a number" },
        { "{\"read\": \"/a\"}", "p.json:1:10: \"read\" needs a list here, not a string" },
        { "{\"read\": [\"/a\", [1]]}", "p.json:1:17: \"read\" needs a string" },
        { "{\"read\": [\"*.pem\"]}", "wildcards" },
        { "{\"write\": [\"a/*\"]}", "wildcards" },
        { "{\"hide\": [\"../*.pem\"]}", "p.json:1:11: a pattern cannot have \"..\"" },
        { "{\"hide\": [\"**.pem\"]}", "** must be a whole name" },
        { "{\"protect\": [\"*.{yml,yaml}\"]}", "one pattern for each" },
        { "{\"unprotect\": \"a\"}", "needs a list" },
        { "{\"unhide\": [1]}", "needs a string" },
        { "{\"protect\": [\"a\"], \"unprotect\": [\"a\"]}", "inherits no protected path \"a\"" },
        { "{\"extends\": \"strict\",\n\"unprotect\": [\".vscode/\"]}",
          "p.json:2:15: this policy inherits no protected path \".vscode/\"; did you mean "
          "\".vscode\"?" },
        { "{\"extends\": \"agent\", \"unhide\": [\"*\"]}", "inherits no hidden path \"*\"" },
        { "{\"hide\": [\"$HOME/.ssh\"]}", "not expanded" },
        { "{\"hide\": [\"a\\u0000b\"]}", "cannot hold" },
        { "{\"env\": {\"A=B\": \"c\"}}", "variable's name" },
        { "{\"allowHosts\": [\"https://a.example\"]}", "p.json:1:17: bad host" },
        { "{\"workspace\": \"rw\"}", "\"read\" or \"write\"" },
        { "{\"extends\": \"stict\"}", "p.json:1:13: unknown policy \"stict\"; did you mean" },
        { "{\"extends\": \"/etc/x.json\"}", "was not sent" },
        { "{\"hide\": [],\n\"hide\": []}", "p.json:2:6: duplicate" },
        { "{\"hide\": [] \"read\": []}", "p.json:1:18: " },
        { "{\"read\": [[[[[[[[1]]]]]]]]}", "nested too deeply" },
        { "# no\n{}", "starts with //" },
        { "{\"a\\", "p.json:1:" },
        { "```json\n{}\n```", "Markdown fence" },
        { "{\"hide\": [\".env \"]}", "ends with a space" },
        { "[]", "one object" },
        { " // nothing", "empty" },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_false(is_accepted(cases[i][0]));
        expect_message(cases[i][1]);
    }
}

static bool accepts_hidden(const char *format, int count)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));

    fputs("{\"hide\": [", out);
    for (int i = 0; i < count; i++)
        fprintf(out, format, i);
    fputs("]}", out);
    fclose(out);
    return is_accepted(text);
}

static void sizes_are_bounded(UNUSED void **state)
{
    AUTO_FREE char *full = must_printf("%-*s", (int)POLICY_FILE_MAX, "{}");
    AUTO_FREE char *over = must_printf("%s ", full);
    AUTO_FREE char *long_name = must_printf("%60000s", "x.json");
    struct policy_file files[POLICY_CHAIN_MAX + 1];
    struct policy *policy = NULL;

    assert_true(accepts_hidden("\"%d\",", POLICY_LIST_MAX));
    assert_false(accepts_hidden("\"%d\",", POLICY_LIST_MAX + 1));
    expect_message("at most 256 entries");
    assert_false(accepts_hidden("\"same\",", 3000));
    expect_message("more than 2048 values");
    assert_true(is_accepted(full));
    assert_false(is_accepted(over));

    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        files[i] = file(long_name, i < POLICY_CHAIN_MAX ? "{\"extends\": \"x.json\"}"
                                                        : "{\"extends\": \"strict\"}");
    assert_int_equal(policy_from_files(&shipped, files, ARRAY_LEN(files), &policy, &err), -EINVAL);
    assert_int_equal(policy_from_files(&shipped, files + 1, POLICY_CHAIN_MAX, &policy, &err), 0);
    assert_int_equal(strlen(policy->name), 256);
    policy_free(policy);
}

static void a_chain_shares_one_bound_on_values(UNUSED void **state)
{
    char items[1500 * 4 + 1] = "";
    struct policy *policy = NULL;

    for (size_t i = 0; i < sizeof(items) - 1; i++)
        items[i] = "\"a\","[i % 4];
    AUTO_FREE char *first = must_printf("{\"extends\": \"b.json\", \"read\": [%s]}", items);
    AUTO_FREE char *second = must_printf("{\"read\": [%s]}", items);
    struct policy_file files[] = { file("a.json", first), file("b.json", second) };

    assert_true(is_accepted(second));
    assert_int_equal(policy_from_files(&shipped, files, 2, &policy, &err), -EINVAL);
    expect_message("2048 values together");
}

static bool same_digest(const char *a, const char *b)
{
    struct policy *left = must(parse(a)), *right = must(parse(b));
    bool same = str_equal(left->digest, right->digest);

    policy_free(left);
    policy_free(right);
    return same;
}

static void the_digest_follows_the_meaning(UNUSED void **state)
{
    static const char *const different[] = {
        "{}",
        "{\"workspace\": \"write\"}",
        "{\"syscalls\": \"strict\"}",
        "{\"read\": [\"a\"]}",
        "{\"write\": [\"a\"]}",
        "{\"protect\": [\"a\"]}",
        "{\"hide\": [\"a\"]}",
        "{\"allowHosts\": [\"a\"]}",
        "{\"env\": {\"a\": \"\"}}",
        "{\"limits\": {\"cpuTime\": 1}}",
    };

    assert_true(same_digest("{\"read\": [\"a\", \"b\"], \"limits\": {\"memory\": \"0.5G\"}}",
                            "{\"limits\": {\"memory\": \"512M\"},\n\"read\": [\"b\", \"a\"]}"));
    for (size_t i = 0; i < ARRAY_LEN(different); i++)
        for (size_t j = 0; j < i; j++)
            assert_false(same_digest(different[i], different[j]));
}

static void inherited_paths_can_be_lifted(UNUSED void **state)
{
    const struct policy *workspace = must((void *)policy_set_find(&shipped, "workspace", &err));
    struct policy *policy = must(parse("{\"extends\": \"workspace\", \"unhide\": [\".aws\"],"
                                       "\"unprotect\": [\".vscode\", \".idea\", \".idea\"]}"));

    assert_int_equal(policy->protect.values.count, workspace->protect.values.count - 2);
    assert_false(strv_contains(&policy->protect.values, ".vscode"));
    assert_int_equal(policy->hide.values.count, workspace->hide.values.count - 1);
    assert_string_equal(policy->hide.values.items[1], workspace->hide.values.items[2]);
    assert_string_equal(policy->hide.origins.items[1], workspace->hide.origins.items[2]);
    policy_free(policy);

    /* A file's own paths stay, wherever its keys stand. */
    assert_true(same_digest(
        "{\"extends\": \"workspace\", \"protect\": [\"HEAD\"], \"unprotect\": [\"**\"]}",
        "{\"extends\": \"agent\", \"protect\": [\"HEAD\"]}"));
    assert_true(
        same_digest("{\"extends\": \"strict\", \"unprotect\": []}", "{\"extends\": \"strict\"}"));
    assert_false(same_digest("{\"extends\": \"agent\"}", "{\"extends\": \"workspace\"}"));
}

static void a_lift_is_not_checked_against_a_base_that_is_left_out(UNUSED void **state)
{
    struct policy_file based = file("a.json", "{\"extends\": \"strict\", \"unprotect\": [\"a\"]}");
    struct policy_file alone = file("a.json", "{\"unprotect\": [\"a\"]}");
    struct policy *policy = NULL;

    assert_int_equal(policy_from_files(NULL, &alone, 1, &policy, &err), -EINVAL);
    assert_int_equal(policy_from_files(NULL, &based, 1, &policy, &err), 0);
    policy_free(policy);
}

static void agent_follows_a_replaced_workspace(UNUSED void **state)
{
    static const char *const texts[] = { "{\"hide\": [\"key\"], \"protect\": [\"own\"]}",
                                         "{\"hide\": [\"key\"]}" };
    const struct policy *agent = must((void *)policy_set_find(&shipped, "agent", &err));

    assert_true(agent->workspace_writable && strv_contains(&agent->hide.values, ".ssh"));
    assert_int_equal(agent->protect.values.count, 0);
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        struct policy_file files[] = { file(agent->path, agent->text),
                                       file("/etc/workspace.json", texts[i]) };
        struct policy_set set;
        assert_int_equal(policy_set_from_files(files, 2, &set, &err), 0);
        assert_int_equal(set.items[0]->protect.values.count, 0);
        assert_string_equal(set.items[0]->hide.values.items[0], "key");
        policy_set_done(&set);
    }
}

static void a_pattern_is_bounded(UNUSED void **state)
{
    assert_true(accepts_hidden("\"a/*%0255d\"", 1));
    assert_false(accepts_hidden("\"a/*%0256d\"", 1));
    expect_message("at most 256 bytes");
}

/* Receipts record digests, so one must stay the same from release to release. */
static void the_digest_has_a_known_value(UNUSED void **state)
{
    struct policy *policy =
        must(parse("{\"workspace\": \"write\", \"read\": [\"/b\", \"/a\"], "
                   "\"env\": {\"K\": \"v\"}, \"limits\": {\"memory\": \"512M\"}}"));

    assert_string_equal(policy->digest,
                        "sha256:329b0f385b66802bdac38023479361d1107f3a228b061188e8845d077e48d8d4");
    policy_free(policy);
}

static void installed_policies_replace_and_do_not_loop(UNUSED void **state)
{
    struct policy_file files[] = {
        file("/1/a.json", "{\"extends\": \"b\"}"),
        file("/1/b.json", "{}"),
        file("/2/b.json", "{\"workspace\": \"write\"}"),
        file("/3/b.json", "{\"extends\": \"a\"}"),
    };
    struct policy_set set;

    assert_int_equal(policy_set_from_files(files, 3, &set, &err), 0);
    assert_int_equal(set.count, 2);
    assert_string_equal(set.items[0]->workspace_origin, "/2/b.json:1");
    policy_set_done(&set);
    assert_int_equal(policy_set_from_files(files, 4, &set, &err), -EINVAL);
    expect_message("in a circle");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shipped_policies_are_as_promised),
        cmocka_unit_test(a_chain_is_folded_with_origins),
        cmocka_unit_test(own_files_can_be_folded_without_their_base),
        cmocka_unit_test(mistakes_are_refused_with_their_position),
        cmocka_unit_test(sizes_are_bounded),
        cmocka_unit_test(a_chain_shares_one_bound_on_values),
        cmocka_unit_test(the_digest_follows_the_meaning),
        cmocka_unit_test(inherited_paths_can_be_lifted),
        cmocka_unit_test(a_lift_is_not_checked_against_a_base_that_is_left_out),
        cmocka_unit_test(agent_follows_a_replaced_workspace),
        cmocka_unit_test(a_pattern_is_bounded),
        cmocka_unit_test(the_digest_has_a_known_value),
        cmocka_unit_test(installed_policies_replace_and_do_not_loop),
    };
    char *folders[] = { SOURCE_DIR "/policies", SOURCE_DIR "/missing", NULL };

    if (policy_set_load(&(struct strv){ folders, 2 }, false, &shipped, &err) < 0)
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    policy_set_done(&shipped);
    return failed;
}
