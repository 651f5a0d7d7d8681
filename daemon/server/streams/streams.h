/* The three standard streams of one command. The tool gets only anonymous pipes, or opens /dev/null
 * or a pty inside its jail. */
#pragma once

#include "daemon/server/admission/request.h"
#include "daemon/server/streams/input.h"
#include "daemon/server/streams/output.h"
#include "daemon/server/streams/passed.h"

struct streams {
    struct input in;
    struct output out, err;
    int passed_fds[3]; /* the caller's pipes; kept until the tool runs, as it may take two jails */
    bool piped[3];     /* which go through the jail's own pipes */
    bool terminal, takes_input; /* through Input */
};

/* Takes the request's inline input and pipes. streams_done is needed even after a failure. */
int streams_init(struct streams *streams, struct account *tenant, uid_t caller,
                 struct request *request, struct passed_fds *passed, struct output_watch watch,
                 struct error *err);

/* Which of the streams of this request go through the jail's own pipes. */
bool streams_is_piped(const struct request *request, int stream);

/* The tool runs, or may have. Takes the jail's pipes and its pty's master. */
void streams_start(struct streams *streams, int pipes[3], int terminal[2]);
void streams_resume(struct streams *streams);
void streams_done(struct streams *streams);
