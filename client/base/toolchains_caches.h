/* The package caches that a workspace uses. */
#pragma once

#include "client/base/toolchains_survey.h"

/* Adds those that `command` could use; with an empty one, all. */
void toolchains_add_caches(struct survey *survey, char *const *command);

/* Comes last: hides a cache that only lies in a granted folder of programs. */
void toolchains_hide_unused_store(struct survey *survey);
