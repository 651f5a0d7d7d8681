/* tooljail-shell: runs one shell string in the current folder's session. */
#include "client/base/complain.h"
#include "client/base/script.h"
#include "client/base/workspace_at.h"
#include "client/cli/run.h"
#include "client/cli/session.h"
#include "client/cli/streams.h"
#include "client/shell/claude.h"
#include "client/shell/folder_session.h"
#include "client/shell/reach.h"
#include "lib/policy/limits.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LABEL_MAX 256
#define ATTEMPTS_MAX 8

static const char help[] =
    "Usage: tooljail-shell 'STRING'\n"
    "       tooljail-shell --id | --close\n\n"
    "Runs a shell string in the current folder's session, which it opens on first use. `cd`,\n"
    "exported variables, background jobs and /tmp last from one call to the next.\n\n"
    "  --id     print the session's id\n"
    "  --close  close the session, and print its bill\n\n"
    "The session's options are those of `tooljail session open`. They come from the file\n"
    "~/.config/tooljail/shell.options, or from the one that " SETTINGS_VARIABLE " names.\n\n"
    "Example:\n"
    "  tooljail-shell 'cd src && export CC=clang'; tooljail-shell make\n\n"
    "For Claude Code, set CLAUDE_CODE_SHELL_PREFIX to this program's full path.\n"
    "The exit status is that of `tooljail run`.\n";

static const char *workspace_of(const struct settings *settings)
{
    return json_string_value(json_object_get(settings->options.request, "workspace"));
}

/* A value that is too long for a label loses its start. */
static void set_label(json_t *request, const char *key, const char *value)
{
    AUTO_FREE char *printable = value ? text_printable(value) : NULL;
    json_t *labels = options_member(request, "labels", json_object);

    if (!printable || json_object_get(labels, key))
        return;

    const char *tail = printable + strlen(printable) - MIN(strlen(printable), LABEL_MAX);
    while (*tail && !text_valid_prefix(tail, strlen(tail)))
        tail++;
    json_object_set_new(labels, key, json_string(tail));
}

static void label_conversation(json_t *request)
{
    set_label(request, "claude-session", getenv("CLAUDE_CODE_SESSION_ID"));
}

/* Making them read-only would not do: an editor that saves one would lift that from a session. */
static int check_files(const json_t *plan, const struct settings *settings, struct error *err)
{
    const json_t *file;
    size_t i;

    json_array_foreach (json_object_get(settings->options.request, "policyFiles"), i, file)
        if (reach_refuse(plan, json_string_value(json_object_get(file, "name")), NULL,
                         "the policy file", "keep it elsewhere", err) < 0)
            return -err->code;
    return reach_refuse(plan, settings->path, NULL, "the options file",
                        "work in another folder, or name a file elsewhere in " SETTINGS_VARIABLE,
                        err);
}

/* A session would take the new folder for a tool's, and move it aside. The second look spares one
 * that another caller has just opened. */
static int add_claude_folder(struct ask *ask, const struct settings *settings, const json_t *plan)
{
    int r = folder_session_find(ask, settings);

    if (r > 0 && claude_lacks_folder(plan))
        r = folder_session_retire(ask);
    return r < 0 ? r : claude_make_folder(&ask->err);
}

static int check(struct ask *ask, const struct settings *settings, enum caller caller,
                 json_t **ret_plan)
{
    if (ask_connect(ask) < 0)
        return endpoint_blame_session(&ask->err);
    if (link_explain(ask->link, settings->options.request, ret_plan, &ask->err) < 0 ||
        check_files(*ret_plan, settings, &ask->err) < 0)
        return -ask->err.code;
    if (caller == CALLER_OTHER)
        return 0;
    if (claude_check(*ret_plan, workspace_of(settings), &ask->err) < 0)
        return -ask->err.code;
    return claude_lacks_folder(*ret_plan) ? add_claude_folder(ask, settings, *ret_plan) : 0;
}

/* Claude Code obeys what a hook prints, so it gets a jail that no tool shares. The session may hold
 * the stage for hours. */
