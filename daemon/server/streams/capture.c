#include "daemon/server/streams/capture.h"

#include "lib/base/pack.h"
#include "lib/text/text.h"
#include "proto/varlink/varlink.h"

#include <event2/buffer.h>
#include <stdlib.h>

#define KEPT_LEAST (32 * KIB) /* of the head and of the tail, as encoded */
#define ESCAPE_MAX 6          /* \u0000 */

size_t capture_encoded_size(const void *bytes, size_t size)
{
    static const uint8_t extra[256] = {
        [0 ... 7] = 5,   ['\b' ... '\n'] = 1, ['\v'] = 5, ['\f' ... '\r'] = 1,
        [14 ... 31] = 5, ['"'] = 1,           ['\\'] = 1,
    };
    size_t total = size;

    for (size_t i = 0; i < size; i++)
        total += extra[((const uint8_t *)bytes)[i]];
    return total;
}

void capture_init(struct capture *capture, struct account *tenant)
{
    *capture = (struct capture){ .tenant = tenant,
                                 .head.bytes = must(evbuffer_new()),
                                 .tail.bytes = must(evbuffer_new()) };
}

void capture_set_limit(struct capture *capture, size_t limit)
{
    capture->head.limit = limit / 2;
    capture->tail.limit = limit - limit / 2;
}

static void part_add(struct capture_part *part, const char *bytes, size_t size)
{
    evbuffer_add(part->bytes, bytes, size);
    part->encoded_size += capture_encoded_size(bytes, size);
}

/* How many of these bytes the head takes. Once it has left one out, it takes no more. */
static size_t fit_head(struct capture_part *head, const char *bytes, size_t size, bool is_full)
{
    size_t held = evbuffer_get_length(head->bytes), most = MIN(size, head->limit - held);
    size_t taken = is_full ? 0 : most;

    for (size_t encoded = head->encoded_size; taken < most && encoded < KEPT_LEAST; taken++)
        encoded += capture_encoded_size(bytes + taken, 1);
    if (taken < size)
        head->limit = held + taken;
    return taken;
}

static void trim_tail(struct capture *capture, size_t encoded_limit)
{
    struct capture_part *tail = &capture->tail;

    for (;;) {
        size_t held = evbuffer_get_length(tail->bytes), excess = held - MIN(held, tail->limit);
        if (tail->encoded_size > encoded_limit)
            excess = MAX(excess, howmany(tail->encoded_size - encoded_limit, ESCAPE_MAX));
        if (excess == 0)
            return;
        excess = MIN(excess, evbuffer_get_contiguous_space(tail->bytes));
        tail->encoded_size -=
            capture_encoded_size(evbuffer_pullup(tail->bytes, (ssize_t)excess), excess);
        evbuffer_drain(tail->bytes, excess);
        capture->truncated = true;
    }
}

/* A tenant that holds too much keeps no more than it has, and the receipt says `truncated`. */
void capture_add(struct capture *capture, const void *bytes, size_t size)
{
    bool is_full = account_is_full(capture->tenant);
    size_t tail_limit = is_full ? MAX(capture->tail.encoded_size, KEPT_LEAST) : SIZE_MAX;
    size_t for_head = fit_head(&capture->head, bytes, size, is_full);

    part_add(&capture->head, bytes, for_head);
    part_add(&capture->tail, (const char *)bytes + for_head, size - for_head);
    trim_tail(capture, tail_limit);
    account_charge(capture->tenant, &capture->charged_bytes,
                   capture->head.encoded_size + capture->tail.encoded_size);
}

size_t capture_size(const struct capture *capture)
{
    return evbuffer_get_length(capture->head.bytes) + evbuffer_get_length(capture->tail.bytes);
}

static void part_copy(const struct capture_part *part, size_t offset, size_t size, char *to)
{
    struct evbuffer_ptr from;

    if (size > 0 && evbuffer_ptr_set(part->bytes, &from, offset, EVBUFFER_PTR_SET) == 0)
        evbuffer_copyout_from(part->bytes, &from, to, size);
}

void capture_copy(const struct capture *capture, size_t offset, size_t size, char *to)
{
    size_t head_size = evbuffer_get_length(capture->head.bytes);
    size_t of_head = MIN(size, head_size - MIN(offset, head_size));

    part_copy(&capture->head, offset, of_head, to);
    part_copy(&capture->tail, offset - MIN(offset, head_size), size - of_head, to + of_head);
}

void capture_describe(struct capture *capture, json_t *output)
{
    size_t head_size = evbuffer_get_length(capture->head.bytes);
    size_t tail_size = evbuffer_get_length(capture->tail.bytes);
    const uint8_t *head = evbuffer_pullup(capture->head.bytes, -1);
    const uint8_t *tail = evbuffer_pullup(capture->tail.bytes, -1);
    struct pack whole = { 0 };

    /* The cuts fall between characters. */
    if (capture->truncated) {
        head_size -= text_unfinished_tail(head, head_size);
        for (int i = 0; i < 3 && tail_size > 0 && (*tail & 0xc0) == 0x80; i++, tail++)
            tail_size--;
        json_object_set_new(output, "headBytes", json_integer((json_int_t)head_size));
    }
    pack_bytes(&whole, head, head_size);
    pack_bytes(&whole, tail, tail_size);
    varlink_set_bytes(output, whole.data, whole.size);
    free(whole.data);
}

void capture_done(struct capture *capture)
{
    account_charge(capture->tenant, &capture->charged_bytes, 0);
    evbuffer_free(capture->head.bytes);
    evbuffer_free(capture->tail.bytes);
}
