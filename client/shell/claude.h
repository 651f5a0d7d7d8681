/* What is particular to serving as Claude Code's CLAUDE_CODE_SHELL_PREFIX.
 *
 * Claude Code ends each command of its Bash tool with one that writes the new folder to a file, and
 * starts the next command there. That ending is dropped and the file never written, so Claude Code
 * stays where it was started and a tool has no say in the next workspace. The jail keeps the
 * folder.
 */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

enum caller {
    CALLER_OTHER,
    CALLER_BASH_TOOL,
    CALLER_HELPER, /* a hook or a stdio MCP server */
};

/* Cuts Claude Code's ending off `script`. */
enum caller claude_recognise(char *script);

/* Fails if a tool of `plan` could steer Claude Code, or if the workspace is not the folder that
 * Claude Code works in or one below it. */
int claude_check(const json_t *plan, const char *workspace, struct error *err);

/* Only what exists can be read-only, and Claude Code reads new settings while a command runs. */
bool claude_lacks_folder(const json_t *plan);
int claude_make_folder(struct error *err);

/* After script_set: gives each conversation a folder and variables of its own. */
void claude_keep_apart(json_t *request);
