/* Starts a program with nothing of the monitor's but the descriptors named here. */
#pragma once

#include "lib/base/error.h"

#define SPAWN_FDS_MAX 4

enum program {
    PROGRAM_LOADER,
    PROGRAM_SERVER,
    PROGRAM_WORKER,
    PROGRAM_EGRESS,
    PROGRAM_CLERK,
    PROGRAM_COUNT
};

struct spawn {
    enum program program;
    const char *path;       /* absolute; unless NULL, it is run in place of `program` */
    char *const *argv;      /* the environment is empty */
    int fds[SPAWN_FDS_MAX]; /* become 3, 4, ...; -1, 0 and 1 are /dev/null, 2 is the monitor's */
    size_t fd_count;
    bool new_pid_namespace; /* if rootless, in a new user namespace with its capabilities */
    int cgroup_fd;          /* -1: the monitor's own cgroup */
    uid_t uid; /* 0: stays as it is; otherwise this uid and its group, no others, no capabilities */
    bool reads_any_file; /* with `uid`: it keeps the capability for that */
};

/* Opens the programs and holds them, so that an upgrade cannot mix versions. */
int spawn_init(struct error *err);
int spawn_program_fd(enum program program); /* for one that a worker starts */

/* A SOCK_SEQPACKET pair. Our end does not block. */
int spawn_make_pair(int *ret_ours, int *ret_theirs, struct error *err);

/* Returns a pidfd, which becomes readable when the program has ended. A failed exec is exit 127.
 * The program is killed when the monitor ends. */
int spawn_start(const struct spawn *spawn, struct error *err);
void spawn_kill(int pidfd);

/* Waits for the program; returns its exit code, or 128 plus its signal. The pidfd stays open. */
int spawn_reap(int pidfd);
