/* Where a tool can write, and what the caller therefore must not trust. Only the supervisor knows:
 * policies add to a request's own grants. `requests` is an array of Run's parameters. */
#pragma once

#include "client/base/link.h"
#include "lib/base/strv.h"

/* Whether the real `path` lies in a workspace, a home or a write grant of one of `requests`: 1, 0
 * or an error. A read-only workspace counts, since an earlier call could write it. Fails without a
 * `link`. */
int writable_holds(struct link *link, const json_t *requests, const char *path, struct error *err);

/* Fails if one of `links`, which resolve() met on the way to `path`, lies in such a folder. */
int writable_check_links(struct link *link, const json_t *requests, const struct strv *links,
                         const char *path, struct error *err);

/* For a file that decides the rights of later calls: makes it read-only in each of `requests` that
 * could write it, and fails if a tool could redirect `path`. */
int writable_protect(struct link *link, json_t *requests, const char *path, struct error *err);

/* The same for every policy file of the request `owner`. */
int writable_protect_policy(struct link *link, json_t *requests, const json_t *owner,
                            struct error *err);
