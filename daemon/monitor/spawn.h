/* Starts a helper program with nothing of the supervisor's but the descriptors named here. */
#pragma once

#include "lib/base/error.h"

#include <event2/event.h>

#define SPAWN_FDS_MAX 4

struct spawn {
    int program_fd;
    char *const *argv;      /* the environment is empty */
    int fds[SPAWN_FDS_MAX]; /* become 3, 4, ...; 0 and 1 are /dev/null, 2 is the supervisor's */
    size_t fd_count;
    bool new_pid_namespace;
    int cgroup_fd; /* -1: the supervisor's own cgroup */
    uid_t uid;     /* 0: stays root; otherwise this uid and gid, no groups, no capabilities */
};

/* Returns a pidfd, which becomes readable when the program has ended. A failed exec is exit 127.
 * The program is killed when the calling thread ends. */
int spawn_start(const struct spawn *spawn, struct error *err);
void spawn_kill(int pidfd);
/* Waits for the program; returns its exit code, or 128 plus its signal. The pidfd stays open. */
int spawn_reap(int pidfd);
