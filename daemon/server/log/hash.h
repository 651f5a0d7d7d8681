/* SipHash-2-4. Under a random key, callers cannot choose ids that collide. */
#pragma once

#include "lib/base/util.h"

struct hash_key {
    uint64_t words[2];
};

struct hash_key hash_key_random(void);
uint64_t hash_bytes(struct hash_key key, const void *data, size_t size);
uint64_t hash_id(struct hash_key key, uid_t uid, const char *id);
