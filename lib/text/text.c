#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

static size_t announced_length(uint8_t first)
{
    return first < 0x80 ? 1 : first < 0xc2 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

/* The length of the character at `bytes`, or 0 if there is none. */
static size_t decode(const uint8_t *bytes, size_t size, uint32_t *ret_point)
{
    static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
    size_t length = announced_length(bytes[0]);

    if (length == 0 || length > size)
        return 0;
    uint32_t point = length == 1 ? bytes[0] : bytes[0] & (0xffU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    if (point < least[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return 0;
    *ret_point = point;
    return length;
}

size_t text_valid_prefix(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t at = 0;

    while (at < size) {
        uint32_t point;
        size_t length = bytes[at] < 0x80 ? 1 : decode(bytes + at, size - at, &point);
        if (length == 0)
            break;
        at += length;
    }
    return at;
}

size_t text_unfinished_tail(const void *data, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t back = 1; back <= 3 && back <= size; back++)
        if ((bytes[size - back] & 0xc0) != 0x80)
            return announced_length(bytes[size - back]) > back ? back : 0;
    return 0;
}

static bool is_control(uint32_t point)
{
    return point < 0x20 || (point >= 0x7f && point < 0xa0) ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

char *text_printable(const char *text)
{
    size_t size = strlen(text);
    char *copy = must_calloc(size + 1, 4), *out = copy;

    for (size_t at = 0; at < size;) {
        uint32_t point = 0;
        size_t length = decode((const uint8_t *)text + at, size - at, &point);
        if (length == 0 || is_control(point)) {
            out += snprintf(out, 5, "\\x%02x", (uint8_t)text[at++]);
        } else {
            out = mempcpy(out, text + at, length);
            at += length;
        }
    }
    return copy;
}

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

char *text_shell_word(const char *text)
{
    static const char safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+@:";

    if (text[0] && !text[strspn(text, safe)])
        return must_strdup(text);
    char *word = must_calloc(4 * strlen(text) + 3, 1), *end = stpcpy(word, "'");
    for (; *text; text++)
        end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
    *end = '\'';
    return word;
}

char *base64_encode(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    char *text = must_calloc(size / 3 + 2, 4), *out = text;

    for (size_t at = 0; at < size; at += 3) {
        size_t have = MIN(size - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < have; i++)
            group |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *out++ = (char)(i <= have ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    return text;
}

char *base64_decode(const char *text, size_t length, size_t *ret_size)
{
    uint8_t values[256];
    uint32_t group = 0;
    size_t size = 0;

    if (length % 4 != 0)
        return NULL;
    for (int i = 0; i < 2 && length > 0 && text[length - 1] == '='; i++)
        length--;
    memset(values, 0xff, sizeof(values));
    for (uint8_t i = 0; i < 64; i++)
        values[(uint8_t)alphabet[i]] = i;

    char *data = must_calloc(length / 4 + 1, 3);
    for (size_t at = 0; at < length; at++) {
        if (values[(uint8_t)text[at]] == 0xff) {
            free(data);
            return NULL;
        }
        group = group << 6 | values[(uint8_t)text[at]];
        if (at % 4 != 0)
            data[size++] = (char)(group >> (6 - 2 * (at % 4)));
    }
    *ret_size = size;
    return data;
}
