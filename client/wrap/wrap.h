/* tooljail mcp wrap and unwrap. wrap.c goes through a file's entries, and plan.c works out the
 * options for one of them with the help of the others. The file may be hostile: nothing that it
 * names is run outside a jail, and it chooses no host. */
#pragma once

#include "client/base/toolchains_survey.h"
#include "client/wrap/file.h"

enum registry_kind { REGISTRY_NPM, REGISTRY_UV, REGISTRY_KINDS };

struct registry {
    struct strv variables; /* NAME=VALUE, which name it in a jail */
    struct strv hosts;
    bool known;
};

struct wrap {
    const char *file;
    bool write, json, keep_registry;
    struct strv only;
    struct strv options;         /* for every entry */
    struct strv jail_options;    /* those of them that `run` has too */
    struct strv install_options; /* for every install */
    json_t *request;             /* what `options` come to */
    bool has_workspace;
    const char *no_writes; /* why only the workspace may be writable, or NULL */

    struct settings settings;
    char *program;         /* this one */
    char *home;            /* the caller's, real */
    char *servers;         /* holds a folder for each server */
    char *project;         /* the real folder that the file belongs to, or NULL */
    bool is_personal;      /* it lies among the caller's own settings, and not in a repository */
    struct strv env_files; /* of all its entries */
    struct registry registries[REGISTRY_KINDS]; /* each is asked for when first needed */
};

/* What is worked out for one entry. Paths are absolute. */
struct server {
    struct wrap *wrap;
    const char *name;
    const char *scope; /* its key under "projects", or NULL */
    const json_t *entry;
    struct strv words; /* the command and its arguments, as written */
    char *project;     /* real, or NULL */
    char *start;       /* where it starts, or NULL if its client does not say */
    char *folder;      /* its own, in wrap->servers */
    char *workspace, *home;
    char *env_file;
    struct survey survey; /* has the grants for its code */
    struct strv path;     /* folders that its PATH needs */
    struct strv writable; /* real */
    struct strv tildes;   /* what its arguments name below "~/" */
    struct strv moved;    /* variables that would steer tooljail itself */
    struct strv options, notes;
    struct error err;
};

/* What a command that fetches its packages is made of. Indexes are those of the server's words. */
struct runner {
    enum { RUNNER_NONE, RUNNER_NPX, RUNNER_UVX, RUNNER_UV_RUN } kind;
    size_t verb;         /* uv's "run" */
    size_t operand;      /* the package or command, or the number of words if there is none */
    bool names_packages; /* an option does, so the operand is a command */
    const char *directory, *project;
};

/* options.c. Returns 1 for --help. */
int wrap_parse(struct wrap *wrap, int argc, char **argv, struct error *err);
int unwrap_parse(struct wrap *wrap, int argc, char **argv, struct error *err);

/* plan.c. Functions that take a server leave their failure in its `err`. */
int server_plan(struct server *server);
void server_done(struct server *server);
void server_note(struct server *server, const char *format, ...) PRINTF(2);
void add_option(struct strv *options, const char *name, const char *value);
const char *base_name(const char *path);

/* paths.c. The caller frees the first two. */
char *server_expand(const struct server *server, const char *text); /* NULL if it cannot */
char *server_path(const struct server *server, const char *text);   /* NULL if it is none */
bool server_may_have(struct server *server, const char *path, bool is_code); /* or notes why not */
void server_choose_workspace(struct server *server, const char *text, const char *path);
void server_grant_data(struct server *server, const char *text);
const char *word_value(const char *word); /* what follows "--flag=", or all of it */

/* code.c. All of these grant reading only. */
void server_grant_program(struct server *server, const char *command);
void server_grant_code(struct server *server, const char *path);
bool is_script(const char *path);
char *find_program(const char *name, const char *folders);
void server_list_code(struct server *server, struct strv *options);

/* places.c */
void server_name_folder(struct server *server);
int server_make_places(struct server *server, const struct runner *runner);

/* env.c */
int server_pass_variables(struct server *server);
const char *server_variable(const struct server *server, const char *name);
/* One in its "env" that would act on the command itself, or NULL. */
const char *entry_steering_variable(const struct wrap *wrap, const json_t *entry);

/* runner.c */
struct runner runner_of(const struct strv *words);
int server_install(struct server *server, const struct runner *runner);

/* registry.c. wrap_spawn gives the exit status, and the caller frees the texts that it asks
 * for. wrap_own_path is the caller's PATH without what lies in the file's project. */
const struct registry *wrap_registry(struct wrap *wrap, enum registry_kind kind, struct error *err);
int wrap_spawn(const struct wrap *wrap, char *const *argv, const struct strv *variables,
               char **ret_output, char **ret_errors, struct error *err);
char *wrap_own_path(const struct wrap *wrap);
