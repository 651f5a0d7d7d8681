/* The private copies of git's configuration files. A tool changes the copy as it likes, and pid 1
 * brings the harmless changes to the host's file, which stays under a mount. */
#pragma once

#include "worker/base/jail.h"

/* Copies `real`, with the tool's rights. Returns a link to mount over it, or a negative errno. */
int copies_add(const struct jail *jail, const struct finding *finding, const struct found *real);

/* Takes the host's changes into the copies that have none of their own. Returns whether it had any.
 */
bool copies_refresh(const struct jail *jail);

void copies_save(const struct jail *jail, struct exit_report *report);

/* Adds each configuration file's path, and the host's text. */
void copies_list(struct strv *pairs);

/* Names the keys that were held back. */
void copies_warn(struct exit_report *report, const char *path, const struct strv *held);
