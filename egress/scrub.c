#include "egress/scrub.h"

#include "lib/text/text.h"

#include <ctype.h>
#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#define ENCODED_BYTES_MIN 12 /* the base64 of less would be met by chance */

static bool is_token_byte(uint8_t byte)
{
    return byte > ' ' && byte < 0x7f && (isalnum(byte) || strchr("-_.~+/=%\\", byte));
}

void needles_add(struct needles *needles, const char *text, const char *replacement)
{
    for (size_t i = 0; i < needles->pairs.count; i += 2)
        if (str_equal(needles->pairs.items[i], text))
            return;
    strv_add(&needles->pairs, text);
    strv_add(&needles->pairs, replacement);
    needles->longest = MAX(needles->longest, strlen(text));
    for (; *text; text++)
        needles->has_odd_bytes |= !is_token_byte((uint8_t)*text);
}

static void add_escaped(struct needles *needles, const char *value, const char *escaped,
                        const char *replacement)
{
    AUTO_FREE char *text = must_calloc(2 * strlen(value) + 1, 1);

    for (char *out = text; *value; value++) {
        if (strchr(escaped, *value))
            *out++ = '\\';
        *out++ = *value;
    }
    needles_add(needles, text, replacement);
}

/* The characters that depend on the value alone, when `shift` other bytes come before it. */
static void add_base64(struct needles *needles, const char *value, size_t shift,
                       const char *replacement)
{
    AUTO_FREE char *shifted = must_printf("%*s%s", (int)shift, "", value);
    AUTO_FREE char *text = base64_encode(shifted, strlen(shifted));

    text[strlen(shifted) * 8 / 6] = '\0';
    needles_add(needles, text + (shift * 8 + 5) / 6, replacement);
}

void needles_add_spellings(struct needles *needles, const char *value, const char *replacement)
{
    AUTO_FREE char *in_url = must(evhttp_uriencode(value, -1, false));

    needles_add(needles, value, replacement);
    needles_add(needles, in_url, replacement);
    add_escaped(needles, value, "\"\\", replacement);
    add_escaped(needles, value, "\"\\/", replacement);
    for (size_t shift = 0; shift < 3 && strlen(value) >= ENCODED_BYTES_MIN; shift++)
        add_base64(needles, value, shift, replacement);
}

void needles_done(struct needles *needles)
{
    strv_done(&needles->pairs);
    *needles = (struct needles){ 0 };
}

/* How much is held back does not depend on whether a value really begins there. If it did, a tool
 * could have its guesses echoed, and learn the value a byte at a time from what is late. */
static size_t undecided_tail(const struct scrub *scrub)
{
    size_t longest = MAX(scrub->shared->longest, scrub->own.longest), size = 0;
    bool has_odd_bytes = scrub->shared->has_odd_bytes || scrub->own.has_odd_bytes;

    for (; size + 1 < longest && size < scrub->held_size; size++) {
        uint8_t byte = (uint8_t)scrub->held[scrub->held_size - 1 - size];
        if (has_odd_bytes ? byte < ' ' : !is_token_byte(byte))
            break;
    }
    return size;
}

struct search {
    const char *text, *replacement;
    size_t size, at; /* of its next match; SIZE_MAX if there is none */
};

static void search_from(const struct scrub *scrub, struct search *search, size_t from)
{
    const char *found =
        memmem(scrub->held + from, scrub->held_size - from, search->text, search->size);

    search->at = found ? (size_t)(found - scrub->held) : SIZE_MAX;
}

static size_t begin_searches(const struct scrub *scrub, const struct needles *needles,
                             struct search *searches)
{
    for (size_t i = 0; i < needles->pairs.count / 2; i++) {
        char *const *pair = &needles->pairs.items[2 * i];
        searches[i] = (struct search){ pair[0], pair[1], strlen(pair[0]), 0 };
        search_from(scrub, &searches[i], 0);
    }
    return needles->pairs.count / 2;
}

/* The first match from `from` on, and of two at one place the longer; NULL without needles. */
static const struct search *first_match(const struct scrub *scrub, struct search *searches,
                                        size_t count, size_t from)
{
    const struct search *first = NULL;

    for (struct search *search = searches; search < searches + count; search++) {
        if (search->at < from)
            search_from(scrub, search, from);
        if (!first || search->at < first->at ||
            (search->at == first->at && search->size > first->size))
            first = search;
    }
    return first;
}

static void write_replacement(const struct scrub *scrub, const char *replacement, size_t replaced,
                              struct evbuffer *out)
{
    size_t size = strlen(replacement), wanted = scrub->keeps_length ? replaced : size;

    evbuffer_add(out, replacement, MIN(size, wanted));
    for (; size < wanted; size++)
        evbuffer_add(out, "*", 1);
}

/* Deals with the first `end` bytes that are held, and with every value that begins in them. One may
 * begin inside another. */
static void release(struct scrub *scrub, size_t end, struct evbuffer *out)
{
    if (end == 0)
        return;
    AUTO_FREE struct search *searches =
        must_calloc(scrub->own.pairs.count + scrub->shared->pairs.count + 1, sizeof(*searches));
    size_t count = begin_searches(scrub, &scrub->own, searches), done = scrub->replaced;

    count += begin_searches(scrub, scrub->shared, searches + count);
    for (const struct search *match = first_match(scrub, searches, count, 0);
         match && match->at < end; match = first_match(scrub, searches, count, match->at + 1)) {
        size_t start = MAX(match->at, done), stop = match->at + match->size;

        if (stop <= done)
            continue;
        evbuffer_add(out, scrub->held + done, start - done);
        write_replacement(scrub, match->replacement, stop - start, out);
        done = stop;
    }
    if (done < end)
        evbuffer_add(out, scrub->held + done, end - done);
    scrub->replaced = MAX(done, end) - end;
    scrub->held_size -= end;
    memmove(scrub->held, scrub->held + end, scrub->held_size);
}

void scrub_pass(struct scrub *scrub, const void *data, size_t size, struct evbuffer *out)
{
    if (size == 0)
        return;
    if (scrub->held_size + size > scrub->capacity) {
        scrub->capacity = scrub->held_size + size;
        scrub->held = must(realloc(scrub->held, scrub->capacity));
    }
    memcpy(scrub->held + scrub->held_size, data, size);
    scrub->held_size += size;
    release(scrub, scrub->held_size - undecided_tail(scrub), out);
}

void scrub_flush(struct scrub *scrub, struct evbuffer *out)
{
    release(scrub, scrub->held_size, out);
}

void scrub_done(struct scrub *scrub)
{
    needles_done(&scrub->own);
    free(scrub->held);
    *scrub = (struct scrub){ .shared = scrub->shared };
}
