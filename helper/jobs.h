/* The errands of errands.h. Each returns 0 or a negative errno. */
#pragma once

#include "helper/errands.h"

struct write_job {
    const char *path;
    int mode;     /* or -1 */
    int64_t size; /* of the input, unless it comes in frames */
    bool frames, append;
};

int job_read(const char *path, int64_t most, bool frames);
int job_write(const struct write_job *job);
int job_stat(const char *path, bool follow);
int job_list(const char *path);
int job_remove(const char *path, bool recursive);
int job_connect(uint16_t port);
