#include "worker/init/lapses.h"

#include <string.h>

void lapses_add_note(struct exit_report *report, enum lapse_kind kind, const char *path,
                     const char *note)
{
    if (report->lapse_count++ >= ARRAY_LEN(report->lapses))
        return;
    struct lapse *lapse = &report->lapses[report->lapse_count - 1];
    size_t length = strlen(path), kept = MIN(length, sizeof(lapse->path) - 1);
    *lapse = (struct lapse){ .kind = kind };
    memcpy(lapse->path, path + length - kept, kept);
    snprintf(lapse->note, sizeof(lapse->note), "%s", note);
}

void lapses_add(struct exit_report *report, enum lapse_kind kind, const char *path)
{
    lapses_add_note(report, kind, path, "");
}

void lapses_add_once(struct exit_report *report, enum lapse_kind kind)
{
    size_t shown = MIN(report->lapse_count, ARRAY_LEN(report->lapses)), last_with_path = 0;

    for (size_t i = 0; i < shown; i++) {
        if (report->lapses[i].kind == kind)
            return;
        if (report->lapses[i].path[0])
            last_with_path = i;
    }
    report->lapses[shown < ARRAY_LEN(report->lapses) ? shown : last_with_path] =
        (struct lapse){ .kind = kind };
    report->lapse_count++;
}
