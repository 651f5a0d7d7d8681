/* The installations that programs belong to, and which parts of each they need. */
#pragma once

#include "client/base/toolchains_survey.h"

/* Grants what belongs to the real folder `entry` of PATH, and the folder itself. Returns whether
 * links in it can be expected to lead elsewhere. */
bool layouts_grant_entry(struct survey *survey, const char *entry);

/* The same for what a link leads to. It has to lie in an installation that is known by its place;
 * if no tool can have made the link (`trusted`), one that is known by a marker will do. */
void layouts_grant_target(struct survey *survey, const char *real, bool trusted);

/* Grants what a program such as rustup, in one of these folders, has installed elsewhere. */
void layouts_grant_managed(struct survey *survey, const struct strv *entries);
