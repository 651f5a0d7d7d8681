/* Servers that npx or uv fetches. They are installed now, in a jail that has the registry and none
 * of the server's data or tokens, so that the entry needs no network. */
#include "client/base/complain.h"
#include "client/wrap/wrap.h"
#include "lib/path/path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUOTED_LINES 8

static const char npx_valued[] =
    " -p --package -c --call --registry --cache --userconfig --prefix --shell --script-shell "
    "--loglevel --node-options --before --tag -w --workspace ";
static const char uv_valued[] =
    " --from -w --with --with-editable --with-requirements -c --constraints -b --build-constraints "
    "--overrides --env-file --python-platform --torch-backend --index --default-index -i "
    "--index-url --extra-index-url -f --find-links --index-strategy --keyring-provider -P "
    "--upgrade-package --resolution --prerelease --fork-strategy --exclude-newer "
    "--reinstall-package --link-mode -C --config-setting --no-build-package --no-binary-package "
    "--cache-dir --refresh-package -p --python --python-preference --color --allow-insecure-host "
    "--directory --project --config-file --extra --no-extra --group --no-group --only-group "
    "--package ";

/* These are about the command, or would keep the install from fetching. */
static const char not_for_install[] = " -- -c --call --no --no-install --offline -m --module -s "
                                      "--script --no-sync --env-file ";

static bool is_listed(const char *list, const char *word)
{
    AUTO_FREE char *item = must_printf(" %.*s ", (int)strcspn(word, "="), word);

    return strstr(list, item);
}

static size_t option_length(const struct runner *runner, char *const *word)
{
    const char *valued = runner->kind == RUNNER_NPX ? npx_valued : uv_valued;

    return word[0] && word[1] && !strchr(*word, '=') && is_listed(valued, *word) ? 2 : 1;
}

static size_t pass_options(struct runner *runner, char *const *words, size_t at)
{
    while (words[at] && words[at][0] == '-') {
        size_t length = option_length(runner, words + at);
        const char *value = length == 2 ? words[at + 1] : word_value(words[at]);
        if (is_listed(" --directory ", words[at]))
            runner->directory = value;
        if (is_listed(" --project ", words[at]))
            runner->project = value;
        runner->names_packages |=
            is_listed(runner->kind == RUNNER_NPX ? " -p --package " : " --from ", words[at]);
        at += length;
    }
    return at;
}

static bool take_verb(struct runner *runner, char *const *words, const char *verb)
{
    if (!words[runner->operand] || !str_equal(words[runner->operand], verb))
        return false;
    runner->verb = runner->operand;
    runner->operand = pass_options(runner, words, runner->operand + 1);
    return true;
}

struct runner runner_of(const struct strv *words)
{
    const char *program = base_name(words->items[0]);
    struct runner runner = { .kind = str_starts(program, "np") ? RUNNER_NPX : RUNNER_UVX };

    runner.operand = pass_options(&runner, words->items, 1);
    if (str_equal(program, "npx") || str_equal(program, "uvx") ||
        (str_equal(program, "npm") && take_verb(&runner, words->items, "exec")))
        return runner;
    if (str_equal(program, "uv")) {
        runner.kind = take_verb(&runner, words->items, "tool") ? RUNNER_UVX : RUNNER_UV_RUN;
        if (take_verb(&runner, words->items, "run"))
            return runner;
    }
    return (struct runner){ .kind = RUNNER_NONE };
}

struct install {
    struct server *server;
    const struct runner *runner;
    const struct registry *registry;
    char *packages;
    char *project; /* of `uv run`, if it has to get an environment */
};

static bool has_file(const char *folder, const char *name)
{
    AUTO_FREE char *path = folder ? path_join(folder, name) : NULL;

    return path && access(path, F_OK) == 0;
}

static void set_variable(struct strv *options, const char *name, const char *value)
{
    AUTO_FREE char *pair = must_printf("%s=%s", name, value);

    add_option(options, "--env", pair);
}

/* `store` is the jail's name for the packages. The entry's own variables come first. */
static void add_settings(const struct install *install, const char *store, struct strv *options)
{
    bool is_npm = install->runner->kind == RUNNER_NPX;
    const json_t *value = NULL;
    const char *name = NULL;

    STRV_FOREACH (pair, &install->registry->variables) {
        bool is_own = false;
        size_t length = strcspn(*pair, "=");
        json_object_foreach (json_object_get(install->server->entry, "env"), name, value)
            is_own |= (strlen(name) == length && strncasecmp(name, *pair, length) == 0) ||
                      (str_equal(name, "UV_INDEX_URL") && str_starts(*pair, "UV_DEFAULT_INDEX="));
        if (!is_own)
            add_option(options, "--env", *pair);
    }

    AUTO_FREE char *cache = path_join(store, "cache");
    set_variable(options, is_npm ? "npm_config_cache" : "UV_CACHE_DIR", cache);
    if (install->project) {
        AUTO_FREE char *environment = path_join(install->packages, "venv");
        set_variable(options, "UV_PROJECT_ENVIRONMENT", environment);
    }
}

