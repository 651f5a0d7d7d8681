#include "client/wrap/wrap.h"

#include "client/base/complain.h"
#include "client/cli/ask.h"
#include "client/wrap/commands.h"
#include "client/wrap/entry.h"
#include "lib/path/path.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SERVERS_MAX 1024
#define EXIT_INCOMPLETE 1

struct job {
    struct wrap wrap;
    void (*treat)(struct job *job, const struct node *entry, json_t *result);
    json_t *results;
    struct strv names; /* of all entries */
    size_t changed, failed;
};

static json_t *printable(const char *text)
{
    AUTO_FREE char *safe = text_printable(text);

    return json_string(safe);
}

static void conclude(json_t *result, const char *status, const char *reason)
{
    json_object_set_new(result, "status", json_string(status));
    json_object_set_new(result, "reason", reason ? printable(reason) : json_null());
}

static const char *member_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* A repository can call a program of its own anything. */
static bool is_installed(const struct wrap *wrap, const char *command, const char *name)
{
    AUTO_FREE char *real = realpath(command, NULL);

    return str_equal(command, name) ||
           (command[0] == '/' && str_equal(base_name(command), name) &&
            !(real && wrap->project && path_within(real, wrap->project)));
}

static const char *reason_to_leave(const struct wrap *wrap, const json_t *entry)
{
    const char *command = member_text(entry, "command");

    if (!json_object_get(entry, "command"))
        return "it is not a stdio server";
    if (!command)
        return NULL;
    if (str_equal(command, wrap->program) || str_equal(command, "tooljail"))
        return "tooljail starts it already; its grants were not checked";
    if (is_installed(wrap, command, "tooljail"))
        return "another copy of tooljail starts it; neither that nor its grants were checked";
    for (const char *const *engine = LIST("docker", "podman", "nerdctl"); *engine; engine++)
        if (is_installed(wrap, command, *engine))
            return "it starts a container, which a jail cannot; it has the rights that it asks for";
    return NULL;
}

/* With a repository's PATH or LD_PRELOAD, "docker" or "tooljail" may be any program. */
static int check_left(struct server *server)
{
    const char *name = entry_steering_variable(server->wrap, server->entry);

    if (!name || server->wrap->is_personal || !json_object_get(server->entry, "command"))
        return 0;
    return error_set(&server->err, EPERM,
                     "it sets %.64s, which acts on its command outside any jail", name);
}

static void wrap_one(struct job *job, const struct node *entry, json_t *result)
{
    __attribute__((cleanup(server_done))) struct server server = { &job->wrap, entry->key,
                                                                   member_text(result, "project"),
                                                                   .entry = entry->json };
    const char *reason = reason_to_leave(&job->wrap, entry->json);

    if (reason && check_left(&server) == 0) {
        conclude(result, "left", reason);
        return;
    }
    if (reason || server_plan(&server) < 0) {
        conclude(result, "failed", server.err.message);
        job->failed++;
    } else {
        entry_wrap(&job->wrap.settings, entry, job->wrap.program, &server.options, &server.moved);
        conclude(result, "wrapped", NULL);
        STRV_FOREACH (option, &server.options)
            json_array_append_new(json_object_get(result, "options"), json_string(*option));
        job->changed++;
    }
    STRV_FOREACH (note, &server.notes)
        json_array_append_new(json_object_get(result, "notes"), printable(*note));
}

static void unwrap_one(struct job *job, const struct node *entry, json_t *result)
{
    const char *command = member_text(entry->json, "command");
    bool done = command && str_equal(base_name(command), "tooljail") &&
                entry_unwrap(&job->wrap.settings, entry);

    conclude(result, done ? "unwrapped" : "left", done ? NULL : "`wrap` has not jailed it");
    job->changed += done;
}

static void tell_line(const char *label, const char *text)
{
    AUTO_FREE char *safe = text_printable(text);

    fprintf(stderr, "  %-12s %s\n", label, safe);
}

