#include "daemon/server/receipts/lapses.h"

#include "lib/text/text.h"
#include "proto/varlink/varlink.h"

#include <stdlib.h>
#include <string.h>

static char *describe_aside(const char *path, const char *new_name)
{
    const char *name = basename(path);
    AUTO_FREE char *from = text_shell_word(new_name), *to = text_shell_word(name);

    return must_printf("The protected path %s was created during the call, and has been moved "
                       "aside. If you trust it, put it back from its folder with `mv %s %s%s`; "
                       "--write on the path lets a call keep it.",
                       path, from, name[0] == '-' ? "./" : "", to);
}

static char *describe(const struct lapse *lapse)
{
    static const char *const sentences[LAPSE_KINDS] = {
        [LAPSE_PROTECTED] = "The protected path %s was created or replaced during the call: look "
                            "at it before anything trusts it.",
        [LAPSE_HIDDEN] = "The hidden path %s was created or replaced during the call, so the tool "
                         "could read it: look at it before anything trusts it.",
        [LAPSE_UNFOLLOWED] = "The guarded path %s is reached by a link that was not followed to "
                             "its end, so what it leads to may have been left unguarded.",
        [LAPSE_LIFTED] = "The guarded path %s was replaced or removed outside the jail while "
                         "processes ran in it. It is guarded again, but what they opened, linked "
                         "or moved in that moment stays theirs.",
        [LAPSE_HELD_BACK] = "Changes to %s that are not known to be harmless were held back: %s. "
                            "Make them outside the jail, or allow them with --write on that file.",
        [LAPSE_UNSAVED] = "The changes to %s were not saved, because %s.",
        [LAPSE_UNSEARCHED] = "The writable folders hold a closed git folder, or more folders or "
                             "repositories than are searched, so some may be unguarded; use a "
                             "narrower workspace, or a stage.",
        [LAPSE_UNJUDGED] = "The search for new hooks and other protected paths failed with an I/O "
                           "error, or for want of memory or descriptors: look at the writable "
                           "folders before anything trusts them.",
    };
    AUTO_FREE char *path = must(strndup(lapse->path, sizeof(lapse->path)));
    AUTO_FREE char *note = must(strndup(lapse->note, sizeof(lapse->note)));
    const char *sentence = sentences[lapse->kind % LAPSE_KINDS];

    return sentence ? must_printf(sentence, path, note) : describe_aside(path, note);
}

void lapses_report(const struct exit_report *report, json_t *warnings)
{
    for (size_t i = 0; i < MIN(report->lapse_count, ARRAY_LEN(report->lapses)); i++) {
        AUTO_FREE char *text = describe(&report->lapses[i]);
        json_array_append_new(warnings, varlink_printable(text));
    }
    if (report->lapse_count > ARRAY_LEN(report->lapses))
        json_array_append_new(
            warnings, json_sprintf("%zu more protected or hidden paths were not guarded, or were "
                                   "moved aside to names that start with \"tooljail-aside.\".",
                                   report->lapse_count - ARRAY_LEN(report->lapses)));
}
