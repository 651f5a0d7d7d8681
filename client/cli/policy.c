/* tooljail policy: each action builds its answer as JSON, which is printed as it is or as text. */
#include "client/base/options.h"
#include "client/cli/commands.h"
#include "client/cli/policy_catalog.h"
#include "lib/text/spelling.h"
#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

#define EXIT_INVALID 1

static const char help[] =
    "Usage: tooljail policy list\n"
    "       tooljail policy show [NAME|FILE]\n"
    "       tooljail policy check [NAME|FILE]...\n\n"
    "  list   the installed policies\n"
    "  show   a policy after \"extends\", with the file and line behind each value\n"
    "  check  exit with 1 if a policy is not valid (default: every installed one)\n\n"
    "Installed policies are the supervisor's or, if none answers, those in the local folders.\n\n"
    "Options:\n"
    "  --json         print JSON\n"
    "  --socket PATH  the supervisor's socket (default: $TOOLJAIL_SOCKET)\n\n"
    "Example:\n"
    "  tooljail policy show strict\n";

/* File names need not be UTF-8. */
static json_t *string_or_null(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();
    AUTO_FREE char *printable = string ? NULL : text_printable(text);

    return string ? string : json_string(printable);
}

static void print_member(const json_t *object, const char *key, int width, const char *after)
{
    const char *text = json_string_value(json_object_get(object, key));
    AUTO_FREE char *printable = text_printable(text ? text : "");

    printf("%-*s%s", width, printable, after);
}

static int widest(const json_t *rows, const char *key)
{
    size_t width = 0;

    for (size_t i = 0; i < json_array_size(rows); i++)
        width = MAX(width, json_string_length(json_object_get(json_array_get(rows, i), key)));
    return (int)MIN(width, 40);
}

static void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
}

static json_t *summary_of(const struct policy *policy)
{
    return must(json_pack("{s:o, s:o, s:o, s:s}", "name", string_or_null(policy->name),
                          "description", string_or_null(policy->description), "path",
                          string_or_null(policy->path), "digest", policy->digest));
}

static int list(const struct catalog *catalog, char **operands, bool json)
{
    json_auto_t *rows = must(json_array());

    if (operands[0])
        return complain("`tooljail policy list` takes no name; try `tooljail policy show`");
    for (size_t i = 0; i < catalog->policies.count; i++)
        json_array_append_new(rows, summary_of(catalog->policies.items[i]));
    if (json)
        print_json(rows);
    for (size_t i = 0; !json && i < json_array_size(rows); i++) {
        print_member(json_array_get(rows, i), "name", widest(rows, "name"), "  ");
        print_member(json_array_get(rows, i), "description", 0, "\n");
    }
    return 0;
}

static json_t *add_setting(json_t *rows, const char *key, const char *value, const char *origin)
{
    json_t *row = must(json_pack("{s:s, s:o, s:o}", "key", key, "value", string_or_null(value),
                                 "origin", string_or_null(origin)));

    json_array_append_new(rows, row);
    return row;
}

static json_t *settings_of(const struct policy *policy)
{
    const struct {
        const char *key;
        const struct traced_list *list;
    } lists[] = { { "read", &policy->read },
                  { "write", &policy->write },
                  { "protect", &policy->protect },
                  { "hide", &policy->hide },
                  { "env", &policy->env },
                  { "allowHosts", &policy->hosts },
                  { "allowRequests", &policy->requests },
                  { "secrets", &policy->secrets } };
    json_t *rows = must(json_array());

    add_setting(rows, "workspace", policy->workspace_writable ? "write" : "read",
                policy->workspace_origin);
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        for (size_t j = 0; j < lists[i].list->values.count; j++)
            add_setting(rows, lists[i].key, lists[i].list->values.items[j],
                        lists[i].list->origins.items[j]);
    add_setting(rows, "syscalls", policy->syscalls, policy->syscalls_origin);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        int64_t value = policy->limits.value[limit];
        if (value == LIMIT_UNSET)
            continue;
        AUTO_FREE char *key = must_printf("limits.%s", limit_infos[limit].key);
        struct unit_text shown = unit_format(limit_infos[limit].unit, value);
        json_t *row = add_setting(rows, key, value == LIMIT_CEILING ? "max" : shown.text,
                                  policy->limit_origins[limit]);
        json_object_set_new(row, "exact", json_integer(value));
    }
    return rows;
}

