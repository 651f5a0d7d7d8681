/* The three standard streams of one call. The tool gets only anonymous pipes, or opens /dev/null or
 * a pty inside its jail. */
#pragma once

#include "daemon/server/admission/request.h"
#include "daemon/server/streams/input.h"
#include "daemon/server/streams/output.h"

struct streams {
    struct input in;
    struct output out, err;
    int tool_fds[3];                 /* kept until it has started, in case it takes a second jail */
    bool passed[3];                  /* which of those are the caller's pipes */
    bool terminal, fed, takes_input; /* fed: by the supervisor; takes_input: through Input */
};

/* Takes the request's inline input. streams_done is needed even after a failure. */
int streams_init(struct streams *streams, struct connection *connection, struct account *tenant,
                 struct request *request, const struct passed_fds *passed, bool streamed,
                 size_t limit, struct error *err);

int streams_open(struct streams *streams, struct error *err);     /* at launch */
int streams_use_terminal(struct streams *streams, int master_fd); /* takes it */
void streams_start(struct streams *streams);                      /* the tool runs */
void streams_resume(struct streams *streams);
void streams_done(struct streams *streams);
