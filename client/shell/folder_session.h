/* A folder's one session. Its id is shell-FOLDER-OPTIONS-N: two digests, and the first number that
 * the supervisor accepts. Callers that start at once try the same ids in the same order, so one of
 * them opens the session and the others find it, with no lock that a tool could hold. */
#pragma once

#include "client/cli/ask.h"
#include "client/shell/settings.h"

/* Sets "session" in the parameters of `ask` and returns 1; or returns 0 if the folder has none. */
int folder_session_find(struct ask *ask, const struct settings *settings);

/* The same for one with these options, which it opens if need be. It returns 0, to be called again,
 * after closing one that had other options. */
int folder_session_get(struct ask *ask, const struct settings *settings, const json_t *plan);

/* Closes the session that the parameters name, and says that this is for a change. */
int folder_session_retire(struct ask *ask);
