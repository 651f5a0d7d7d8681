#include "daemon/server/base/loop.h"

#include <errno.h>

_Thread_local struct event_base *loop_base;
_Thread_local struct mailbox *loop_mailbox;

int loop_init(bool precise_timers, struct error *err)
{
    struct event_config *config = must(event_config_new());

    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_NO_CACHE_TIME | EVENT_BASE_FLAG_IGNORE_ENV |
                                      (precise_timers ? EVENT_BASE_FLAG_PRECISE_TIMER : 0));
    /* Events that wake themselves must not keep the loop from its timers and other sockets. */
    event_config_set_max_dispatch_interval(config, NULL, 16, 0);
    loop_base = event_base_new_with_config(config);
    event_config_free(config);
    if (loop_base && event_base_priority_init(loop_base, PRIORITY_COUNT) == 0)
        loop_mailbox = mailbox_new(loop_base);
    return loop_mailbox ? 0 : error_system(err, errno, "set the event loop up");
}

struct event *timer_new(event_callback_fn callback, void *data)
{
    return must(evtimer_new(loop_base, callback, data));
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
        must(event_new(loop_base, fd, (short)(what | EV_PERSIST), callback, data));

    return must(event_add(event, NULL) == 0 ? event : NULL);
}

void event_drop(struct event **event)
{
    if (*event)
        event_free(*event);
    *event = NULL;
}
