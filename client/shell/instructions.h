/* Claude Code reads CLAUDE.md and its kin on the host, and follows links. A tool that could write
 * one could have any file of the caller's sent to the model. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* In a folder that has a .claude, extends the request's policy by one that protects those files,
 * unless `plan` has no need of it. Returns whether it did. */
bool instructions_protect(json_t *request, const json_t *plan);
