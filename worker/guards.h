/* Pid 1's watch over protected and hidden paths. They are mounts, and the kernel takes a mount away
 * when the host removes or replaces the file under it. */
#pragma once

#include "worker/jail.h"

/* A descriptor that reports POLLPRI when the jail's mounts change; -1 if nothing is hidden. */
int guards_watch_hidden(const struct jail *jail);
bool guards_still_hidden(const struct jail *jail);

/* Names the protected paths that exist and are not read-only. */
void guards_find_exposed(const struct jail *jail, struct ending *ending);
