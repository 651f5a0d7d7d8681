/* The warnings about guarded paths that go into a receipt. */
#pragma once

#include "proto/worker.h"

void lapses_add(struct exit_report *report, enum lapse_kind kind, const char *path);
void lapses_add_note(struct exit_report *report, enum lapse_kind kind, const char *path,
                     const char *note);

/* For a kind that has no path. In a full report it takes the place of the last with a path. */
void lapses_add_once(struct exit_report *report, enum lapse_kind kind);
