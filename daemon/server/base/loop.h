/* The calling thread's event loop. The server has two: the main one, and the receipt log's. */
#pragma once

#include "daemon/server/base/mailbox.h"
#include "lib/base/error.h"

#include <event2/event.h>

enum { PRIORITY_URGENT, PRIORITY_USUAL, PRIORITY_COUNT }; /* a new event has the usual one */

extern _Thread_local struct event_base *loop_base;
extern _Thread_local struct mailbox *loop_mailbox;

/* Precise timers cost a system call in each turn of the loop. */
int loop_init(bool precise_timers, struct error *err);

/* event_drop accepts NULL and leaves NULL. */
struct event *timer_new(event_callback_fn callback, void *data);
void timer_set(struct event *timer, uint64_t usec);
struct event *event_watch(int fd, short what, event_callback_fn callback, void *data);
void event_drop(struct event **event);
