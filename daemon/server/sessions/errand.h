/* A job that runs helper/ in place of a command. It has no receipt: its usage is the session's. */
#pragma once

#include "daemon/server/sessions/session.h"

struct errand;

struct errand_setup {
    const struct strv *argv; /* for helper_run; borrowed */
    int socket;              /* borrowed, and lent as descriptors 0 and 1; or -1 for pipes */
    char *input;             /* for descriptor 0; taken, also on failure; may be NULL */
    size_t input_size;

    /* See output.h; after false, no more comes until errand_resume. */
    bool (*output)(void *data, const char *name, const void *bytes, size_t size);

    /* Once, last, from the event loop. `err` is NULL if the helper exited with `status`. */
    void (*ended)(void *data, int status, const struct error *err);
    void *data;
};

int errand_start(struct session *session, struct errand_setup setup, struct errand **ret_errand,
                 struct error *err);
void errand_resume(struct errand *errand);
void errand_cancel(struct errand *errand); /* kills it; `ended` follows */
