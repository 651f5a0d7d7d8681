/* The options of `tooljail mcp` for one entry. */
#include "client/wrap/wrap.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define WORDS_MAX 1024

void server_note(struct server *server, const char *format, ...)
{
    AUTO_FREE char *note = NULL;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&note, format, arguments) < 0)
        abort();
    va_end(arguments);
    if (!strv_contains(&server->notes, note))
        strv_add(&server->notes, note);
}

void add_option(struct strv *options, const char *name, const char *value)
{
    for (size_t i = 0; i + 1 < options->count; i++)
        if (str_equal(options->items[i], name) && str_equal(options->items[i + 1], value))
            return;
    strv_add(options, name);
    strv_add(options, value);
}

const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

static int read_words(struct server *server)
{
    const json_t *args = json_object_get(server->entry, "args"), *word = NULL;
    const json_t *env = json_object_get(server->entry, "env");
    const char *command = json_string_value(json_object_get(server->entry, "command"));
    size_t i = 0;

    if (!command || !*command || (args && !json_is_array(args)) ||
        (env && !json_is_object(env) && !json_is_null(env)))
        return error_set(&server->err, EINVAL,
                         "it needs a string as \"command\", a list as \"args\" and an object as "
                         "\"env\"");
    if (json_array_size(args) > WORDS_MAX)
        return error_set(&server->err, EINVAL, "it has more than %d arguments", WORDS_MAX);
    strv_add(&server->words, command);
    json_array_foreach (args, i, word)
        strv_add(&server->words, json_is_string(word) ? json_string_value(word) : "");
    return 0;
}

static void start_survey(struct server *server)
{
    const struct wrap *wrap = server->wrap;
    const char *project = wrap->is_personal && server->scope ? server->scope : wrap->project;
    AUTO_FREE char *real = project && project[0] == '/' ? realpath(project, NULL) : NULL;

    survey_init(&server->survey, must(json_pack("{ss}", "callerHome", wrap->home)), NULL);
    if (real && server_may_have(server, project, true)) {
        server->project = must_strdup(real);
        server->start = must_strdup(real);
    }
}

static bool holds_script(const struct server *server)
{
    for (size_t i = 0; i < server->words.count; i++) {
        const char *word = server->words.items[i];
        if ((is_script(word) && word[0] != '/') || (i == 0 && word[0] == '.') ||
            (str_equal(word, "-m") && str_starts(base_name(server->words.items[0]), "python")))
            return true;
    }
    return false;
}

/* An entry's "cwd" is the folder to work in, unless it is there to find the server's code. */
static void choose_start(struct server *server, const struct runner *runner)
{
    const char *cwd = json_string_value(json_object_get(server->entry, "cwd"));
    AUTO_FREE char *path = cwd ? server_path(server, cwd) : NULL;

    if (server->wrap->has_workspace) {
        const char *given = json_string_value(json_object_get(server->wrap->request, "workspace"));
        server_choose_workspace(server, "", given);
    }
    if (path) {
        free(server->start);
        server->start = must_strdup(path);
    }
    if (cwd && !holds_script(server) && runner->kind != RUNNER_UV_RUN)
        server_grant_data(server, path && !str_starts(cwd, "${") ? path : cwd);
    if (!server->workspace && server->project)
        server_choose_workspace(server, "", server->project);
}

/* Python finds a module in the current folder, and Node takes a package's folder for a script. */
static char *code_named(const struct server *server, const struct runner *runner, size_t index)
{
    const char *program = base_name(server->words.items[0]), *word = server->words.items[index];
    bool is_module = str_equal(server->words.items[index - 1], "-m") && server->start &&
                     str_starts(program, "python");
    AUTO_FREE char *top = must(strndup(word, strcspn(word, ".")));
    AUTO_FREE char *path = server_path(server, is_module ? top : word_value(word));
    bool loads = is_module || (index == 1 && str_equal(program, "node")) ||
                 (index <= runner->operand && strpbrk(word, "/."));

    for (const char *const *end = LIST("", ".js", ".py"); path && *end; end++) {
        char *whole = must_printf("%s%s", path, *end);
        AUTO_WAY struct way way = way_find(whole);
        if (way.real && (S_ISDIR(way.mode) ? loads : is_script(whole)) && (loads || !**end))
            return whole;
        free(whole);
    }
    return NULL;
}

/* A repository may call any folder of the user's settings its code. */
static void grant_named_code(struct server *server, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);
    bool is_foreign = !server->wrap->is_personal && real && strstr(real, "/.") &&
                      !(server->project && path_within(real, server->project));

    if (!is_foreign || server_may_have(server, path, false))
        server_grant_code(server, path);
}

static void grant_search_path(struct server *server, const char *variable)
{
    const char *named = server_variable(server, variable);
    AUTO_FREE char *folders = named ? server_expand(server, named) : NULL;

    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = server_path(server, folder);
        if (path)
            grant_named_code(server, path);
    }
}

