#include "daemon/monitor/log.h"

#include "proto/platform.h"

#include <ctype.h>
#include <stdarg.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

static bool is_ending;

void log_line(int priority, const char *format, ...)
{
    char line[2 * KIB];
    va_list arguments;

    if (platform.traits.has_one_user && priority > LOG_ERR)
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    for (char *c = line; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = '?';
    if (!platform.traits.has_unit)
        fprintf(stderr, "tooljaild: %s\n", line);
    else if (is_ending || sd_journal_print(priority, "%s", line) < 0)
        fprintf(stderr, "<%d>%s\n", priority, line);
}

void log_last_error(const char *message)
{
    is_ending = true;
    log_line(LOG_ERR, "%s", message);
}
