/* The one way in which work passes from a thread to another's event loop. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

typedef void mailbox_fn(void *data);
struct mailbox;

struct mailbox *mailbox_new(struct event_base *base); /* NULL with errno; it is never freed */

/* From any thread. The mailbox's loop runs the functions in the order in which they were posted. */
void mailbox_post(struct mailbox *mailbox, mailbox_fn *run, void *data);

/* For a loop that has ended: waits for a letter and runs all. Returns false if none came. */
bool mailbox_wait(struct mailbox *mailbox, int msec);
