/* The server's end of proto/monitor.h. Without its monitor the server can do nothing, so it exits
 * when that has gone. */
#pragma once

#include "proto/monitor.h"

/* A request that is not answered. */
void monitor_tell(enum monitor_request_type type, struct monitor_request request);

/* From any thread; waits for the answer. `fds` (MESSAGE_FDS of them), `ret_value` and `ret_fd` may
 * be NULL. If `ret_fd` found no room, this fails and still sets `ret_value`. */
int monitor_ask(enum monitor_request_type type, struct monitor_request request, const int *fds,
                uint64_t *ret_value, int *ret_fd, struct error *err);

/* The two halves of monitor_ask. Between them the main thread may go on with other work: `end_ask`
 * is then called when the answer has come, or sooner by monitor_settle or the next ask. */
int monitor_begin_ask(enum monitor_request_type type, struct monitor_request request,
                      const int *fds, struct error *err);
int monitor_end_ask(uint64_t *ret_value, int *ret_fd, struct error *err);
void monitor_end_ask_later(void (*end_ask)(void));
void monitor_settle(void);

/* A process that the monitor has started for us. */
struct child {
    uint64_t handle;
    bool ended; /* the monitor has been told to end it */
    void (*exited)(void *data, int status);
    void *data;
};

/* `child` must stay where it is until `exited` has been called. */
void child_watch(struct child *child);
void child_kill(struct child *child); /* may be called twice */
bool child_is_watched(uint64_t handle);
void child_note_exit(const struct exit_event *event);
void child_note_exit_later(uint64_t handle); /* of one that was adopted after its exit */

/* Has the monitor hold copies of `fds`, which may have gaps of -1, and spare the child when this
 * server ends. Once for each child; child_kill undoes it. */
int child_keep(const struct child *child, const int fds[KEPT_FDS], struct error *err);

/* The next child that an earlier server kept, oldest first; only before MONITOR_READY. The
 * descriptors are the caller's to close. An exit is reported only if `has_exited` is false, and the
 * handle lasts until child_kill in either case. */
struct kept_child {
    uint64_t handle;
    uid_t caller_uid;
    bool has_exited;
    int fds[KEPT_FDS];
};
int child_adopt(struct kept_child *ret_kept,
                struct error *err); /* 1, 0 when none is left, or a failure */
