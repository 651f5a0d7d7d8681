/* Pid 1's watch over protected and hidden paths. They are mounts, and the kernel takes a mount away
 * when the host removes or replaces the file under it. */
#pragma once

#include "worker/base/jail.h"

step_fn check_file_mounts, watch_hidden; /* before the tool starts */

/* For when `jail->hidden_watch_fd` has reported POLLPRI. False also if it cannot tell. */
bool guards_still_hidden(const struct jail *jail);

/* Once no process is left: whether all stayed hidden, and which paths are no longer guarded.
 * It settles what the tool has made, and returns whether the scout's survey still holds. */
bool guards_take_last_look(const struct jail *jail, struct exit_report *report);
