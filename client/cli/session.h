/* What `tooljail session open` and `close` do once they have their options. */
#pragma once

#include "client/cli/ask.h"

/* `idle` is the value of --idle-timeout, or NULL. The id is in `ask->reply`. Without
 * `protect_policy`, the caller has made sure that no tool can write the policy files. */
int session_open_with(struct ask *ask, struct options *options, const char *idle,
                      bool protect_policy);

/* Closes the session that the parameters name, and prints its bill or, for `json`, its receipt. */
int session_close_one(struct ask *ask, bool json);
