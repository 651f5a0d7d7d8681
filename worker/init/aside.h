/* Moves a protected path that a tool has made out of the way. All of it happens in the jail's view
 * and with the tool's rights, so no link can lead it further than the tool could go. */
#pragma once

#include "worker/base/jail.h"

/* Renames it within its folder. A configuration file leaves its harmless keys behind. */
bool aside_move(const struct jail *jail, enum finding_kind kind, const char *path,
                struct exit_report *report);

/* A tool may close its folders to keep pid 1 out. The second puts their modes back. */
bool aside_open_up(const struct jail *jail, const char *folder);
void aside_close_again(const struct jail *jail);

/* The same, for good, for the folders of the scratch space, where the tool owns those. */
void aside_open_scratch(const struct jail *jail);
