/* The ways to spell one of the supervisor's own paths.
 *
 * Guards are looked up with the caller's rights, which may end before a link that root follows.
 * Guarding every spelling holds each link on the way, and the target, whatever the caller sees. */
#pragma once

#include "lib/base/strv.h"

/* Adds the absolute `path`, and what it becomes as its links are followed one by one, each once.
 * The path need not exist. */
void spellings_add(struct strv *paths, const char *path);
