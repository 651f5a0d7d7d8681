/* One of a tool's output streams: captured within a bound, streamed, or left to the caller's pipe.
 */
#pragma once

#include "daemon/server/wire/connection.h"

#include <event2/event.h>

struct output {
    const char *name;
    struct connection *connection;
    struct account *tenant;
    bool streamed, passed;
    size_t head_limit, tail_limit;
    int fd;
    struct event *on_data;
    uint64_t total;
    struct evbuffer *head, *tail; /* when streamed, `tail` holds the start of a split character */
    size_t charged_bytes;
};

void output_init(struct output *output, const char *name, struct connection *connection,
                 struct account *tenant, bool streamed, size_t limit);
void output_set_limit(struct output *output, size_t limit); /* before it starts */
void output_start(struct output *output);  /* begins to read `fd`, or goes on after congestion */
void output_finish(struct output *output); /* takes what is left once the jail is empty */

/* An Output; without `content`, for the log, it has only the sizes. */
json_t *output_describe(struct output *output, bool content);
void output_done(struct output *output);
