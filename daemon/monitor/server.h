/* The monitor's end of its server: starts it, listens to it, and replaces it when it dies, hangs or
 * asks for what it may not. Its connections end with it, and so do the children that it has not
 * asked to keep. */
#pragma once

#include "daemon/monitor/requests.h"

int server_start(struct error *err);
const struct server_report *server_report(void);

/* The descriptors to wait for, or -1; and what to do when they are readable. server_reap returns
 * the exit status. */
int server_requests_fd(void);
int server_pidfd(void);
void server_serve_request(void);
int server_reap(void);

/* The socket of a caller that the last server was sent and never took, or -1. */
int server_take_unread_caller(void);

/* The monitor never waits for the server. While it is behind with its events, this gives a
 * descriptor to wait for until it is writable; else -1. A few more can be sent even then. */
int server_backlog_fd(void);

/* Does nothing if there is no server. */
void server_tell(enum monitor_event_type type, const void *body, size_t size, const int *fds,
                 size_t fd_count);

/* To be called once in each platform.tick_usec. Returns true if a server was killed and is stuck in
 * the kernel, where it can do no more: server_reap then leaves it behind. */
bool server_tick(uint64_t watchdog_usec);
