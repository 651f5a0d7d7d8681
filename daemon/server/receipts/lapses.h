/* The warnings for what a jail's pid 1 has said of its guarded paths. */
#pragma once

#include "proto/worker.h"

#include <jansson.h>

void lapses_report(const struct exit_report *report, json_t *warnings);
