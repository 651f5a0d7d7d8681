/* `tooljail mcp-shell`: an MCP server that runs each command in a fresh jail; or all of them in one
 * session, with tools for its files and jobs.
 *
 * shell.c speaks the protocol, and shell_calls.c takes each call through its orders to the broker.
 * The tools are in shell_run.c and shell_files.c. */
#pragma once

#include "client/mcp/session.h"
#include "client/mcp/shell_orders.h"

#define SHELL_PARAMETERS_MAX 4

struct shell_call;

struct shell_parameter {
    const char *name;
    const char *type; /* string, number, integer or boolean; numbers are positive */
    const char *description;
    bool required;
    size_t most; /* bytes of a string, or a number */
};

struct shell_tool {
    const char *name;
    const char *description; /* NULL for `run`, whose own depends on the jail */
    struct shell_parameter parameters[SHELL_PARAMETERS_MAX + 1];
    bool read_only;
    bool brief; /* later calls wait for it, so that two edits of a file both hold */

    /* Both give the call's result, or NULL after shell_call_order. */
    json_t *(*begin)(struct shell_call *call);
    json_t *(*take_reply)(struct shell_call *call, json_t *reply);
};

struct mcp_shell {
    /* Settings. */
    struct mcp_session session;
    const struct shell_tool *const *tools; /* ends with NULL */
    json_t *listed;                        /* the same for tools/list */
    bool in_session;
    size_t output_bytes;

    TAILQ_HEAD(, shell_call) calls;
    size_t call_count, call_bytes;
    json_t *jobs; /* by id: how much of its output has been shown */
};

/* The answer to one line, which is sent when the last of its calls has ended. */
struct shell_answer;

struct shell_call {
    struct mcp_shell *shell;
    const struct shell_tool *tool;
    json_t *arguments;
    size_t bytes; /* of the arguments, as they came */
    enum shell_order order;
    struct span text;      /* of that order */
    struct mcp_jail *jail; /* NULL while it waits */
    size_t replaced;       /* by edit_file */

    struct shell_answer *answer;
    struct span id;
    char *key;
    bool stateless, canceled;
    TAILQ_ENTRY(shell_call) entry;
};

extern const struct shell_tool shell_run_fresh, shell_run_in_session, shell_job_output,
    shell_stop_job, shell_read_file, shell_write_file, shell_edit_file, shell_list_files;

/* shell_command.c. Each ends with NULL. */
extern const struct shell_tool *const shell_fresh_tools[], *const shell_session_tools[];

/* shell.c */
int mcp_shell_run(int control_fd, void *shell);
void shell_answer_call(struct shell_call *call, json_t *owned_result); /* NULL: it gets none */

/* shell_calls.c. shell_call_start takes `call`. Without a `key`, all calls are canceled. */
void shell_call_start(struct shell_call *call, struct span arguments);
void shell_calls_cancel(struct mcp_shell *shell, const char *key);
json_t *shell_call_order(struct shell_call *call, enum shell_order order, const char *subject,
                         struct span body);
json_t *shell_failure(const char *format, ...) PRINTF(1);

/* shell_arguments.c. The first gives what is wrong with them, which the caller frees; or NULL. */
char *shell_arguments_read(const struct shell_tool *tool, struct span given, json_t *arguments);
json_t *shell_arguments_schema(const struct shell_tool *tool);

/* shell_describe.c: fills `listed`, given the jail's parameters and Explain's reply to them. */
void shell_describe(struct mcp_shell *shell, const json_t *request, const json_t *plan);

/* shell_result.c */
json_t *shell_result(json_t *receipt);
json_t *shell_result_schema(void);
void shell_print_ending(const json_t *receipt, FILE *stream);
void shell_print_bytes(const char *data, size_t size, FILE *stream); /* and ends the line */
struct span shell_bytes(const json_t *bytes);                        /* for span_free */
