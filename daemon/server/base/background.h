/* Work that may block, kept off the event loop. */
#pragma once

#include <event2/event.h>

typedef void background_fn(void *data);

int background_init(struct event_base *base);

/* Runs `work` on a thread of its own, then `done` (may be NULL) in the event loop, never before
 * this returns. `work` touches nothing but `data`. Callers bound how many they start. */
void background_run(background_fn *work, background_fn *done, void *data);

/* Waits, up to a few seconds, for all work, and runs its `done`. */
void background_finish(void);
