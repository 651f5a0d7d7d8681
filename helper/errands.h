/* What the server asks of the helper, and what it gets back. Numbers in an argv are decimal.
 *
 *   read PATH MOST            prints the file, if it has at most MOST bytes; -1 is any number
 *   write PATH MODE SIZE      replaces the file with the input, which has SIZE bytes
 *   append PATH MODE SIZE     adds to it. A MODE of -1 leaves the permissions alone
 *   stat PATH, lstat PATH     prints one record
 *   list PATH                 prints a record for each entry, in no order
 *   mkdir PATH, remove PATH, remove-tree PATH
 *   listen PORT               sends a listening socket over descriptor 1, as a message
 *   connect PORT              relays; hand-over PORT sends the socket with the first reply
 *
 * With the last two, and with HELPER_FRAMES for MOST or SIZE, descriptors 0 and 1 are the client's
 * socket. The helper then sends the first reply, once it knows that it can begin. */
#pragma once

#include "lib/base/util.h"

#include <errno.h>
#include <fcntl.h>

#define HELPER_FRAMES "frames"
#define HELPER_FRAME_MAX MIB
#define HELPER_SIZELESS_MAX                                                                        \
    (64 * MIB)               /* of a file that gives its size as 0, as those of /proc do */
#define HELPER_DEPTH_MAX 256 /* of the folders that remove-tree enters */

/* The helper sets this status flag on the socket before the first reply. It has no effect there,
 * and tells the server how far a helper got that was killed. */
#define HELPER_BEGUN_FLAG O_APPEND

/* Exit statuses with a meaning of their own. */
enum {
    HELPER_SPECIAL_FILE = ENXIO,
    HELPER_TOO_LARGE = EMSGSIZE,
    HELPER_SIZELESS_TOO_LARGE = ENOBUFS,
    HELPER_TOO_DEEP = EMLINK,
    HELPER_NO_NAME = EDESTADDRREQ, /* the path to remove is "/", or ends with "." or ".." */
    HELPER_BAD_FRAME = EPROTO,
    HELPER_BROKEN_OFF = EPIPE,
};

/* A record is this, then the name and the link's target or "", each by pack_string. */
struct helper_record {
    int64_t bytes, modified_sec;
    uint32_t modified_nsec, mode;
};
