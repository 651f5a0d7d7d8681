/* What is left to the proxy once it serves: its descriptors, memory, and new TCP connections. No
 * file, no program, no other process, no other kind of socket. */
#pragma once

#include "lib/base/error.h"

int confine(struct error *err);
