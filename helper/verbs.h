/* The errands of errands.h. Each returns 0 or a negative errno. */
#pragma once

#include "helper/errands.h"

struct write_order {
    const char *path;
    int mode;     /* or -1 */
    int64_t size; /* of the input, unless it comes in frames */
    bool frames, append;
};

int errand_read(const char *path, int64_t most, bool frames);
int errand_write(const struct write_order *order);
int errand_stat(const char *path, bool follow);
int errand_list(const char *path);
int errand_remove(const char *path, bool recursive);
int errand_listen(uint16_t port);
int errand_connect(uint16_t port, bool hands_over);
