#include "daemon/server/base/loop.h"

struct supervisor supervisor;

struct event *timer_new(event_callback_fn callback, void *data)
{
    return must(evtimer_new(supervisor.base, callback, data));
}

void timer_set(struct event *timer, uint64_t usec)
{
    struct timeval delay = { .tv_sec = (time_t)(usec / USEC_PER_SEC),
                             .tv_usec = (suseconds_t)(usec % USEC_PER_SEC) };

    event_add(timer, &delay);
}

/* epoll refuses a valid descriptor only when the kernel is out of memory. */
struct event *event_watch(int fd, short what, event_callback_fn callback, void *data)
{
    struct event *event =
        must(event_new(supervisor.base, fd, (short)(what | EV_PERSIST), callback, data));

    return must(event_add(event, NULL) == 0 ? event : NULL);
}

void event_drop(struct event **event)
{
    if (*event)
        event_free(*event);
    *event = NULL;
}
