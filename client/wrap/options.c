/* The command lines of `mcp wrap` and `mcp unwrap`. */
#include "client/base/options.h"
#include "client/cli/policy_catalog.h"
#include "client/wrap/wrap.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char wrap_help[] =
    "Usage: tooljail mcp wrap [OPTIONS] FILE\n\n"
    "Prints an MCP client's settings with each stdio server jailed, and says on stderr what each\n"
    "is granted. It makes their folders, and installs in a jail what npx or uv would fetch.\n\n"
    "  --write                   rewrite the file, after a backup\n"
    "  --only NAME               only this server (repeatable)\n"
    "  --install-host HOST       an install may reach this host too (repeatable)\n"
    "  --keep-registry           install nothing now; servers reach the registry, and may update\n"
    "  --json                    print one object, with the text and what was done\n\n"
    "The options of `tooljail mcp` go to every wrapped entry. Spell its --write as --write=PATH.\n"
    "The exit status is 1 if a server could not be wrapped.\n\n"
    "Example:\n"
    "  tooljail mcp wrap --write --only github --secret GITHUB_TOKEN=api.example.com .mcp.json\n";

static const char unwrap_help[] =
    "Usage: tooljail mcp unwrap [OPTIONS] FILE\n\n"
    "Prints an MCP client's settings without what `tooljail mcp wrap` has added.\n\n"
    "  --write                   rewrite the file, after a backup\n"
    "  --only NAME               only this server (repeatable)\n"
    "  --json                    print one object, with the text and what was done\n\n"
    "Example:\n"
    "  tooljail mcp unwrap --write .mcp.json\n";

/* The options of `tooljail mcp`, but for the limits. */
static const struct passed {
    const char *name;
    enum { TEXT, PATH, PATTERN, POLICY, SWITCH } kind;
    enum { FOR_JAIL, FOR_INSTALL_TOO, FOR_GATEWAY } use;
} passed[] = {
    { "socket", PATH, FOR_INSTALL_TOO },
    { "tenant", TEXT, FOR_INSTALL_TOO },
    { "label", TEXT, FOR_INSTALL_TOO },
    { "read", PATH, FOR_INSTALL_TOO },
    { "rootfs", PATH, FOR_INSTALL_TOO },
    { "hide", PATTERN, FOR_INSTALL_TOO },
    { "allow-host", TEXT, FOR_INSTALL_TOO },
    { "no-toolchains", SWITCH, FOR_INSTALL_TOO },
    { "policy", POLICY, FOR_JAIL },
    { "workspace", PATH, FOR_JAIL },
    { "workspace-at", TEXT, FOR_JAIL },
    { "cwd", TEXT, FOR_JAIL },
    { "home", PATH, FOR_JAIL },
    { "write", PATH, FOR_JAIL },
    { "cache", PATH, FOR_JAIL },
    { "stage", TEXT, FOR_JAIL },
    { "discard", SWITCH, FOR_JAIL },
    { "env", TEXT, FOR_JAIL },
    { "allow-request", TEXT, FOR_JAIL },
    { "secret", TEXT, FOR_JAIL },
    { "receipt", PATH, FOR_JAIL },
    { "stats", SWITCH, FOR_JAIL },
    { "per-call", SWITCH, FOR_GATEWAY },
    { "spares", TEXT, FOR_GATEWAY },
    { "tools", PATH, FOR_GATEWAY },
    { "start-timeout", TEXT, FOR_GATEWAY },
};

#define PASSED_MAX (ARRAY_LEN(passed) + LIMIT_COUNT)

struct given {
    struct passed option;
    struct strv values;
    bool set;
};

static int take_file(struct wrap *wrap, char **operands, const char *verb, struct error *err)
{
    wrap->file = operands[0];
    if (!operands[0])
        return error_set(err, EINVAL, "name the client's settings: tooljail %s FILE", verb);
    if (operands[1])
        return error_set(err, EINVAL, "`tooljail %s` takes one file%s", verb,
                         wrap->write ? "; to grant a folder, use --write=PATH" : "");
    return 0;
}

int unwrap_parse(struct wrap *wrap, int argc, char **argv, struct error *err)
{
    const struct flag flags[] = { { "write", .set = &wrap->write },
                                  { "json", .set = &wrap->json },
                                  { "only", .list = &wrap->only },
                                  { 0 } };
    char **operands = NULL;

    argv[0] = "mcp unwrap";
    int r = flags_parse(argc, argv, flags, unwrap_help, NULL, &operands, err);
    return r != 0 ? r : take_file(wrap, operands, argv[0], err);
}

/* A client starts the entry in another folder. */
static bool is_path(const struct passed *option, const char *value)
{
    if (!*value || str_starts(value, "${"))
        return false;
    if (option->kind == PATTERN)
        return !memchr(value, '*', strcspn(value, "/"));
    return option->kind == PATH || (option->kind == POLICY && policy_names_file(value));
}

