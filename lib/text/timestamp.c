#include "lib/text/timestamp.h"

#include <string.h>
#include <time.h>

struct timestamp_text timestamp_format(uint64_t usec)
{
    struct timestamp_text made = { "" };
    time_t seconds = (time_t)(usec / USEC_PER_SEC);
    struct tm parts = { 0 };

    gmtime_r(&seconds, &parts);
    size_t length = strftime(made.text, sizeof(made.text), "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(made.text + length, sizeof(made.text) - length, ".%06uZ",
             (unsigned)(usec % USEC_PER_SEC));
    return made;
}

/* Whether `text` starts like `shape`, in which 0 stands for any digit. */
static bool has_shape(const char *text, const char *shape)
{
    for (; *shape; shape++, text++)
        if (*shape == '0' ? *text < '0' || *text > '9' : *text != *shape)
            return false;
    return true;
}

bool timestamp_parse(const char *text, uint64_t *ret_usec)
{
    struct tm parts = { 0 };
    struct tm zone = { 0 };
    uint64_t fraction_usec = 0;

    if (!has_shape(text, "0000-00-00T00:00:00"))
        return false;
    const char *at = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (at && has_shape(at, ".0")) {
        uint64_t scale = USEC_PER_SEC;
        for (at++; has_shape(at, "0"); at++) {
            scale /= 10;
            fraction_usec += scale * (uint64_t)(*at - '0');
        }
    }
    if (!at || !(*at == 'Z' || has_shape(at, "+00:00") || has_shape(at, "-00:00")))
        return false;
    at = strptime(at, "%z", &zone);

    /* timegm turns 30 February into March. */
    int month = parts.tm_mon;
    parts.tm_sec = MIN(parts.tm_sec, 59);
    time_t seconds = timegm(&parts) - zone.tm_gmtoff;
    if (!at || *at || parts.tm_mon != month)
        return false;
    *ret_usec = seconds < 0 ? 0 : (uint64_t)seconds * USEC_PER_SEC + fraction_usec;
    return true;
}
