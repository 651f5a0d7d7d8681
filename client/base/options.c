#include "client/base/options.h"

#include "client/base/complain.h"
#include "client/base/outside.h"
#include "client/base/request_policy.h"
#include "client/base/secrets.h"
#include "client/base/workspace_at.h"
#include "lib/policy/limits.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HELP_COLUMNS 80

static const char rights_help[] =
    "What the call may use:\n"
    "  --policy NAME|FILE        workspace (default), agent, readonly, strict, or your file\n"
    "  --workspace DIR           the folder to work in (default: the current one)\n"
    "  --workspace-at PATH       where the jail has that folder (default: where the host does)\n"
    "  --cwd DIR                 where to start, relative to the workspace\n"
    "  --home DIR                a lasting HOME (default: an empty one for each call)\n"
    "  --rootfs DIR              use this unpacked image in place of the host's system folders\n"
    "  --read PATH               also read this (repeatable, like the next seven)\n"
    "  --write PATH              also read and write this\n"
    "  --hide PATH               never read this; it may have wildcards, as **/.env*\n"
    "  --cache DIR               also use this folder, and throw away what is written there\n"
    "  --env NAME[=VALUE]        set a variable, or pass yours on\n"
    "  --allow-host HOST[:PORT]  reach this host through the proxy\n"
    "  --allow-request RULE      allow 'METHOD HOST[:PORT]/PATH'; its host then takes no others\n"
    "  --secret NAME[=HOSTS]     use your $NAME toward HOST[:PORT],... and never see its value\n"
    "  --no-toolchains           take no programs, caches, locale or certificates of yours\n"
    "Where its changes to the workspace go (default: to the workspace itself):\n"
    "  --stage NAME              to this stage, for `tooljail stage` to show, commit or undo\n"
    "  --discard                 to a stage that is thrown away at the end\n";

static const char accounting_help[] =
    "Accounting:\n"
    "  --tenant NAME             whose budget the call counts against\n"
    "  --id ID                   the call's id (default: a random one)\n"
    "  --label KEY=VALUE         recorded in the receipt (repeatable)\n"
    "  --receipt FILE            write the receipt there, as JSON\n"
    "  --stats                   print a summary of the receipt on stderr\n"
    "  --socket PATH             the supervisor's socket (default: $TOOLJAIL_SOCKET)\n";

enum kind {
    AS_TEXT,
    AS_PATH,
    AS_TEXTS,
    AS_PATHS,
    AS_ENV,
    AS_LABEL,
    AS_POLICY,
    AS_LIMIT,
    AS_TRUE,
    AS_SECRET
};

/* The flags that set a field of the request. Those of the limits are made from limit_infos. */
static const struct request_flag {
    const char *name, *field;
    enum kind kind;
    enum limit limit;
    bool of_command; /* it does not describe the jail, so a command in a session may have it */
    bool updatable;  /* `session update` takes it */
} request_flags[] = {
    { "policy", "policy", .kind = AS_POLICY },
    { "workspace", "workspace", .kind = AS_PATH },
    { "workspace-at", "workspaceAt", .kind = AS_TEXT },
    { "cwd", "cwd", .kind = AS_TEXT, .of_command = true },
    { "home", "home", .kind = AS_PATH },
    { "rootfs", "rootfs", .kind = AS_PATH },
    { "tenant", "tenant", .kind = AS_TEXT },
    { "id", "id", .kind = AS_TEXT, .of_command = true },
    { "label", "labels", .kind = AS_LABEL, .of_command = true },
    { "read", "read", .kind = AS_PATHS },
    { "write", "write", .kind = AS_PATHS },
    { "hide", "hide", .kind = AS_PATHS },
    { "cache", "cache", .kind = AS_PATHS },
    { "stage", "stage", .kind = AS_TEXT },
    { "discard", "discard", .kind = AS_TRUE },
    { "env", "env", .kind = AS_ENV, .of_command = true },
    { "allow-host", "allowHosts", .kind = AS_TEXTS, .updatable = true },
    { "allow-request", "allowRequests", .kind = AS_TEXTS, .updatable = true },
    { "secret", "secrets", .kind = AS_SECRET, .updatable = true },
};