/* The folders to write come first, since the code that lies in one needs grants of its own. */
static void grant_words(struct server *server, const struct runner *runner)
{
    AUTO_STRV struct strv code = { 0 };
    AUTO_FREE char *outer = server->start;
    char *inner = runner->directory ? server_path(server, runner->directory) : NULL;

    server->start = inner || !outer ? inner : must_strdup(outer);
    if (server->start && (inner || (runner->kind == RUNNER_UV_RUN && !runner->project)))
        strv_add(&code, server->start);
    for (size_t i = 1; i < server->words.count; i++) {
        const char *value = word_value(server->words.items[i]);
        char *path = value == runner->directory ? NULL : code_named(server, runner, i);
        if (path)
            strv_take(&code, path);
        else if (value != runner->directory)
            server_grant_data(server, value);
    }
    STRV_FOREACH (path, &code)
        grant_named_code(server, *path);
    free(server->start);
    server->start = outer ? must_strdup(outer) : NULL;
    server_grant_program(server, server->words.items[0]);
    grant_search_path(server, "PYTHONPATH");
    grant_search_path(server, "NODE_PATH");
}

static void note_unknowns(struct server *server)
{
    const char *program = base_name(server->words.items[0]);
    const json_t *request = server->wrap->request;

    for (const char *const *name = LIST("sh", "bash", "zsh", "env", "sudo", "npm", "pnpm", "pnpx",
                                        "yarn", "bunx", "pipx", "deno", "go", "cargo", "poetry");
         *name; name++)
        if (str_equal(program, *name))
            server_note(server, "what %s starts or fetches was not worked out, and may need grants",
                        program);
    if (!strv_contains(&server->options, "--allow-host") &&
        !json_object_get(request, "allowHosts") && !json_object_get(request, "allowRequests") &&
        !json_object_get(request, "secrets"))
        server_note(server, "it has no network but its policy's, until you add --allow-host HOST");
}

/* A file that decides what runs outside the jail. One in the server's project stays readable. */
static int protect(struct server *server, const char *path)
{
    AUTO_WAY struct way way = way_find(path);
    json_auto_t *as_utf8 = json_string(path);
    bool shows = way.real && !way.links.count && !server->wrap->is_personal && server->project &&
                 path_within(path, server->project) && path_within_any(path, &server->writable);

    if (!as_utf8 || strchr(path, '$'))
        return error_set(&server->err, EINVAL, "a client would misread the name %s", path);
    add_option(&server->options, shows ? "--read" : "--hide", path);
    return 0;
}

static bool may_reach(const struct server *server, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);

    return path_within_any(path, &server->writable) ||
           (real && path_within_any(real, &server->writable));
}

static int protect_all(struct server *server)
{
    const struct wrap *wrap = server->wrap;

    if (path_within_any(wrap->program, &server->writable))
        add_option(&server->options, "--read", wrap->program);
    if (server->env_file && protect(server, server->env_file) < 0)
        return -EINVAL;
    STRV_FOREACH (path, &wrap->env_files)
        if (may_reach(server, *path) && protect(server, *path) < 0)
            return -EINVAL;
    if (!wrap->settings.real) {
        server_note(server, "the file has no name here; add --hide with the one that it will have");
        return 0;
    }

    AUTO_FREE char *backups = must_printf("%s" BACKUP_SUFFIX "-*", wrap->settings.real);
    return protect(server, wrap->settings.path) < 0 ? -EINVAL : protect(server, backups);
}

/* A client shows little of why a server does not start. */
static void ask_supervisor(struct server *server)
{
    AUTO_STRV struct strv argv = { 0 };
    AUTO_FREE char *errors = NULL;
    struct error ignored;

    strv_add(&argv, server->wrap->program);
    strv_add(&argv, "why");
    strv_add_all(&argv, &server->options);
    strv_add_all(&argv, &server->wrap->jail_options);
    STRV_FOREACH (word, &argv)
        if (str_starts(*word, "${"))
            return;
    strv_add(&argv, "/");
    if (wrap_spawn(server->wrap, argv.items, NULL, NULL, &errors, &ignored) > 0)
        server_note(server, "it would not start now: %.*s", (int)strcspn(errors, "\n"), errors);
}

/* An option may come from a folder's name or a program's output, and has to go into JSON. */
static int check_spelling(struct server *server)
{
    STRV_FOREACH (option, &server->options) {
        json_auto_t *as_utf8 = json_string(*option);
        if (!as_utf8)
            return error_set(&server->err, EINVAL, "it needs %.400s, which is not UTF-8", *option);
    }
    return 0;
}

int server_plan(struct server *server)
{
    if (read_words(server) < 0)
        return -EINVAL;

    const char *command = server->words.items[0];
    struct runner runner = runner_of(&server->words);
    server_name_folder(server);
    start_survey(server);
    choose_start(server, &runner);

    AUTO_FREE char *program = server_path(server, command);
    if (strchr(command, ' ') && !(program && is_program(program)))
        return error_set(&server->err, EINVAL,
                         "its \"command\" is no program; move the arguments to \"args\"");
    grant_words(server, &runner);
    if (server_pass_variables(server) < 0 || server_make_places(server, &runner) < 0 ||
        protect_all(server) < 0 ||
        (runner.kind != RUNNER_NONE && server_install(server, &runner) < 0))
        return -server->err.code;
    server_list_code(server, &server->options);
    if (check_spelling(server) < 0)
        return -EINVAL;
    note_unknowns(server);
    ask_supervisor(server);
    strv_add_all(&server->options, &server->wrap->options);
    return 0;
}

void server_done(struct server *server)
{
    struct strv *lists[] = { &server->words, &server->path,    &server->writable, &server->tildes,
                             &server->moved, &server->options, &server->notes };

    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        strv_done(lists[i]);
    json_decref(server->survey.request);
    survey_done(&server->survey);
    free(server->project);
    free(server->start);
    free(server->folder);
    free(server->workspace);
    free(server->home);
    free(server->env_file);
}
