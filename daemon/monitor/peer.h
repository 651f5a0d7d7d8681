/* The process at the other end of a connection, as the kernel describes it. */
#pragma once

#include "lib/base/error.h"

struct peer {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t group_count;
    bool acts_as_owner; /* root, with the capabilities that let it use anyone's files */
    int proc_fd;        /* its /proc/PID, which never comes to mean another process */
};

/* Refuses (EPERM) a peer inside a jail. peer_done is needed in either case. */
int peer_identify(int socket, struct peer *peer, struct error *err);
void peer_done(struct peer *peer);

/* Returns its mount namespace. With `trusted`, refuses one that the peer could arrange itself. */
int peer_open_mounts(const struct peer *peer, bool trusted, struct error *err);