struct builder {
    struct flag_parser parser;
    struct request_flag fields[FLAGS_MAX]; /* by the index of the parser's flags */
    bool is_true[FLAGS_MAX];
    json_t *request;
};

json_t *options_member(json_t *object, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, must(make()));
    return json_object_get(object, key);
}

static int not_utf8(const char *text, struct error *err)
{
    return error_set(err, EINVAL, "\"%s\" is not UTF-8", text);
}

static int set_text(json_t *object, const char *key, const char *text, struct error *err)
{
    return json_object_set_new(object, key, json_string(text)) < 0 ? not_utf8(text, err) : 0;
}

bool options_sets_variable(const json_t *request, const char *name)
{
    return json_object_get(json_object_get(request, "env"), name) ||
           request_policy_sets_variable(request, name);
}

void options_default_variable(json_t *request, const char *name, const char *value)
{
    if (value && !options_sets_variable(request, name))
        json_object_set_new(options_member(request, "env", json_object), name, json_string(value));
}

/* Links are left alone: only the worker can tell which of them are safe to follow. */
char *options_absolute_path(const char *path, struct error *err)
{
    const char *home = getenv("HOME");

    if (path[0] == '/')
        return must_strdup(path);
    if (home && home[0] == '/' && (str_equal(path, "~") || str_starts(path, "~/")))
        return must_printf("%s%s", home, path + 1);

    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here) {
        error_system(err, errno, "cannot find the current folder");
        return NULL;
    }
    if (str_equal(path, "."))
        return must_strdup(here);
    return must_printf("%s/%s", str_equal(here, "/") ? "" : here,
                       str_starts(path, "./") ? path + 2 : path);
}

static int set_pair(json_t *object, enum kind kind, const char *pair, struct error *err)
{
    const char *equals = strchrnul(pair, '=');
    AUTO_FREE char *name = must(strndup(pair, (size_t)(equals - pair)));

    if (!*name || (kind == AS_LABEL && !*equals))
        return error_set(err, EINVAL, "\"%s\" is not NAME=VALUE", pair);

    const char *value = *equals ? equals + 1 : getenv(name);
    if (value && json_object_set_new(object, name, json_string(value)) < 0)
        return error_set(err, EINVAL, "%s or its value is not UTF-8", name);
    return 0;
}

/* The supervisor joins it to the workspace. The current folder may be none that the jail has. */
static bool is_workspace_pattern(const struct request_flag *flag, const char *value)
{
    return str_equal(flag->field, "hide") && memchr(value, '*', strcspn(value, "/"));
}

static int set_field(json_t *request, const struct request_flag *flag, const char *value,
                     struct error *err)
{
    AUTO_FREE char *path = NULL;
    int64_t number = 0;

    if (!*value)
        return error_set(err, EINVAL, "the value is empty");
    if ((flag->kind == AS_PATH || flag->kind == AS_PATHS) && !is_workspace_pattern(flag, value)) {
        value = path = options_absolute_path(value, err);
        if (!path)
            return -err->code;
    }
    switch (flag->kind) {
    case AS_POLICY:
        return request_policy_set(request, value, err);
    case AS_SECRET:
        return secrets_add_flag(request, value, err);
    case AS_ENV:
    case AS_LABEL:
        return set_pair(options_member(request, flag->field, json_object), flag->kind, value, err);
    case AS_LIMIT:
        if (limit_parse(flag->limit, value, &number, err) < 0)
            return -err->code;
        return json_object_set_new(options_member(request, flag->field, json_object),
                                   limit_infos[flag->limit].wire_name, json_integer(number));
    case AS_TEXTS:
    case AS_PATHS:
        if (json_array_append_new(options_member(request, flag->field, json_array),
                                  json_string(value)) < 0)
            return not_utf8(value, err);
        return 0;
    default:
        return set_text(request, flag->field, value, err);
    }
}

