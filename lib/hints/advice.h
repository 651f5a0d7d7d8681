/* What to say of a path outside the jail's view, so that the remedy works and gives little away. */
#pragma once

#include "lib/hints/table.h"

/* The caller's files, which only a client can look at. */
struct host_files {
    const char *home; /* may be NULL */
    bool (*has)(const char *path);
    char *(*follow)(const char *path); /* without links, to be freed; or NULL */
};

struct advice {
    enum hint hint;      /* HINT_NONE if the host lacks the path too */
    size_t grant_length; /* of the part of the path to grant */
};

/* `path` is absolute and tidy. With no `host`, the hint is one that hint_read_guess knows. */
struct advice advise(const char *path, enum need need, const struct host_files *host);

/* False for a secret, a home, a top folder, and a folder that is known to hold secrets. */
bool advice_may_grant(const char *path, const struct host_files *host);
