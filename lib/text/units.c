#include "lib/text/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define MINUTE (60 * USEC_PER_SEC)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define DIGITS_MAX 19

/* Largest first. The first spelling is the one that is printed. */
struct suffix {
    uint64_t scale;
    const char *spellings[6];
};

static const struct suffix counts[] = { { 1, { "" } }, { 0 } };
static const struct suffix percents[] = { { 1, { "%" } }, { 0 } };
static const struct suffix sizes[] = {
    { 1024 * GIB, { "T", "TB", "TiB", "Ti" } }, { GIB, { "G", "GB", "GiB", "Gi" } },
    { MIB, { "M", "MB", "MiB", "Mi" } },        { KIB, { "K", "KB", "KiB", "Ki" } },
    { 1, { "B", "byte", "bytes", "" } },        { 0 },
};
static const struct suffix times[] = {
    { DAY, { "d", "day", "days" } },
    { HOUR, { "h", "hr", "hrs", "hour", "hours" } },
    { MINUTE, { "min", "m", "mins", "minute", "minutes" } },
    { USEC_PER_SEC, { "s", "sec", "secs", "second", "seconds", "" } },
    { USEC_PER_MSEC, { "ms", "msec" } },
    { 1, { "us", "usec", "\u00b5s" } },
    { 0 },
};

static const struct {
    const struct suffix *suffixes;
    const char *form;
} units[] = {
    [UNIT_COUNT] = { counts, "a whole number such as 64" },
    [UNIT_BYTES] = { sizes, "a size such as 512M or 1.5G" },
    [UNIT_USEC] = { times, "a time such as 90s, 2min or 1h30min" },
    [UNIT_PERCENT] = { percents, "a rate such as 150% (100% is one core)" },
};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Case counts in a time: 5M could be a size, or months. */
static uint64_t suffix_scale(enum unit unit, const char *word, size_t length)
{
    int (*compare)(const char *, const char *, size_t) = unit == UNIT_USEC ? strncmp : strncasecmp;

    for (const struct suffix *suffix = units[unit].suffixes; suffix->scale; suffix++)
        for (size_t i = 0; i < ARRAY_LEN(suffix->spellings) && suffix->spellings[i]; i++)
            if (strlen(suffix->spellings[i]) == length &&
                compare(suffix->spellings[i], word, length) == 0)
                return suffix->scale;
    return 0;
}

struct term {
    unsigned __int128 value;
    uint64_t scale;
    bool bare; /* no suffix was written */
};

/* Reads one number with its suffix. Returns what follows it, or NULL. */
static const char *term_parse(enum unit unit, const char *at, struct term *term)
{
    uint64_t number = 0, divisor = 1;
    bool fraction = false;
    int digits = 0;

    for (; isdigit((unsigned char)*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
            continue;
        }
        if (++digits > DIGITS_MAX)
            return NULL;
        number = number * 10 + (uint64_t)(*at - '0');
        divisor *= fraction ? 10 : 1;
    }
    at = skip_blanks(at);
    size_t length = strcspn(at, "0123456789. \t");
    term->scale = suffix_scale(unit, at, length);
    term->bare = length == 0;
    if (digits == 0 || term->scale == 0 || (term->scale == 1 && number % divisor != 0))
        return NULL;
    term->value = ((unsigned __int128)number * term->scale + divisor - 1) / divisor;
    return skip_blanks(at + length);
}

int unit_parse(enum unit unit, const char *text, int64_t *ret_value, struct error *err)
{
    struct term term = { 0 };
    const char *at = term_parse(unit, skip_blanks(text), &term);
    unsigned __int128 total = term.value;

    /* Only times come in several parts, each with a smaller unit than the one before. */
    while (at && *at) {
        struct term before = term;
        at = unit == UNIT_USEC && !before.bare ? term_parse(unit, at, &term) : NULL;
        if (term.bare || term.scale >= before.scale)
            at = NULL;
        total += term.value;
    }
    if (!at && strchr(text, ','))
        return error_set(err, EINVAL, "\"%.64s\" has a comma, which is ambiguous: write %s", text,
                         units[unit].form);
    if (!at)
        return error_set(err, EINVAL, "\"%.64s\" is not %s", text, units[unit].form);
    if (total > INT64_MAX)
        return error_set(err, EINVAL, "\"%.64s\" is too large: write %s", text, units[unit].form);
    *ret_value = (int64_t)total;
    return 0;
}

/* 90 seconds stay "90s": a unit above the second is used from two of it on, or when it is exact. */
static bool suffix_suits(enum unit unit, uint64_t scale, uint64_t value)
{
    if (unit == UNIT_USEC && scale > USEC_PER_SEC)
        return value == scale || value >= 2 * scale;
    return value >= scale || scale == 1 || (value == 0 && scale == USEC_PER_SEC);
}

struct unit_text unit_format(enum unit unit, int64_t value)
{
    const struct suffix *suffix = units[unit].suffixes;
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    char decimal[3] = "";
    struct unit_text result;

    while (!suffix_suits(unit, suffix->scale, size))
        suffix++;
    unsigned __int128 tenths = ((unsigned __int128)size * 10 + suffix->scale / 2) / suffix->scale;
    if (tenths % 10 != 0)
        snprintf(decimal, sizeof(decimal), ".%c", '0' + (int)(tenths % 10));
    snprintf(result.text, sizeof(result.text), "%s%" PRIu64 "%s%s", value < 0 ? "-" : "",
             (uint64_t)(tenths / 10), decimal, suffix->spellings[0]);
    return result;
}
