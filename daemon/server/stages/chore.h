/* One method on a stage, or a sweep: a worker that runs the clerk, whose replies are passed on. The
 * server keeps nothing of stages but this, so that every supervisor of a state folder sees the
 * same. */
#pragma once

#include "daemon/server/admission/permit.h"

#include <jansson.h>

#define TENANT_CHORES_MAX 16
#define CALLER_CHORES_MAX 64

struct chore;

/* Called from the event loop. Both take the JSON. */
struct chore_watch {
    bool (*continued)(void *data, json_t *parameters); /* false: no more until chore_resume */
    /* Once, last. `reply` is a whole Varlink reply, of about `bytes`; or NULL, with `err`. */
    void (*ended)(void *data, json_t *reply, size_t bytes, const struct error *err);
    void *data;
};

/* `request` is borrowed, and goes to the clerk. */
int chore_start(struct caller *caller, const struct stage_spec *stage, const json_t *request,
                struct chore_watch watch, struct chore **ret_chore, struct error *err);
void chore_resume(struct chore *chore);
void chore_cancel(struct chore *chore); /* `ended` follows */

size_t chore_count(void);
void chores_cancel_all(void);
