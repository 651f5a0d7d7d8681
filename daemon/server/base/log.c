#include "daemon/server/base/log.h"

#include "lib/text/text.h"
#include "proto/platform.h"
#include "proto/varlink/fields.h"

#include <stdarg.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

static bool has_journal;

void log_open(void)
{
    has_journal = platform.traits.has_unit;
    if (has_journal)
        sd_journal_print(LOG_DEBUG, "the server starts");
}

void log_line(int priority, const char *format, ...)
{
    char line[2 * KIB];
    va_list arguments;

    if (platform.traits.has_one_user && priority > LOG_ERR)
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    AUTO_FREE char *printable = text_printable(line);
    if (!platform.traits.has_unit)
        fprintf(stderr, "tooljaild: %s\n", printable);
    else if (!has_journal || sd_journal_print(priority, "%s", printable) < 0)
        fprintf(stderr, "<%d>%s\n", priority, printable);
}

void log_receipt(const json_t *receipt)
{
    const char *id = field_string(receipt, "id", ""), *tenant = field_string(receipt, "tenant", "");
    const char *outcome = field_string(receipt, "outcome", "");

    if (platform.traits.has_unit)
        sd_journal_send("MESSAGE=call %s of tenant %s: %s", id, tenant, outcome, "PRIORITY=%d",
                        LOG_INFO, "TOOLJAIL_CALL_ID=%s", id, "TOOLJAIL_TENANT=%s", tenant,
                        "TOOLJAIL_OUTCOME=%s", outcome, "TOOLJAIL_CALLER_UID=%lld",
                        json_integer_value(json_object_get(receipt, "callerUid")), NULL);
}
