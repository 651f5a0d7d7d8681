/* Work that may block, kept off an event loop. Every thread of the server is started here. */
#pragma once

#include "daemon/server/base/loop.h"

typedef void background_fn(void *data);

/* Runs `work` on a thread of its own, then `done` (may be NULL) in the calling thread's loop, never
 * before this returns. `work` touches nothing but `data`. Callers bound how many they start. */
void background_run(background_fn *work, background_fn *done, void *data);

/* Takes those of `fds` that are open. The last close of a pipe waits for its lock. */
void background_close(int *fds, size_t count);

/* Like the next, but gives up after `msec` without news, and then returns false. */
bool background_wait(int msec);

/* Waits, up to a few seconds, for all of this thread's work, and runs its `done`. */
void background_finish(void);

/* A thread that is neither joined nor heard from. */
int background_start_thread(void *(*run)(void *data), void *data);
