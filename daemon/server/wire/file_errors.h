/* The typed errors for the helper's exit statuses. */
#pragma once

#include "lib/base/error.h"

/* `verb` and `path` begin the message: "cannot read src/a.c: ...". Both return the negated code. */
int file_error(struct error *err, int status, const char *verb, const char *path);
int port_error(struct error *err, int status, const char *port);