static int pass_on(struct wrap *wrap, const struct given *given, struct error *err)
{
    const struct passed *option = &given->option;
    AUTO_FREE char *name = must_printf("--%s", option->name);
    AUTO_STRV struct strv words = { 0 };

    if (given->set)
        strv_add(&words, name);
    STRV_FOREACH (value, &given->values) {
        AUTO_FREE char *word =
            is_path(option, *value) ? options_absolute_path(*value, err) : must_strdup(*value);
        json_auto_t *as_utf8 = json_string(word);
        if (!as_utf8)
            return word ? error_set(err, EINVAL, "%s: the value is not UTF-8", name) : -err->code;
        add_option(&words, name, word);
    }
    strv_add_all(&wrap->options, &words);
    if (option->use != FOR_GATEWAY)
        strv_add_all(&wrap->jail_options, &words);
    if (option->use == FOR_INSTALL_TOO)
        strv_add_all(&wrap->install_options, &words);
    return 0;
}

/* A write grant would get around these. */
static int find_no_writes(struct wrap *wrap, const char *socket, const char *name,
                          struct error *err)
{
    __attribute__((cleanup(catalog_done))) struct catalog catalog = { 0 };
    struct policy *owned = NULL;

    if (json_object_get(wrap->request, "stage") || json_object_get(wrap->request, "discard"))
        wrap->no_writes = "a stage holds only the workspace's changes";
    if (!name)
        return 0;
    if (catalog_load(socket, &catalog, err) < 0)
        return -err->code;

    const struct policy *policy = catalog_find(&catalog, name, &owned, err);
    if (policy && !policy->workspace_writable)
        wrap->no_writes = "the policy is read-only";
    policy_free(owned);
    return policy ? 0 : -err->code;
}

/* Reads them as `why` does, which needs no secret's value. */
static int check_options(struct wrap *wrap, const char *policy, struct error *err)
{
    __attribute__((cleanup(options_done))) struct options options = { 0 };
    AUTO_FREE char **argv = (char **)must_calloc(wrap->options.count + 3, sizeof(char *));
    int argc = 0;

    argv[argc++] = "why";
    argv[argc++] = "--no-toolchains";
    STRV_FOREACH (word, &wrap->jail_options)
        argv[argc++] = *word;
    if (options_parse(argc, argv, NULL, "", &options, err) < 0)
        return -err->code;
    wrap->request = json_incref(options.request);
    if (strv_contains(&wrap->options, "--per-call") && json_object_get(wrap->request, "stage"))
        return error_set(err, EINVAL, "--stage serves one jail at a time, and --per-call several");
    return find_no_writes(wrap, options.socket, policy, err);
}

/* Alone it is this command's own flag, and with a value that of `tooljail mcp`. */
static int take_write(struct wrap *wrap, int argc, char **argv)
{
    int kept = 0;

    for (int i = 0; i < argc; i++)
        if (str_equal(argv[i], "--write"))
            wrap->write = true;
        else
            argv[kept++] = argv[i];
    argv[kept] = NULL;
    return kept;
}

static size_t list_passed(struct given *all)
{
    size_t count = 0;

    for (size_t i = 0; i < ARRAY_LEN(passed); i++)
        all[count++].option = passed[i];
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (limit_infos[limit].flag)
            all[count++].option.name = limit_infos[limit].flag;
    return count;
}

int wrap_parse(struct wrap *wrap, int argc, char **argv, struct error *err)
{
    AUTO_STRV struct strv install_hosts = { 0 };
    struct given all[PASSED_MAX] = { 0 };
    struct flag flags[PASSED_MAX + 5] = { { "json", .set = &wrap->json },
                                          { "only", .list = &wrap->only },
                                          { "install-host", .list = &install_hosts },
                                          { "keep-registry", .set = &wrap->keep_registry } };
    size_t count = list_passed(all);
    const char *socket = getenv("TOOLJAIL_SOCKET"), *policy = NULL;
    char **operands = NULL;

    for (size_t i = 0; i < count; i++)
        flags[4 + i] = all[i].option.kind == SWITCH
                           ? (struct flag){ all[i].option.name, .set = &all[i].set }
                           : (struct flag){ all[i].option.name, .list = &all[i].values };
    argv[0] = "mcp wrap";
    int r = flags_parse(take_write(wrap, argc, argv), argv, flags, wrap_help, NULL, &operands, err);
    if (r == 0)
        r = take_file(wrap, operands, argv[0], err);
    for (struct given *given = all; r == 0 && given < all + count; given++) {
        if (str_equal(given->option.name, "socket") && !given->values.count && socket && *socket)
            strv_add(&given->values, socket); /* a client would not pass the variable on */
        if (given->option.kind == POLICY && given->values.count)
            policy = given->values.items[given->values.count - 1];
        r = pass_on(wrap, given, err);
    }
    STRV_FOREACH (host, &install_hosts)
        add_option(wrap->keep_registry ? &wrap->options : &wrap->install_options, "--allow-host",
                   *host);
    wrap->has_workspace = strv_contains(&wrap->options, "--workspace");
    if (r == 0)
        r = check_options(wrap, policy, err);
    for (size_t i = 0; i < count; i++)
        strv_done(&all[i].values);
    return r;
}
