/* Blocks and inodes that the log holds against the day when others fill its file system. They are
 * files in the index folder, so they outlast the server. */
#pragma once

#include "daemon/server/log/receipt_log.h"

struct reserve {
    log_folder_fn *open_folder;
    int dir_fd;
    uint64_t wanted_bytes;
    uint64_t goal_bytes; /* less than that on a small file system */
    uint64_t bytes;
    uint64_t taken_usec;
};

/* Takes as much of what is missing as the file system has. */
void reserve_take(struct reserve *reserve);

bool reserve_is_short(const struct reserve *reserve);

/* Frees an inode and some blocks. Returns false if no more than `kept_bytes` are left. */
bool reserve_give(struct reserve *reserve, uint64_t kept_bytes);
