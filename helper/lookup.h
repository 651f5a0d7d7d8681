/* Finds files among which a hostile tool is at work. Failures are negative errnos. */
#pragma once

#include "lib/base/util.h"

/* A name for an open descriptor. */
struct fd_path {
    char text[32];
};
struct fd_path lookup_fd_path(int fd);

bool lookup_is_in_proc(int fd);

/* An O_PATH descriptor, which opens no FIFO or device. `flags` are added to that. */
int lookup_find(int folder, const char *path, int flags, struct stat *ret_status);

/* The same, for what has to be a regular file. */
int lookup_find_file(int folder, const char *path, int flags, struct stat *ret_status);

/* Opens the very file that was found. Does not wait for the holder of a lease. */
int lookup_open(int found, int flags);

/* Cuts `path` before its last name, and returns the folder that this name is in. */
const char *lookup_split(char *path, const char **ret_name);

/* Makes a folder and those above it, where they are missing. */
int lookup_make_folders(const char *path);

/* The next entry but "." and "..", or NULL. Then errno is 0 at the end. */
const char *lookup_next_name(DIR *folder);
