/* The head and the tail of an output, kept within a limit. The tenant is charged for them at the
 * size that they will have in the reply. */
#pragma once

#include "daemon/server/admission/account.h"

#include <jansson.h>

struct capture {
    struct account *tenant;
    struct capture_part {
        struct evbuffer *bytes;
        size_t limit, encoded_size;
    } head, tail;
    bool truncated;
    size_t charged_bytes;
};

void capture_init(struct capture *capture, struct account *tenant);
void capture_set_limit(struct capture *capture, size_t limit); /* before anything is added */
void capture_add(struct capture *capture, const void *bytes, size_t size);

/* The head and the tail as one run of bytes, within which a copy has to lie. */
size_t capture_size(const struct capture *capture);
void capture_copy(const struct capture *capture, size_t offset, size_t size, char *to);

/* Adds the content to an Output. It touches nothing but the two, so it may run in the background.
 */
void capture_describe(struct capture *capture, json_t *output);
void capture_done(struct capture *capture);

size_t capture_encoded_size(const void *bytes, size_t size); /* in a JSON string */
