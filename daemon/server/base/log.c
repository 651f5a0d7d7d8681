#include "daemon/server/base/log.h"

#include "daemon/server/base/loop.h"
#include "lib/text/text.h"
#include "proto/varlink/fields.h"

#include <stdarg.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

void log_line(int priority, const char *format, ...)
{
    char line[2 * KIB];
    va_list arguments;

    if (supervisor.mode == MODE_EMBEDDED && priority > LOG_ERR)
        return; /* its stderr is the tool's */
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);

    AUTO_FREE char *printable = text_printable(line);
    if (supervisor.mode != MODE_SERVICE || sd_journal_print(priority, "%s", printable) < 0)
        fprintf(stderr, "tooljaild: %s\n", printable);
}

void log_receipt(const json_t *receipt)
{
    const char *id = field_string(receipt, "id", ""), *tenant = field_string(receipt, "tenant", "");
    const char *outcome = field_string(receipt, "outcome", "");

    if (supervisor.mode == MODE_SERVICE)
        sd_journal_send("MESSAGE=call %s of tenant %s: %s", id, tenant, outcome, "PRIORITY=%d",
                        LOG_INFO, "TOOLJAIL_CALL_ID=%s", id, "TOOLJAIL_TENANT=%s", tenant,
                        "TOOLJAIL_OUTCOME=%s", outcome, "TOOLJAIL_CALLER_UID=%lld",
                        json_integer_value(json_object_get(receipt, "callerUid")), NULL);
}
