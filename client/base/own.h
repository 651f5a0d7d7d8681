/* An ordinary user's own supervisor: one for each state folder, which starts on demand and leaves
 * when it is idle. */
#pragma once

#include "client/base/link.h"

#include <sys/un.h>

#define OWN_IDLE_VARIABLE "TOOLJAIL_IDLE_TIMEOUT"

struct own {
    struct sockaddr_un address;
    pid_t pid;
    struct link *hold; /* it has answered here, and so stays for as long as this is open */
};

/* own_find fails with ENOENT if none runs. own_start then starts one. */
int own_find(struct own *own, struct error *err);
int own_start(struct own *own, struct error *err);

/* A new connection to the supervisor that was found. Fails with ENOENT if that has gone. */
int own_connect(const struct own *own, struct error *err);

/* As own_find, but also gives the pid of one that refuses this process, or that hangs. */
int own_find_process(struct own *own, struct error *err);

void own_done(struct own *own);
