/* Landlock and seccomp for the server itself, before it has a thread or reads a caller's byte. */
#pragma once

#include "lib/base/error.h"

/* The folders are those of proto/monitor.h. `log_area_fd` may be -1. */
int confine(int calls_fd, int log_area_fd, struct error *err);
