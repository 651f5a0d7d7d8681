/* Where the host's kernel sends core dumps. libc only. */
#pragma once

#define CORE_SOCKET_NOTICE                                                                         \
    "kernel.core_pattern names a socket, and no jail can keep a tool's crash from reaching it"

/* Returns 1, 0 or a negative errno. */
int core_pattern_is_socket(void);
