/* The flat encoding between tooljail's own processes, which come from one build. */
#pragma once

#include "lib/base/strv.h"

struct pack {
    char *data; /* the owner frees it */
    size_t size, capacity;
};

void pack_bytes(struct pack *pack, const void *data, size_t size);
void pack_sized(struct pack *pack, const void *data, size_t size); /* with its size */
void pack_string(struct pack *pack, const char *text);
void pack_strv(struct pack *pack, const struct strv *list);

/* Reading past the end gives zeros and empty strings, and sets `bad`. */
struct unpack {
    const char *at;
    size_t left;
    bool bad;
};

void unpack_bytes(struct unpack *from, void *data, size_t size);
const char *unpack_sized(struct unpack *from, size_t *ret_size);
const char *unpack_string(struct unpack *from);
void unpack_strv(struct unpack *from, struct strv *list);
