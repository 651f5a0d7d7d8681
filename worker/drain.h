/* The resident's part in what background processes print. It is read in the session, which pays. */
#pragma once

#include <poll.h>
#include <stddef.h>

/* For poll. The first is the resident's own, and is left alone here. */
struct sources {
    struct pollfd *all;
    size_t count, drainers;
};

void drain_add(struct sources *sources, int fd); /* takes `fd`, which may be -1 */
void drain_ready(struct sources *sources);       /* after poll */
