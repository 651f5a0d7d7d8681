/* Tells pid 1 that a guard may have been lifted, or that a guarded path may have appeared. The
 * kernel queues either before the call that caused it returns. */
#pragma once

#include "worker/base/jail.h"

#include <poll.h>

#define CHANGES_EVENTS 2

struct changes {
    const struct mount_plan *plan;
    int mounts_fd, folders_fd;
    struct strv names; /* that matter in a watched folder */
    struct folder_watch {
        int number;
        bool is_renewed;
    } * watches;
    size_t watch_count;

    bool is_pending;    /* something has to be looked at */
    bool is_blind;      /* a change may not be reported */
    uint64_t look_usec; /* when to look all the same; 0 is never */
    uint64_t rest_usec; /* until then, only a lifted mount is heard of */
};

int changes_init(struct changes *changes, const struct jail *jail, struct error *err);

/* Watches the folders above `path`; a new watch calls for another round. changes_end_round ends the
 * watches that have not been asked for since it was last called. */
void changes_watch(struct changes *changes, const char *path);
void changes_end_round(struct changes *changes);

/* Sets CHANGES_EVENTS entries for poll, and returns when that has to return at the latest, or 0. */
uint64_t changes_prepare_poll(const struct changes *changes, struct pollfd *events);
void changes_note(struct changes *changes, const struct pollfd *events);

/* Notes all that has happened by now, rest or not. */
void changes_catch_up(struct changes *changes);
