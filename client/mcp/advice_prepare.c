#include "client/mcp/advice.h"

#include "client/base/complain.h"
#include "client/base/outside.h"
#include "client/base/secrets.h"
#include "lib/hints/hints.h"
#include "lib/path/path.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PACKAGE_DEPTH_MAX 3
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define NAME_BYTES_MAX 128

/* What shells, desktops and MCP clients set, rather than an entry's "env". */
static const char *const usual_variables[] = {
    "_",         "COLORTERM",  "DBUS_*",    "DISPLAY", "EDITOR",   "HOME",   "HOSTNAME",   "LANG*",
    "LC_*",      "LOGNAME",    "LS_COLORS", "MAIL",    "NO_COLOR", "OLDPWD", "PAGER",      "PATH",
    "PWD",       "SHELL",      "SHLVL",     "SSH_*",   "TERM*",    "TMPDIR", "TOOLJAIL_*", "USER",
    "WAYLAND_*", "XAUTHORITY", "XDG_*",     "*_PROXY", "*_proxy",
};

static const char *const scripts[] = { "*.js", "*.[cm]js", "*.ts", "*.py", "*.rb", "*.php" };
static const char *const installers[] = { "npx", "pnpx", "bunx", "uvx", "pipx" };

static bool matches(const char *const *patterns, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return false;
}

void mcp_advice_fail_fast(json_t *request, const json_t *plan)
{
    static const char *const names[] = { "npm_config_fetch_retries", "UV_HTTP_RETRIES" };

    for (size_t i = 0; json_array_size(json_object_get(plan, "hosts")) == 0 && i < ARRAY_LEN(names);
         i++)
        options_default_variable(request, names[i], "0");
}

static bool is_passed(const struct mcp_advice *advice, const json_t *of_main, const char *name)
{
    const json_t *request = NULL;
    size_t i = 0;

    json_array_foreach (advice->requests, i, request)
        if (secrets_find(request, name))
            return true;
    return options_sets_variable(of_main, name);
}

static void find_dropped(struct mcp_advice *advice, const json_t *of_main)
{
    for (char **entry = environ; *entry; entry++) {
        size_t length = strspn(*entry, NAME_LETTERS);
        AUTO_FREE char *name = must(strndup(*entry, length));
        if (length > 0 && length <= NAME_BYTES_MAX && (*entry)[length] == '=' &&
            !matches(usual_variables, ARRAY_LEN(usual_variables), name) &&
            !is_passed(advice, of_main, name))
            strv_add(&advice->dropped, name);
    }
}

static bool holds(const char *folder, const char *name)
{
    AUTO_FREE char *path = must_printf("%s/%s", folder, name);

    return access(path, F_OK) == 0;
}

/* The folder that has a script's modules too. */
static char *find_package(const char *script)
{
    const char *modules = strstr(script, "/node_modules/");
    char *folder = path_parent(script);

    if (modules) {
        free(folder);
        return must_printf("%.*s/node_modules", (int)(modules - script), script);
    }
    for (int depth = 0; depth < PACKAGE_DEPTH_MAX && folder[0] && folder[1]; depth++) {
        if (holds(folder, "package.json") || holds(folder, "pyproject.toml"))
            return folder;

        AUTO_FREE char *below = folder;
        folder = path_parent(below);
    }
    free(folder);
    return path_parent(script);
}

static char *explain_path(struct layout *layout, const char *path)
{
    struct host_files host = outside_files();
    size_t length;
    enum place place = layout_find(layout, path, &length);
    enum hint hint = advise(path, NEED_READ, &host).hint;

    if (hint == HINT_NONE || (place != PLACE_OUTSIDE && (place != PLACE_SCRATCH || !path[length])))
        return NULL;

    AUTO_FREE char *package =
        matches(scripts, ARRAY_LEN(scripts), path) ? find_package(path) : NULL;
    AUTO_FREE char *named = hint_word(path);
    AUTO_FREE char *grant = hint_word(package && advice_may_grant(package, &host) ? package : path);
    return hint_sentence(hint, named, grant, false);
}

/* An argument may be a path, or an option with one; and a link needs its target too. */
static void examine_arguments(struct mcp_advice *advice, const json_t *of_main)
{
    struct layout layout = { 0 };

    layout_from_plan(&layout, of_main, json_array_get(advice->plans, 0), outside_files().follow);
    for (char *const *word = advice->argv + 1; *word; word++) {
        const char *equals = **word == '-' ? strchr(*word, '=') : NULL;
        AUTO_FREE char *path = layout_resolve(&layout, equals ? equals + 1 : *word);
        AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
        if (!real)
            continue;
        hints_add(advice->for_start, explain_path(&layout, path));
        hints_add(advice->for_start, explain_path(&layout, real));
    }
    layout_done(&layout);
}

static char *explain_installer(const struct mcp_advice *advice, const json_t *of_main)
{
    const char *program = basename(advice->argv[0]);
    bool has_hosts =
        json_array_size(json_object_get(json_array_get(advice->plans, 0), "hosts")) > 0;
    bool has_home = json_object_get(of_main, "home");

    if (!matches(installers, ARRAY_LEN(installers), program) || (has_hosts && has_home))
        return NULL;
    return must_printf("%s installs the server when it starts; add %s%s%s, or let `tooljail mcp "
                       "wrap` write the entry",
                       program, has_hosts ? "" : "--allow-host HOST for its registry",
                       has_hosts || has_home ? "" : " and ",
                       has_home ? "" : "--home DIR to keep what it installs");
}

void mcp_advice_prepare(struct mcp_advice *advice, const struct mcp_setup *setup)
{
    struct error told;
    json_auto_t *of_main = mcp_broker_request(&setup->broker, 0, &told);
    json_t *plan = outside_ask_plan(setup->link, of_main);
    char *outside = outside_explain(setup->link, of_main, setup->options.operands[0]);

    *advice = (struct mcp_advice){
        .argv = setup->options.operands,
        .requests = setup->broker.requests,
        .plans = must(json_copy(setup->broker.plans)),
        .for_start = must(json_array()),
    };
    if (plan) /* it has the toolchains */
        json_array_set_new(advice->plans, 0, plan);
    if (outside)
        complain("%s", outside);
    hints_add(advice->for_start, outside);
    examine_arguments(advice, of_main);
    hints_add(advice->for_start, explain_installer(advice, of_main));
    find_dropped(advice, of_main);
}

void mcp_advice_done(struct mcp_advice *advice)
{
    json_decref(advice->plans);
    json_decref(advice->for_start);
    strv_done(&advice->dropped);
    strv_done(&advice->told);
}
