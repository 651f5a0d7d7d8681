/* Takes secrets' values out of what a host sends, however that is cut into pieces. */
#pragma once

#include "lib/base/strv.h"

#include <event2/buffer.h>

/* Texts to look for, each followed by what replaces it. Zeroed means none. */
struct needles {
    struct strv pairs;
    size_t longest;
    bool has_odd_bytes; /* some that tokens do not usually have */
};

void needles_add(struct needles *needles, const char *text, const char *replacement);

/* The value as it is, and as JSON, a URL and base64 would spell it. */
void needles_add_spellings(struct needles *needles, const char *value, const char *replacement);
void needles_done(struct needles *needles);

/* One stream. Zeroed but for `shared`, it is ready. */
struct scrub {
    const struct needles *shared; /* may change between two pieces */
    struct needles own;
    bool keeps_length; /* a replacement is cut, or filled with stars */
    char *held;
    size_t held_size, capacity;
    size_t replaced; /* of the held bytes, the first that belong to a value that is dealt with */
};

/* Passes `data` on to `out`, but for its end, where a value may have begun. */
void scrub_pass(struct scrub *scrub, const void *data, size_t size, struct evbuffer *out);
void scrub_flush(struct scrub *scrub, struct evbuffer *out); /* no more of this text follows */
void scrub_done(struct scrub *scrub);
