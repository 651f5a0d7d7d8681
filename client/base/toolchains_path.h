/* The caller's PATH in a jail. */
#pragma once

#include "client/base/toolchains_survey.h"

/* Grants its folders, sets the jail's PATH, and leaves a notice if a program that `command` may
 * run would be another one there, or missing. An empty `command` may run any. */
void toolchains_add_path(struct survey *survey, char *const *command);