static void tell(const json_t *result)
{
    const char *project = member_text(result, "project"), *reason = member_text(result, "reason");
    const char *status = member_text(result, "status");
    const json_t *options = json_object_get(result, "options"), *item = NULL;
    size_t i = 0;

    complain("%s%s%s: %s%s%s", member_text(result, "name"), project ? " in " : "",
             project ? project : "", str_equal(status, "failed") ? "NOT JAILED" : status,
             reason ? ": " : "", reason ? reason : "");
    json_array_foreach (options, i, item) {
        const char *word = json_string_value(item);
        const char *next = json_string_value(json_array_get(options, i + 1));
        if (str_starts(word, "--") && !str_equal(word, "--label"))
            tell_line(word + 2, next && !str_starts(next, "--") ? next : "");
    }
    json_array_foreach (json_object_get(result, "notes"), i, item)
        tell_line("note:", json_string_value(item));
}

static void gather(struct job *job, const struct node *entry)
{
    struct wrap *wrap = &job->wrap;
    const struct server any = { wrap, .project = wrap->project, .start = wrap->project };
    const char *named = member_text(entry->json, "envFile");
    char *path = named ? server_path(&any, named) : NULL;

    strv_add(&job->names, entry->key);
    if (path)
        strv_take(&wrap->env_files, path);
}

/* Without `treats`, it only gathers. */
static void visit_table(struct job *job, const struct node *holder, const char *key,
                        const char *project, bool treats)
{
    const struct strv *only = &job->wrap.only;
    struct node table;

    if (!json_is_object(json_object_get(holder->json, key)) || !node_find(holder, key, &table))
        return;
    for (struct node entry = { 0 }; node_next(&table, &entry);) {
        if (!treats)
            gather(job, &entry);
        if (!treats || (only->count && !strv_contains(only, entry.key)))
            continue;

        json_t *result = must(json_pack("{s:s, s:s?, s:[], s:[]}", "name", entry.key, "project",
                                        project, "options", "notes"));
        json_array_append_new(job->results, result);
        job->treat(job, &entry, result);
        if (!job->wrap.json)
            tell(result);
    }
}

static void visit(struct job *job, bool treats)
{
    const struct node *root = &job->wrap.settings.document.root;
    struct node inner;

    for (const char *const *key = LIST("mcpServers", "servers", "mcp.servers"); *key; key++)
        visit_table(job, root, *key, NULL, treats);
    if (node_find(root, "mcp", &inner))
        visit_table(job, &inner, "servers", NULL, treats);
    if (node_find(root, "projects", &inner) && json_is_object(inner.json))
        for (struct node project = { 0 }; node_next(&inner, &project);)
            visit_table(job, &project, "mcpServers", project.key, treats);
}

static int check_names(struct job *job, struct error *err)
{
    visit(job, false);
    if (job->names.count > SERVERS_MAX)
        return error_set(err, EINVAL, "%s has more than %d servers", job->wrap.file, SERVERS_MAX);
    STRV_FOREACH (name, &job->wrap.only)
        if (!strv_contains(&job->names, *name))
            return error_set(err, EINVAL, "--only: %s has no server \"%s\"", job->wrap.file, *name);
    if (!job->names.count)
        complain("%s has no server under \"mcpServers\" or \"servers\"", job->wrap.file);
    return 0;
}

static bool is_in_settings_of(const char *path, const char *home)
{
    AUTO_FREE char *tidy = path_resolve("/", home);

    return path_within(path, tidy) && str_starts(path + strlen(tidy), "/.");
}

/* A project's file is PROJECT/.mcp.json, or one like PROJECT/.vscode/mcp.json. */
static int place_file(struct wrap *wrap, const char *home, struct error *err)
{
    const char *path = wrap->settings.path, *real = wrap->settings.real;
    AUTO_FREE char *folder = path_parent(path);
    bool is_top = str_equal(base_name(path), ".mcp.json");
    bool is_below = !is_top && base_name(folder)[0] == '.';
    AUTO_FREE char *named = is_below ? path_parent(folder) : must_strdup(folder);
    AUTO_FREE char *top = realpath(named, NULL);

    if (!top)
        return 0;
    wrap->is_personal = is_top || is_below
                            ? str_equal(top, wrap->home)
                            : is_in_settings_of(path, home) || is_in_settings_of(path, wrap->home);
    if ((is_top || is_below) && !path_within(wrap->home, top))
        wrap->project = must_strdup(top);
    if (wrap->write && real && !wrap->is_personal && !path_within(real, top))
        return error_set(err, ELOOP,
                         "%s leads to %s through a link that a tool could have planted; name the "
                         "real path if you trust it",
                         wrap->file, real);
    return 0;
}

