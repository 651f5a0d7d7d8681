#include "client/mcp/message.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void assert_span(struct span span, const char *expected)
{
    AUTO_FREE char *text = span.data ? strndup(span.data, span.size) : strdup("absent");

    assert_string_equal(text, expected);
}

static struct mcp_message parse(const char *text)
{
    return mcp_message_parse(span_of(text));
}

static void test_grammar(UNUSED void **state)
{
    static const char *const good[] = {
        "0",
        "-0.0e+0",
        "1E999",
        "123456789012345678901234567890",
        "\"\\ud800\\u0000\\/\"",
        " [ ] ",
        "{ }",
        "[[],{},[{}]]",
        "{\"\":null,\"\":[true,false]}\r",
    };
    static const char *const bad[] = {
        "",
        " ",
        "01",
        "1.",
        ".5",
        "+1",
        "-",
        "1e",
        "NaN",
        "tru",
        "truee",
        "\"",
        "\"\\",
        "\"\\x\"",
        "\"\\u12\"",
        "\"\t\"",
        "[",
        "[1,]",
        "[,1]",
        "[1 2]",
        "[}",
        "[1}",
        "{]",
        "{\"a\"}",
        "{\"a\":}",
        "{\"a\":1,}",
        "{a:1}",
        "{1:1}",
        "{}{}",
        "[]]",
        "\xef\xbb\xbf{}",
    };

    for (size_t i = 0; i < ARRAY_LEN(good); i++)
        if (!mcp_json_check(span_of(good[i])).data)
            fail_msg("refused %s", good[i]);
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        if (mcp_json_check(span_of(bad[i])).data)
            fail_msg("accepted %s", bad[i]);
    assert_null(mcp_json_check((struct span){ "1\0", 2 }).data);
}

static void test_depth(UNUSED void **state)
{
    char text[2 * (MCP_JSON_DEPTH_MAX + 1)];

    memset(text, '[', sizeof(text) / 2);
    memset(text + sizeof(text) / 2, ']', sizeof(text) / 2);
    assert_null(mcp_json_check((struct span){ text, sizeof(text) }).data);
    assert_non_null(mcp_json_check((struct span){ text + 1, sizeof(text) - 2 }).data);
}

static void test_kinds(UNUSED void **state)
{
    assert_int_equal(parse("{\"id\":0,\"method\":\"a\"}").kind, MCP_REQUEST);
    assert_int_equal(parse("{\"method\":\"a\",\"params\":{\"id\":1}}").kind, MCP_NOTIFICATION);
    assert_int_equal(parse("{\"id\":null,\"error\":{}}").kind, MCP_RESPONSE);
    assert_int_equal(parse("[1]").kind, MCP_BATCH);
    assert_int_equal(parse("{\"id\":{},\"method\":\"a\"}").kind, MCP_INVALID);
    assert_int_equal(parse("{\"id\":1,\"method\":1}").kind, MCP_INVALID);
    assert_int_equal(parse("{\"id\":1").kind, MCP_NOT_JSON);
}

static void test_id_length(UNUSED void **state)
{
    AUTO_FREE char *longest =
        must_printf("{\"method\":\"a\",\"id\":\"%*s\"}", MCP_NAME_MAX - 2, "");
    AUTO_FREE char *longer = must_printf("{\"method\":\"a\",\"id\":\"%*s\"}", MCP_NAME_MAX - 1, "");

    assert_int_equal(parse(longest).kind, MCP_REQUEST);
    assert_int_equal(parse(longer).kind, MCP_INVALID);
}

static void test_only_what_is_checked_can_be_ambiguous(UNUSED void **state)
{
    struct mcp_message message =
        parse("{\"id\":1,\"\\u006dethod\":\"tools/call\",\"params\":{\"name\":\"\\u0061\","
              "\"arguments\":{\"name\":1,\"name\":2,\"Name\":3,\"\\u0000\":4}}}\r");
    AUTO_FREE char *tool = mcp_message_tool(&message);

    assert_false(message.ambiguous);
    assert_string_equal(message.method, "tools/call");
    assert_string_equal(tool, "a");
    assert_true(parse("{\"id\":1,\"ID\":2,\"method\":\"a\"}").ambiguous);
    assert_true(parse("{\"id\":1,\"method\":\"a\",\"result\":1}").ambiguous);
    assert_true(parse("{\"id\":1,\"method\":\" tools/call\"}").ambiguous);
}

static bool same_id(const char *a, const char *b)
{
    AUTO_FREE char *first = mcp_id_key(span_of(a));
    AUTO_FREE char *second = mcp_id_key(span_of(b));

    return str_equal(first, second);
}

static void test_ids_as_a_server_repeats_them(UNUSED void **state)
{
    assert_true(same_id("\"\\u00e9\"", "\"\xc3\xa9\""));
    assert_true(same_id("1.0e1", "10"));
    assert_false(same_id("1", "\"1\""));
    assert_false(same_id("99999999999999999998", "99999999999999999999"));
}

static void test_ids_of_long_lines(UNUSED void **state)
{
    assert_span(mcp_id_in_head(span_of("{\"id\":12,\"params\":\"cut")), "12");
    assert_span(mcp_id_in_head(span_of("{\"id\":12")), "absent");
    assert_span(mcp_id_in_head(span_of("{\"params\":{\"id\":12,\"a\":\"cut")), "absent");
    assert_span(mcp_id_in_tail(span_of("cut\",\"id\":1},\"id\":\"b\",\"x\":{\"id\":3}}")), "\"b\"");
    assert_span(mcp_id_in_tail(span_of("cut\",\"id\":1}}")), "absent");
}

static void test_valid_text(UNUSED void **state)
{
    AUTO_FREE char *text = mcp_valid_text("\xc3\xa9\0\xff\n\xc3", 6);

    assert_string_equal(text, "\xc3\xa9\xef\xbf\xbd\xef\xbf\xbd\n\xef\xbf\xbd");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_grammar),
        cmocka_unit_test(test_depth),
        cmocka_unit_test(test_kinds),
        cmocka_unit_test(test_id_length),
        cmocka_unit_test(test_only_what_is_checked_can_be_ambiguous),
        cmocka_unit_test(test_ids_as_a_server_repeats_them),
        cmocka_unit_test(test_ids_of_long_lines),
        cmocka_unit_test(test_valid_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