static void add_hosts(const struct install *install, struct strv *options)
{
    STRV_FOREACH (host, &install->registry->hosts)
        add_option(options, "--allow-host", *host);
}

/* An install starts elsewhere, and no client expands its words. */
static void add_word(const struct server *server, const char *word, struct strv *argv)
{
    const char *value = word_value(word);
    AUTO_FREE char *path = strchr(".~$", value[0]) ? server_path(server, value) : NULL;

    if (path && access(path, F_OK) == 0)
        strv_take(argv, must_printf("%.*s%s", (int)(value - word), word, path));
    else
        strv_add(argv, word);
}

static bool has_own_dependencies(const char *script)
{
    AUTO_FREE char *text = script && is_script(script) ? read_small_file(script) : NULL;

    return text && strstr(text, "# /// script");
}

/* The entry's command, with one that does nothing in place of the server. */
static void add_command(const struct install *install, const char *folder, struct strv *argv)
{
    const struct runner *runner = install->runner;
    const struct server *server = install->server;
    char *const *words = server->words.items;
    const char *operand = words[runner->operand];

    for (size_t i = 0, length = 0; i < runner->operand; i += length) {
        length = i ? option_length(runner, words + i) : 1;
        bool is_constraint = runner->kind != RUNNER_NPX && str_equal(words[i], "-c");
        if (is_listed(not_for_install, words[i]) && !is_constraint)
            continue;
        for (size_t j = i; j < i + length; j++)
            if (folder && word_value(words[j]) == runner->directory)
                strv_take(argv, must_printf("%.*s%s", (int)(runner->directory - words[j]), words[j],
                                            folder));
            else
                add_word(server, words[j], argv);
    }
    if (operand && runner->kind == RUNNER_UV_RUN) {
        AUTO_FREE char *named = server_expand(server, operand);
        AUTO_FREE char *script = named ? path_resolve(folder ? folder : "/", named) : NULL;
        if (has_own_dependencies(script))
            add_option(argv, "--with-requirements", script);
    } else if (operand && !runner->names_packages) {
        strv_add(argv, runner->kind == RUNNER_NPX ? "--package" : "--from");
        add_word(server, operand, argv);
    }
    for (const char *const *word =
             runner->kind == RUNNER_NPX
                 ? LIST("--yes", "--no-audit", "--no-update-notifier", "--call=true")
                 : LIST("python", "-c", "");
         *word; word++)
        strv_add(argv, *word);
}

static void start_command(const struct wrap *wrap, struct strv *argv)
{
    strv_add(argv, wrap->program);
    strv_add(argv, "run");
    strv_add_all(argv, &wrap->install_options);
}

static void quote_end(struct server *server, char *text)
{
    AUTO_STRV struct strv lines = { 0 };

    for (char *line; (line = strtok_r(text, "\r\n", &text));)
        strv_add(&lines, line);
    for (size_t i = lines.count - MIN(lines.count, QUOTED_LINES); i < lines.count; i++)
        server_note(server, "> %.400s", lines.items[i]);
}

static int fetch(const struct install *install, const char *folder)
{
    struct server *server = install->server;
    AUTO_STRV struct strv argv = { 0 }, variables = { 0 };
    AUTO_FREE char *errors = NULL;
    const json_t *value = NULL;
    const char *name = NULL;

    start_command(server->wrap, &argv);
    add_option(&argv, "--workspace", install->project ? install->project : install->packages);
    if (install->project) { /* a build and a lock write to the project */
        strv_add(&argv, "--discard");
        add_option(&argv, "--write", install->packages);
    }
    json_object_foreach (json_object_get(server->entry, "env"), name, value)
        if (json_is_string(value) &&
            (str_starts(name, "UV_") || strcasestr(name, "npm_config_") == name)) {
            strv_take(&variables, must_printf("%s=%s", name, json_string_value(value)));
            add_option(&argv, "--env", name);
        }
    server_list_code(server, &argv);
    add_settings(install, install->packages, &argv);
    add_hosts(install, &argv);
    strv_add(&argv, "--");
    add_command(install, folder, &argv);
    if (!server->wrap->json)
        complain("%s: installing its packages in a jail", server->name);

    int r = wrap_spawn(server->wrap, argv.items, &variables, NULL, &errors, &server->err);
    if (r <= 0)
        return r;
    quote_end(server, errors);
    return error_set(&server->err, EIO,
                     "its install failed with status %d; if that needs another host, unwrap it and "
                     "wrap it with --install-host HOST",
                     r);
}