static int take_field(void *data, size_t index, const char *value, struct error *err)
{
    struct builder *builder = data;

    return set_field(builder->request, &builder->fields[index], value, err);
}

static void add_request_flag(struct builder *builder, struct request_flag flag)
{
    size_t index = builder->parser.count++;

    builder->parser.flags[index] =
        (struct flag){ flag.name, .set = flag.kind == AS_TRUE ? &builder->is_true[index] : NULL };
    builder->fields[index] = flag;
}

static void add_request_flags(struct builder *builder)
{
    for (size_t i = 0; i < ARRAY_LEN(request_flags); i++)
        add_request_flag(builder, request_flags[i]);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const char *name = limit_infos[limit].flag;
        if (name)
            add_request_flag(builder, (struct request_flag){ name, "limits", AS_LIMIT, limit,
                                                             .of_command = true });
    }
}

/* --cwd may name a folder of the workspace by either of its paths. */
static int move_cwd(json_t *request, struct error *err)
{
    const char *cwd = json_string_value(json_object_get(request, "cwd"));
    AUTO_FREE char *on_host = cwd ? path_on_host(request, cwd) : NULL;
    AUTO_FREE char *in_jail = cwd ? path_in_jail(request, on_host) : NULL;

    return cwd ? set_text(request, "cwd", in_jail, err) : 0;
}

/* Before anything else reads the environment, or starts a process. */
static int take_secrets(json_t *request, bool needs_values, struct error *err)
{
    const json_t *secret = NULL;
    size_t i = 0;

    if (!needs_values)
        secrets_erase_variables(request);
    else if (secrets_take(request, err) < 0)
        return -err->code;
    json_array_foreach (json_object_get(request, "secrets"), i, secret)
        json_object_del(json_object_get(request, "env"),
                        json_string_value(json_object_get(secret, "name")));
    return 0;
}

/* What the request takes from the calling process without being told to. */
static int add_surroundings(struct options *options, bool toolchains, char *const *command,
                            struct error *err)
{
    static const char *const places[][2] = { { "HOME", "callerHome" },
                                             { "XDG_CONFIG_HOME", "callerConfigHome" },
                                             { "GIT_CONFIG_GLOBAL", "callerGitConfig" } };
    json_t *request = options->request;
    mode_t mask = umask(0);

    umask(mask);
    json_object_set_new(request, "umask", json_integer(mask));
    for (size_t i = 0; i < ARRAY_LEN(places); i++) {
        const char *path = getenv(places[i][0]);
        if (path && path[0] == '/')
            json_object_set_new(request, places[i][1], json_string(path));
    }
    if (!json_object_get(request, "workspace")) {
        AUTO_FREE char *here = options_absolute_path(".", err);
        if (!here || set_text(request, "workspace", here, err) < 0)
            return -err->code;
    }
    if (move_cwd(request, err) < 0)
        return -err->code;
    if (toolchains)
        options->fallback = toolchains_add(&options->toolchains, request, command);
    return 0;
}

static int refuse_jail_flags(const json_t *request, bool no_toolchains, struct error *err)
{
    const char *name = no_toolchains ? "no-toolchains" : NULL;
    const char *updatable = NULL;

    if (json_object_get(request, "policyFiles"))
        name = "policy";
    for (size_t i = 0; i < ARRAY_LEN(request_flags); i++)
        if (!request_flags[i].of_command && json_object_get(request, request_flags[i].field))
            *(request_flags[i].updatable ? &updatable : &name) = request_flags[i].name;
    if (!name && updatable)
        return error_set(err, EINVAL,
                         "--%s describes a jail, not one command; give the flag to `tooljail "
                         "session update`, or to `tooljail session open`",
                         updatable);
    if (!name)
        return 0;
    return error_set(err, EINVAL,
                     "--%s describes a jail, and a session keeps the one that it was opened with; "
                     "give the flag to `tooljail session open`",
                     name);
}