static void print_policy(const json_t *shown)
{
    const json_t *rows = json_object_get(shown, "settings");
    int key_width = widest(rows, "key"), value_width = widest(rows, "value");
    bool colour = use_colour(stdout);

    print_member(shown, "name", 0, json_is_null(json_object_get(shown, "description")) ? "" : ": ");
    print_member(shown, "description", 0, "\n");
    print_member(shown, "digest", 0, "\n\n");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        print_member(json_array_get(rows, i), "key", key_width, "  ");
        print_member(json_array_get(rows, i), "value", value_width, colour ? "  \033[2m" : "  ");
        print_member(json_array_get(rows, i), "origin", 0, colour ? "\033[m\n" : "\n");
    }
}

static int show(const struct catalog *catalog, char **operands, bool json)
{
    struct policy *owned = NULL;
    struct error err;

    if (operands[0] && operands[1])
        return complain("`tooljail policy show` takes one policy");
    const struct policy *policy =
        catalog_find(catalog, operands[0] ? operands[0] : "workspace", &owned, &err);
    if (policy) {
        json_auto_t *shown = summary_of(policy);
        json_object_set_new(shown, "settings", settings_of(policy));
        (json ? print_json : print_policy)(shown);
    }
    int status = policy ? 0 : complain("%s", err.message);
    policy_free(owned);
    return status;
}

static json_t *check_one(const struct catalog *catalog, const char *name)
{
    struct policy *owned = NULL;
    struct error err;
    const struct policy *policy = catalog_find(catalog, name, &owned, &err);
    json_t *result = must(json_pack(
        "{s:o, s:b, s:s?, s:o}", "policy", string_or_null(name), "valid", policy != NULL, "digest",
        policy ? policy->digest : NULL, "error", string_or_null(policy ? NULL : err.message)));

    policy_free(owned);
    return result;
}

static int check(const struct catalog *catalog, char **operands, bool json)
{
    json_auto_t *results = must(json_array());
    int status = 0;

    for (size_t i = 0; operands[i]; i++)
        json_array_append_new(results, check_one(catalog, operands[i]));
    for (size_t i = 0; !operands[0] && i < catalog->policies.count; i++)
        json_array_append_new(results, check_one(catalog, catalog->policies.items[i]->name));
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        const char *problem = json_string_value(json_object_get(result, "error"));
        status = problem ? EXIT_INVALID : status;
        if (!json && problem)
            complain("%s", problem);
        else if (!json)
            print_member(result, "policy", 0, ": ok\n");
    }
    if (json)
        print_json(results);
    return status;
}

int command_policy(int argc, char **argv)
{
    static const char *const names[] = { "list", "show", "check" };
    static int (*const actions[])(const struct catalog *, char **, bool) = { list, show, check };
    __attribute__((cleanup(catalog_done))) struct catalog catalog = { 0 };
    bool json = false;
    const struct flag flags[] = { { "json", .set = &json }, { 0 } };
    const char *socket = NULL;
    char **operands = NULL;
    struct error err;
    int r = flags_parse(argc, argv, flags, help, &socket, &operands, &err);

    if (r != 0)
        return r > 0 ? 0 : complain("%s", err.message);
    if (!operands[0])
        return complain("say what to do: list, show or check (see `tooljail policy --help`)");
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (str_equal(operands[0], names[i]))
            return catalog_load(socket, &catalog, &err) < 0
                       ? complain("%s", err.message)
                       : actions[i](&catalog, operands + 1, json);
    spelling_refuse(&err, "action", operands[0], names, ARRAY_LEN(names));
    return complain("%s", err.message);
}
