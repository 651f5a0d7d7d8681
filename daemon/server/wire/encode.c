#include "daemon/server/wire/encode.h"

#include "lib/base/util.h"

#include <string.h>

// NOLINTNEXTLINE(misc-no-recursion): replies are a few levels deep
size_t encode_weigh(json_t *reply)
{
    size_t bytes = 16 + json_string_length(reply), index;
    const char *key;
    json_t *item;

    json_array_foreach (reply, index, item)
        bytes += encode_weigh(item);
    json_object_foreach (reply, key, item)
        bytes += encode_weigh(item);
    return bytes;
}

/* jansson writes a few bytes at a time, which is too fine for an evbuffer. */
struct encoder {
    struct evbuffer *text;
    size_t size;
    char bytes[16 * KIB];
};

static int add_text(const char *bytes, size_t size, void *data)
{
    struct encoder *encoder = data;

    if (size <= sizeof(encoder->bytes) - encoder->size) {
        memcpy(encoder->bytes + encoder->size, bytes, size);
        encoder->size += size;
        return 0;
    }
    int r = evbuffer_add(encoder->text, encoder->bytes, encoder->size);
    encoder->size = 0;
    return r < 0 ? r : evbuffer_add(encoder->text, bytes, size);
}

void encode_reply(json_t *reply, struct evbuffer *text)
{
    struct encoder encoder;

    encoder.text = text;
    encoder.size = 0;
    bool whole = json_dump_callback(reply, add_text, &encoder, JSON_COMPACT) == 0 &&
                 add_text("", 1, &encoder) == 0 &&
                 evbuffer_add(text, encoder.bytes, encoder.size) == 0;
    json_decref(must(whole ? reply : NULL));
}
