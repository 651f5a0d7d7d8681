/* The clerk can read the stage and its workspace, and do only what its verb needs besides. */
#pragma once

#include "lib/base/error.h"

enum { WRITES_NOTES = 1, WRITES_LAYERS = 2, WRITES_HOST = 4, RUNS_DIFF = 8 };

int confine(unsigned rights, struct error *err);
