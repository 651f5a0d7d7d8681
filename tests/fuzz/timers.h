/* Lets time pass for an event loop, without waiting, and the same in every run. */
#pragma once

#include "tests/fuzz/fuzz.h"

#include <event2/event.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

static uint64_t clock_usec = USEC_PER_SEC; /* each look at the clock takes one */

/* In place of libc's, for libevent too. libFuzzer goes by the real time. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE)
        return (int)syscall(SYS_clock_gettime, clock, now);
    clock_usec++;
    *now = (struct timespec){ clock_usec / USEC_PER_SEC, clock_usec % USEC_PER_SEC * 1000 };
    return 0;
}

/* From this time plus the pid, libevent draws the order in which it serves what poll finds. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
int gettimeofday(struct timeval *now, void *zone UNUSED)
{
    *now = (struct timeval){ .tv_sec = 1769860800 - getpid() };
    return 0;
}

uint64_t STAND_IN(realtime_usec)(void)
{
    return 1769860800 * USEC_PER_SEC + clock_usec;
}

struct next_timer {
    struct event *event;
    struct timeval due;
};

static inline int note_timer(const struct event_base *base, const struct event *event, void *data)
{
    struct next_timer *next = data;
    struct timeval due;

    (void)base;
    if (event_pending(event, EV_TIMEOUT, &due) && (!next->event || timercmp(&due, &next->due, <)))
        *next = (struct next_timer){ (struct event *)event, due };
    return 0;
}

/* The loop runs it in its next turn. Returns false if no timer is set. */
static inline bool fire_next_timer(struct event_base *base)
{
    struct next_timer next = { 0 };

    event_base_foreach_event(base, note_timer, &next);
    if (!next.event)
        return false;
    event_del(next.event);
    event_active(next.event, EV_TIMEOUT, 0);
    return true;
}
