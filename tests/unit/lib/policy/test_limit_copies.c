/* The files that repeat something from the table of limits. A failure names the file and the text
 * that it lacks. The completions are not here: they read --help, which is made from the table. */
#include "lib/policy/file.h"
#include "lib/policy/policy.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* The part of `path` from `start` to `end` must hold `pattern` for each limit. A limit that has no
 * value for one of the pattern's placeholders is left out. */
static const struct copy {
    const char *path, *start, *end, *pattern;
} copies[] = {
    { "proto/io.tooljail.Supervisor.varlink", "type Limits (", ")", " <wire>: ?int" },
    { "client/python/tooljail/_receipt.py", "class Limits:", "\n\n", " <snake_wire>: int | None" },
    { "client/python/tooljail/_request.py", "allow_hosts:", ") ->", " <snake_option>: " },
    { "client/python/tooljail/_request.py", "\"limits\":", "})", "\"<wire>\": " },
    { "client/node/src/index.d.ts", "interface Limits", "}", " <wire>?: number | null;" },
    { "client/node/src/index.d.ts", "interface RunOptions", "\n}", " <option>?: number;" },
    { "client/node/src/request.js", "const TIMES", "\n\n", "\"<option>\"" },
    { "docs/cli.md", "| `--no-toolchains`", "\n\n", "`--<flag> <help>`" },
    { "docs/clients.md", "| `terminal`", "\n\n", "`<snake_option>`" },
    { "docs/configuration.md", "| `limits`", "\n", " <key> <ceiling>" },
    { "docs/policies.md", "## Limits", "| kind", "| `<key>` | <default> |" },
    { "docs/man/tooljail.1.scd", "*--no-toolchains*", "*--tenant*", "*--<flag>* " },
};

static char *load(const char *relative)
{
    AUTO_FREE char *path = must_printf("%s/%s", SOURCE_DIR, relative);
    char *text = NULL;
    size_t size = 0;
    struct error err;

    if (file_load(path, MIB, false, &text, &size, &err) < 0)
        fail_msg("%s", err.message);
    return must(text);
}

static char *snake_case(const char *name)
{
    char *snake = must_calloc(2 * strlen(name) + 1, 1);

    for (char *end = snake; *name; name++) {
        if (isupper((unsigned char)*name))
            *end++ = '_';
        *end++ = (char)tolower((unsigned char)*name);
    }
    return snake;
}

/* The caller frees it. NULL if the limit lacks a value that the pattern needs. */
static char *expand(const char *pattern, const struct limit_info *info)
{
    /* The clients take times in their language's usual unit, so those options name none. */
    const char *option = info->unit == UNIT_USEC ? info->key : info->wire_name;
    AUTO_FREE char *snake_wire = snake_case(info->wire_name);
    AUTO_FREE char *snake_option = snake_case(option);
    struct unit_text value = unit_format(info->unit, info->default_value);
    struct unit_text ceiling = unit_format(info->unit, info->default_ceiling);
    const char *const placeholders[][2] = {
        { "<key>", info->key },
        { "<wire>", info->wire_name },
        { "<snake_wire>", snake_wire },
        { "<option>", option },
        { "<snake_option>", snake_option },
        { "<flag>", info->flag },
        { "<help>", info->help },
        { "<default>", info->default_value ? value.text : "none" },
        { "<ceiling>", info->default_ceiling ? ceiling.text : NULL },
    };
    char *text = must_strdup(pattern);

    for (size_t i = 0; i < ARRAY_LEN(placeholders); i++) {
        const char *at = strstr(text, placeholders[i][0]);
        if (!at)
            continue;
        AUTO_FREE char *old = text;
        if (!placeholders[i][1])
            return NULL;
        text = must_printf("%.*s%s%s", (int)(at - old), old, placeholders[i][1],
                           at + strlen(placeholders[i][0]));
    }
    return text;
}

static int count_missing(const struct copy *copy)
{
    AUTO_FREE char *text = load(copy->path);
    char *part = strstr(text, copy->start), *end = part ? strstr(part, copy->end) : NULL;
    int missing = 0;

    if (!end) {
        print_error("%s has no part that starts with: %s\n", copy->path, copy->start);
        return 1;
    }
    *end = '\0';
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        AUTO_FREE char *wanted = expand(copy->pattern, &limit_infos[limit]);
        if (wanted && !strstr(part, wanted)) {
            print_error("%s lacks the %s limit: %s\n", copy->path, limit_infos[limit].key, wanted);
            missing++;
        }
    }
    return missing;
}

static void the_interface_clients_and_manuals_have_every_limit(UNUSED void **state)
{
    int missing = 0;

    for (size_t i = 0; i < ARRAY_LEN(copies); i++)
        missing += count_missing(&copies[i]);
    assert_int_equal(missing, 0);
}

static void check_schema(const char *path, const char *const *keys)
{
    static const char *const types[] = {
        [UNIT_COUNT] = "count", [UNIT_BYTES] = "size", [UNIT_USEC] = "time", [UNIT_PERCENT] = "rate"
    };
    AUTO_FREE char *text = load(path);
    json_auto_t *schema = json_loads(text, 0, NULL);
    const json_t *limits = schema;

    for (; *keys; keys++)
        limits = json_object_get(limits, *keys);
    for (const struct limit_info *info = limit_infos; info < limit_infos + LIMIT_COUNT; info++) {
        AUTO_FREE char *type = must_printf("#/definitions/%s", types[info->unit]);
        json_auto_t *wanted = json_pack("[{ss}, {ss}]", "$ref", type, "const", "max");
        if (!json_equal(json_object_get(json_object_get(limits, info->key), "anyOf"), wanted))
            fail_msg("%s lacks the %s limit, as %s or \"max\"", path, info->key, type);
    }
    if (json_object_size(limits) != LIMIT_COUNT)
        fail_msg("%s has a limit that the table does not", path);
}

static void the_policy_schema_has_every_limit(UNUSED void **state)
{
    check_schema("policies/schema/policy.json",
                 (const char *[]){ "properties", "limits", "properties", NULL });
}

static void the_configuration_schema_has_every_limit(UNUSED void **state)
{
    check_schema(
        "policies/schema/config.json",
        (const char *[]){ "definitions", "caller", "properties", "limits", "properties", NULL });
}

static void the_workspace_policy_states_the_defaults(UNUSED void **state)
{
    const char *path = "policies/workspace.json";
    AUTO_FREE char *text = load(path);
    struct policy_file file = { path, text, strlen(text) };
    struct policy *policy = NULL;
    struct error err;

    assert_int_equal(policy_from_files(NULL, &file, 1, &policy, &err), 0);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        int64_t stated = policy->limit_is_own[limit] ? policy->limits.value[limit] : LIMIT_UNSET;
        if (stated != limit_infos[limit].default_value)
            fail_msg("%s does not state the default of the %s limit", path, limit_infos[limit].key);
    }
    policy_free(policy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_interface_clients_and_manuals_have_every_limit),
        cmocka_unit_test(the_policy_schema_has_every_limit),
        cmocka_unit_test(the_configuration_schema_has_every_limit),
        cmocka_unit_test(the_workspace_policy_states_the_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
