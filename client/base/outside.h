/* Explains a "not found" for a command or a file that the caller can see and the jail cannot. */
#pragma once

#include "client/base/link.h"
#include "lib/hints/advice.h"

struct host_files outside_files(void);

/* Holds the hints that the supervisor could only guess against the caller's files. */
void outside_check_hints(json_t *receipt);

/* A sentence with the flags that would help, which the caller frees; or NULL if the command and its
 * interpreter are in the view or do not exist. `link` is idle. */
char *outside_explain(struct link *link, json_t *request, const char *command);

/* The plan of a request that may have been sent with pipes, or NULL. `link` is idle. */
json_t *outside_ask_plan(struct link *link, json_t *request);

/* Whether such a request is forbidden or invalid before any path is looked at. */
bool outside_is_refused(struct link *link, json_t *request);
