/* `tooljail metrics --listen`: the supervisor's metrics over HTTP. */
#pragma once

#include "lib/base/error.h"

/* Serves until SIGTERM or SIGINT. `address` is [ADDRESS]:PORT, and `socket` is --socket or NULL. */
int exporter_serve(const char *address, const char *socket, struct error *err);
