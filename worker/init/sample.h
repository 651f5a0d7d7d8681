/* What some of a jail's processes use, as /proc shows it. */
#pragma once

#include "lib/base/util.h"

#define MEMFDS_MAX 256

struct sample {
    uint64_t private_bytes, mapped_shared_bytes, memfd_bytes;
    int64_t tasks, processes;
    ino_t memfds[MEMFDS_MAX];
    size_t memfd_count;
    bool unwatchable;
};

/* `exact` divides each page among the processes that share it, which takes a walk over them all. */
void sample_add_process(struct sample *sample, int proc_fd, const char *pid, bool exact);

/* Memory that belongs to no process: scratch files, at 1 KiB an inode, and System V segments. */
uint64_t sample_stored_bytes(void);

uint64_t sample_bytes(const struct sample *sample, uint64_t stored_bytes);