static void print_help(const char *help)
{
    size_t column = 0;

    printf("%s\n%sLimits (\"max\" is the most that you are allowed):\n", help, rights_help);
    for (const struct limit_info *info = limit_infos; info < limit_infos + LIMIT_COUNT; info++) {
        if (!info->flag)
            continue;
        AUTO_FREE char *example = must_printf("  --%s %s", info->flag, info->help);
        if (column + strlen(example) > HELP_COLUMNS) {
            putchar('\n');
            column = 0;
        }
        fputs(example, stdout);
        column += strlen(example);
    }
    printf("\n%s", accounting_help);
}

static int parse_options(int argc, char **argv, const struct flag *flags, const char *help,
                         bool takes_session, struct options *ret_options, struct error *err)
{
    static char *const no_command[] = { NULL };
    struct options options = { .request = must(json_object()), .operands = argv + 1 };
    struct builder builder = {
        .parser = { .stops_at_operand = true, .take = take_field, .data = &builder },
        .request = options.request
    };
    bool no_toolchains = false, is_why = str_equal(argv[0], "why");
    bool runs = !is_why && !str_equal(argv[0], "toolchains");
    const struct flag shared[] = {
        { "socket", .value = &options.socket },
        { "receipt", .value = &options.receipt },
        { "stats", .set = &options.stats },
        { "no-toolchains", .set = &no_toolchains },
        { 0 },
    };

    add_request_flags(&builder);
    if (takes_session)
        add_request_flag(&builder, (struct request_flag){ "session", "session", .kind = AS_TEXT });
    flag_parser_add(&builder.parser, shared);
    flag_parser_add(&builder.parser, flags);

    int r = flag_parser_run(&builder.parser, argc, argv, err);
    for (size_t i = 0; i < builder.parser.count; i++)
        if (builder.is_true[i])
            json_object_set_new(options.request, builder.fields[i].field, json_true());
    if (r > 0)
        print_help(help);
    if (r == 0 && json_object_get(options.request, "session"))
        r = refuse_jail_flags(options.request, no_toolchains, err);
    else if (r == 0 && json_object_get(options.request, "stage") &&
             json_object_get(options.request, "discard"))
        r = error_set(err, EINVAL, "--stage keeps the changes and --discard does not; give one");
    else if (r == 0 && (r = take_secrets(options.request, runs, err)) == 0)
        r = add_surroundings(&options, !no_toolchains, is_why ? no_command : options.operands, err);
    if (r != 0)
        options_done(&options);
    *ret_options = options;
    return r;
}

int options_parse(int argc, char **argv, const struct flag *flags, const char *help,
                  struct options *ret_options, struct error *err)
{
    return parse_options(argc, argv, flags, help, false, ret_options, err);
}

int options_parse_run(int argc, char **argv, const struct flag *flags, const char *help,
                      struct options *ret_options, struct error *err)
{
    return parse_options(argc, argv, flags, help, true, ret_options, err);
}

json_t *options_retry(struct options *options, struct link *link, int r)
{
    if (r != -EPERM && r != -EINVAL)
        return NULL;
    return toolchains_next(&options->toolchains, options->fallback, link);
}

json_t *options_retry_work(struct options *options, struct link *link, int r)
{
    if ((r == -EPERM || r == -EINVAL) && link && options->fallback &&
        outside_is_refused(link, options->fallback))
        return NULL;
    return options_retry(options, link, r);
}

void options_tell(const struct options *options)
{
    const struct toolchains *toolchains = &options->toolchains;

    /* A call that fails for a missing program gets a hint. */
    if (toolchains->notice && !(toolchains->only_missing && toolchains->command[0]))
        complain("%s", toolchains->notice);
}

void options_settle(struct options *options, struct link *link)
{
    if (options->fallback) {
        json_decref(options->request);
        options->request =
            json_incref(toolchains_fit(&options->toolchains, options->fallback, link));
    }
    options_tell(options);
}

void options_done(struct options *options)
{
    toolchains_done(&options->toolchains);
    json_decref(options->request);
    json_decref(options->fallback);
    options->request = options->fallback = NULL;
}
