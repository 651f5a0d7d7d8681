/* The files in which an installation keeps credentials beside its programs. */
#pragma once

#include "client/base/toolchains_survey.h"

/* Each hides those of a real folder, and returns whether that may now be granted. */
bool secrets_hide_installed(struct survey *survey, const char *installation,
                            const char *const *parts); /* those to be granted; NULL for all */
bool secrets_hide_loose(struct survey *survey, const char *folder);