/* The supervisor goes by the text of $HOME. */
static char *place_of_cache(const struct server *server, const char *folder)
{
    const char *home = getenv("HOME");

    if (!home || !path_is_tidy(home) || !path_within(folder, home))
        return must_strdup(folder);
    return must_printf("%s%s", server->home, folder + strlen(home));
}

/* Behind a cache's layer, the server's changes to its own code end with it. */
static int grant_packages(const struct install *install)
{
    struct server *server = install->server;
    const struct wrap *wrap = server->wrap;
    AUTO_FREE char *store = place_of_cache(server, install->packages);
    AUTO_STRV struct strv argv = { 0 };

    start_command(wrap, &argv);
    for (const char *const *word = LIST("--workspace", server->home, "--home", server->home,
                                        "--cache", install->packages, "--", "test", "-w", store);
         *word; word++)
        strv_add(&argv, *word);

    int r = wrap_spawn(wrap, argv.items, NULL, NULL, NULL, &server->err);
    if (r > 0)
        server_note(server, "it can change its own packages, since this host refuses --cache");
    add_option(&server->options, r == 0 ? "--cache" : "--write", install->packages);
    add_settings(install, r == 0 ? store : install->packages, &server->options);
    return MIN(r, 0);
}

/* npx prefers a program of the project's own, and a package of that name may be a stranger's. */
static bool grant_local(struct server *server, const struct runner *runner)
{
    const char *operand = server->words.items[runner->operand];

    if (runner->kind != RUNNER_NPX || runner->names_packages || !operand || !server->start)
        return false;

    AUTO_FREE char *path = must_printf("%s/node_modules/.bin/%s", server->start, operand);
    if (strchr(operand, '/') || !is_program(path))
        return false;
    server_grant_program(server, path);
    return true;
}

static int leave_to_first_start(const struct install *install)
{
    struct server *server = install->server;

    add_option(&server->options, "--write", install->packages);
    add_option(&server->options, "--start-timeout", "5min");
    add_settings(install, install->packages, &server->options);
    add_hosts(install, &server->options);
    if (install->registry->hosts.count)
        server_note(server, "it installs its packages when it starts, so it can send data to the "
                            "registry, and change its own packages");
    return 0;
}

/* A failure is no reason to leave a server outside the jail, least of all one that its package can
 * bring about. */
static int provide(struct install *install, const char *folder)
{
    static const struct registry unknown;
    struct server *server = install->server;
    bool is_npm = install->runner->kind == RUNNER_NPX;

    install->registry =
        wrap_registry(server->wrap, is_npm ? REGISTRY_NPM : REGISTRY_UV, &server->err);
    if (!install->registry) {
        server_note(server, "it cannot fetch its packages: %s", server->err.message);
        install->registry = &unknown;
        return leave_to_first_start(install);
    }
    if (server->wrap->keep_registry)
        return leave_to_first_start(install);
    if (fetch(install, folder) < 0) {
        server_note(server, "%s", server->err.message);
        return leave_to_first_start(install);
    }
    if (grant_packages(install) < 0)
        return -server->err.code;
    add_option(&server->options, "--env", is_npm ? "npm_config_offline=true" : "UV_OFFLINE=1");
    if (install->project)
        add_option(&server->options, "--env", "UV_NO_SYNC=1");
    server_note(server, "its packages are installed; to update them, unwrap it and wrap it again");
    return 0;
}

int server_install(struct server *server, const struct runner *runner)
{
    AUTO_FREE char *packages = path_join(server->folder, "packages");
    AUTO_FREE char *folder = server_path(server, runner->directory ? runner->directory : ".");
    AUTO_FREE char *named = runner->project ? server_path(server, runner->project) : NULL;
    AUTO_FREE char *project = named || folder ? realpath(named ? named : folder, NULL) : NULL;
    struct install install = { server, runner, .packages = packages };

    if (grant_local(server, runner))
        return 0;
    if (runner->kind == RUNNER_UV_RUN && has_file(project, "pyproject.toml") &&
        (survey_sees(&server->survey, project) || path_within_any(project, &server->writable))) {
        if (has_file(project, ".venv/pyvenv.cfg"))
            add_option(&server->options, "--env", "UV_NO_SYNC=1");
        else
            install.project = project;
    }
    return provide(&install, folder);
}
