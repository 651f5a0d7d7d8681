/* --receipt FILE. The file may lie where the tool can write, so nothing found there is trusted. */
#pragma once

#include "client/base/link.h"

struct receipt_file {
    char *path; /* of a regular file; NULL otherwise */
    int folder; /* with `path`: its folder, as found before the call */
    int stream; /* a device, a FIFO or an inherited descriptor; -1 otherwise */
};

/* Call it before the call, so that a bad name refuses it. `path` may be NULL, for no file. `link`
 * and `requests` are for writable.h, which is asked only about links and unusual files. */
int receipt_file_open(struct receipt_file *file, const char *path, struct link *link,
                      const json_t *requests, struct error *err);

/* Replaces whatever has the name by then; with a NULL receipt, removes it. Releases `file`, after
 * which further calls do nothing. */
int receipt_file_close(struct receipt_file *file, const json_t *receipt, struct error *err);

/* In place of receipt_file_close, for a caller that writes many receipts: the open file, which the
 * caller closes. Nothing keeps a tool from a file in its grants. Needs a `path` to have been given.
 */
int receipt_file_take(struct receipt_file *file, struct error *err);
