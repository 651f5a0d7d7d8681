/* What all the calls on a stage have protected or hidden. Paths are relative to the workspace,
 * and all but the firm ones may be patterns. */
#pragma once

#include "lib/base/strv.h"

struct guards {
    struct strv anywhere, protected, firm, hidden;
};

/* From the bytes of a stage's STAGE_INFO. */
void guards_parse(struct guards *guards, const char *info, size_t size);
void guards_done(struct guards *guards);

bool guards_hide(const struct guards *guards, const char *path);
bool guards_are_firm(const struct guards *guards, const char *path);

/* The modes are the host's and the stage's, or 0. */
bool guards_protect(const struct guards *guards, const char *path, mode_t old_mode,
                    mode_t new_mode);

/* Without empty and "." parts. The caller frees it. */
char *guards_tidy(const char *path);
bool relative_within(const char *path, const char *folder); /* all is within "" */
