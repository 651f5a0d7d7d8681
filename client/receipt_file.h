/* --receipt FILE. The file may lie where the tool can write, so nothing found there is trusted. */
#pragma once

#include "proto/error.h"

#include <jansson.h>

struct receipt_file {
    char *path;            /* of a regular file; NULL otherwise */
    int stream;            /* a device, a FIFO or an inherited descriptor; -1 otherwise */
    const json_t *request; /* borrowed: says where a tool can plant links */
};

/* Call it before the call, so that a bad name refuses it. `path` may be NULL, for no file. */
int receipt_file_open(struct receipt_file *file, const char *path, const json_t *request,
                      struct error *err);

/* Replaces whatever has the name by then; with a NULL receipt, removes it. Releases `file`, after
 * which further calls do nothing. */
int receipt_file_close(struct receipt_file *file, const json_t *receipt, struct error *err);

/* In place of receipt_file_close, for a caller that writes many receipts: the open file, which the
 * caller closes. Nothing keeps a tool from a file in its grants. Needs a `path` to have been given.
 */
int receipt_file_take(struct receipt_file *file, struct error *err);
