/* One call of a file method or of Connect: starts its errand, and answers when that has ended. */
#pragma once

#include "daemon/server/sessions/session.h"
#include "daemon/server/wire/connection.h"

enum file_answer {
    ANSWER_EMPTY,
    ANSWER_BYTES,    /* all that the helper prints */
    ANSWER_PIECES,   /* the same, as it comes */
    ANSWER_INFO,     /* its one record */
    ANSWER_LISTING,  /* its records */
    ANSWER_DOWNLOAD, /* for these three the helper is lent the socket */
    ANSWER_UPLOAD,
    ANSWER_STREAM,
};

struct file_request {
    const char *argv[4]; /* see helper/errands.h */
    const char *verb;    /* for messages; a constant */
    enum file_answer answer;
    bool hands_over; /* the stream's own socket, with the first reply */
    char *input;     /* taken, also on failure */
    size_t input_size;
};

int file_call_start(struct connection *connection, struct session *session,
                    struct file_request request, struct error *err);