static int run_helper(struct ask *ask, struct settings *settings, char *script)
{
    json_t *request = settings->options.request;
    json_t *limits = options_member(request, "limits", json_object);
    const char *timeout = limit_infos[LIMIT_TIMEOUT].wire_name;
    AUTO_FREE char *project = path_in_jail(request, getenv("CLAUDE_PROJECT_DIR"));
    char *argv[] = { "/bin/sh", "-c", script, NULL };
    json_auto_t *plan = NULL;

    if (check(ask, settings, CALLER_HELPER, &plan) < 0)
        return complain("%s", ask->err.message);
    if (json_object_del(request, "stage") == 0)
        json_object_set_new(request, "discard", json_true());
    if (!json_object_get(limits, timeout))
        json_object_set_new(limits, timeout, json_integer(LIMIT_CEILING));
    options_default_variable(request, "CLAUDE_PROJECT_DIR", project);
    label_conversation(request);
    settings->options.operands = argv;
    if (settings_complete(settings, ask->link, plan, &ask->err) < 0)
        return complain("%s", ask->err.message);
    return run_call(&settings->options, false, NULL);
}

static int describe(json_t *request, const struct settings *settings, const char *script,
                    enum caller caller, struct error *err)
{
    json_object_set_new(request, "labels",
                        json_copy(json_object_get(settings->options.request, "labels")));
    if (script_set(request, script, err) < 0)
        return -err->code;
    if (caller != CALLER_OTHER) {
        label_conversation(request);
        claude_keep_apart(request);
    }
    return 0;
}

/* The session can reach its idle timeout between being found and being used. */
static int run_in_session(struct ask *ask, const struct settings *settings, const char *script,
                          enum caller caller)
{
    json_auto_t *request = must(json_object());
    char *no_operands[] = { NULL };

    if (describe(request, settings, script, caller, &ask->err) < 0)
        return complain("%s", ask->err.message);
    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        json_auto_t *plan = NULL;
        int r = check(ask, settings, caller, &plan);
        if (r == 0)
            r = folder_session_get(ask, settings, plan);
        if (r < 0)
            return complain("%s", ask->err.message);
        if (r == 0)
            continue;

        struct options options = { request, .socket = ask->socket, .operands = no_operands };
        bool gone = false;
        json_object_set(request, "session", json_object_get(ask->parameters, "session"));
        json_object_del(request, "pipes");
        link_free(ask->link); /* a caller has only so many connections */
        ask->link = NULL;
        r = run_call(&options, false, &gone);
        if (!gone)
            return r;
    }
    return complain("this folder's session keeps being closed; is another caller using other "
                    "options here?");
}

static int manage(struct ask *ask, const struct settings *settings, bool close)
{
    int r = folder_session_find(ask, settings);

    if (r == 0) {
        complain("%s has no session", workspace_of(settings));
        return 1;
    }
    if (r > 0 && close)
        r = session_close_one(ask, false);
    else if (r > 0)
        print_cell(ask->parameters, "session", 0);
    return ask_finish(ask, MIN(r, 0));
}

static int serve(char *word)
{
    __attribute__((cleanup(settings_done))) struct settings settings = { 0 };
    AUTO_ASK struct ask ask = { .parameters = must(json_object()) };

    if (settings_load(&settings, &ask.err) < 0)
        return complain("%s", ask.err.message);
    ask.socket = settings.options.socket;
    if (str_equal(word, "--id") || str_equal(word, "--close"))
        return manage(&ask, &settings, str_equal(word, "--close"));
    set_label(settings.options.request, "shell", workspace_of(&settings));

    enum caller caller = claude_recognise(word);
    return caller == CALLER_HELPER ? run_helper(&ask, &settings, word)
                                   : run_in_session(&ask, &settings, word, caller);
}

int main(int argc, char **argv)
{
    if (!streams_fill_closed())
        return EXIT_REFUSED;
    if (argc != 2)
        return complain("tooljail-shell takes one string, as in `tooljail-shell 'ls -l'`; its "
                        "options come from a file, see `tooljail-shell --help`");
    if (str_equal(argv[1], "--help") || str_equal(argv[1], "-h"))
        return fputs(help, stdout) < 0 ? EXIT_REFUSED : 0;
    if (str_equal(argv[1], "--version"))
        return puts("tooljail-shell " TOOLJAIL_VERSION) < 0 ? EXIT_REFUSED : 0;
    if (argv[1][0] == '-' && !str_equal(argv[1], "--id") && !str_equal(argv[1], "--close"))
        return complain("unknown option %s; see `tooljail-shell --help`", argv[1]);
    return serve(argv[1]);
}
