/* The change times of all that a survey has looked at. While none differs, another survey would
 * find the same, and this takes one lookup each to show. */
#pragma once

#include "lib/base/pack.h"

struct stamps_view {
    int root_fd;
    bool is_jail;          /* it lacks or covers some of the host's files, which are left out */
    const char *from, *to; /* a folder that has another path there, or NULL */
};

/* Call it before looking at `path`. Returns what lstat does. */
int stamps_take(struct pack *stamps, const char *path, bool is_hosts_only, struct stat *ret_status);

/* The change time of an open file; negative if another change might leave it as it is. */
int64_t stamps_time_of(int fd);

bool stamps_hold(const struct pack *stamps, struct stamps_view view);
