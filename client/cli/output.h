/* The piece of a tool's output that a streamed reply holds, on its way to stdout or stderr. */
#pragma once

#include "lib/hints/excerpt.h"

#include <jansson.h>

struct output {
    int fd;
    char *data; /* NULL if nothing is left to write */
    size_t size, done;
};

void output_take(struct output *output, const json_t *reply);

/* Call it when `fd` is writable: it writes no more than that promises room for. A failure is a
 * negative errno, and drops the rest. */
int output_write_some(struct output *output);

void output_drop(struct output *output);

/* Writes all of a reply's output, however long that takes, and adds it to `excerpt` unless that is
 * NULL. Returns a negative errno on failure. */
int output_print(const json_t *reply, struct excerpt *excerpt);
