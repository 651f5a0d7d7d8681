#include "daemon/server/log/hash.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

struct hash_key hash_key_random(void)
{
    struct hash_key key;

    /* With GRND_INSECURE, the kernel neither blocks nor cuts so short a request. */
    if (getrandom(&key, sizeof(key), GRND_INSECURE) < 0)
        abort();
    return key;
}

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void sip_word(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    sip_round(v);
    v[0] ^= word;
}

uint64_t hash_bytes(struct hash_key key, const void *data, size_t size)
{
    uint64_t v[4] = { key.words[0] ^ 0x736f6d6570736575, key.words[1] ^ 0x646f72616e646f6d,
                      key.words[0] ^ 0x6c7967656e657261, key.words[1] ^ 0x7465646279746573 };
    const char *at = data;
    uint64_t word = 0;

    for (size_t i = 0; i < size / sizeof(word); i++, at += sizeof(word)) {
        memcpy(&word, at, sizeof(word));
        sip_word(v, le64toh(word));
    }
    word = 0;
    memcpy(&word, at, size % sizeof(word));
    sip_word(v, le64toh(word) | (uint64_t)size << 56);
    v[2] ^= 0xff;
    for (int i = 0; i < 4; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_id(struct hash_key key, uid_t uid, const char *id)
{
    key.words[0] ^= uid;
    return hash_bytes(key, id, strlen(id));
}