static int find_surroundings(struct wrap *wrap, struct error *err)
{
    const char *home = getenv("HOME"), *data = getenv("XDG_DATA_HOME");

    wrap->program = realpath("/proc/self/exe", NULL);
    wrap->home = home ? realpath(home, NULL) : NULL;
    json_auto_t *as_utf8 = json_pack("[ss]", wrap->program, wrap->home);
    if (!home || !as_utf8)
        return error_set(err, EINVAL, "$HOME and this program need paths that exist, in UTF-8");
    wrap->servers = data && data[0] == '/' ? path_resolve(data, "tooljail/mcp")
                                           : path_resolve(wrap->home, ".local/share/tooljail/mcp");
    return place_file(wrap, home, err);
}

static int deliver(struct job *job, struct error *err)
{
    struct wrap *wrap = &job->wrap;
    AUTO_FREE char *text = settings_result(&wrap->settings);
    AUTO_FREE char *backup = NULL;

    if (wrap->write && job->changed && settings_save(&wrap->settings, text, &backup, err) < 0)
        return -err->code;
    if (job->changed > 1 && json_object_get(wrap->request, "stage"))
        complain("a stage serves one server at a time; give each its own, with --only");
    if (wrap->json) {
        json_auto_t *reply =
            json_pack("{s:o, s:o?, s:o?, s:O}", "file", printable(wrap->settings.path), "backup",
                      backup ? printable(backup) : NULL, "text",
                      wrap->write ? NULL : json_string(text), "servers", job->results);
        print_json_line(reply);
    } else if (!wrap->write) {
        fputs(text, stdout);
    } else if (backup) {
        complain("wrote %s, and kept the old one as %s; restart the client", wrap->settings.real,
                 backup);
    } else {
        complain("%s is unchanged", wrap->file);
    }
    return fflush(stdout) != 0 || ferror(stdout) ? error_system(err, errno, "cannot print") : 0;
}

static void job_done(struct job *job)
{
    struct wrap *wrap = &job->wrap;

    for (size_t i = 0; i < REGISTRY_KINDS; i++) {
        strv_done(&wrap->registries[i].variables);
        strv_done(&wrap->registries[i].hosts);
    }
    strv_done(&wrap->only);
    strv_done(&wrap->env_files);
    strv_done(&wrap->options);
    strv_done(&wrap->jail_options);
    strv_done(&wrap->install_options);
    json_decref(wrap->request);
    settings_done(&wrap->settings);
    free(wrap->program);
    free(wrap->home);
    free(wrap->servers);
    free(wrap->project);
    json_decref(job->results);
    strv_done(&job->names);
}

static int run(int argc, char **argv, bool wraps)
{
    __attribute__((cleanup(job_done))) struct job job = { .treat = wraps ? wrap_one : unwrap_one,
                                                          .results = must(json_array()) };
    struct wrap *wrap = &job.wrap;
    struct error err;
    int r = (wraps ? wrap_parse : unwrap_parse)(wrap, argc, argv, &err);

    if (r > 0)
        return 0;
    if (r < 0 || settings_load(&wrap->settings, wrap->file, &err) < 0 ||
        find_surroundings(wrap, &err) < 0 || check_names(&job, &err) < 0)
        return complain("%s", err.message);
    if (wrap->write && !wrap->settings.real)
        return complain("--write needs a regular file, and %s is none", wrap->file);
    visit(&job, true);
    if (deliver(&job, &err) < 0)
        return complain("%s", err.message);
    return job.failed ? EXIT_INCOMPLETE : 0;
}

int command_mcp_wrap(int argc, char **argv)
{
    return run(argc, argv, true);
}

int command_mcp_unwrap(int argc, char **argv)
{
    return run(argc, argv, false);
}
