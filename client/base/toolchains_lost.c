#include "client/base/toolchains_lost.h"

#include "client/base/toolchains_command.h"
#include "lib/path/path.h"

#include <stdlib.h>
#include <string.h>

#define NAMES_MAX 8 /* in one notice */

enum fate { SAME, REPLACED, MISSING };

/* With a `survey`, as the jail would. */
static char *find_program(const struct strv *entries, const char *name, const struct survey *survey)
{
    STRV_FOREACH (entry, entries) {
        char *path = must_printf("%s/%s", *entry, name);
        if (is_program(path) && (!survey || path[0] != '/' || survey_reaches_name(survey, path)))
            return path;
        free(path);
    }
    return NULL;
}

static bool is_on(const struct strv *entries, const char *program)
{
    AUTO_FREE char *folder = path_parent(program);

    return strv_contains(entries, folder);
}

/* Gives the caller's program and the jail's, if they differ. The caller frees both. */
static enum fate compare(const struct search *search, const char *name, char **ret_callers,
                         char **ret_jails)
{
    char *callers = *ret_callers = find_program(&search->entries, name, NULL);

    if (!callers || (survey_reaches_name(search->survey, callers) && is_on(&search->kept, callers)))
        return SAME;

    char *jails = *ret_jails = find_program(&search->kept, name, search->survey);
    if (!jails)
        return callers[0] == '/' ? MISSING : SAME;

    AUTO_FREE char *real = realpath(callers, NULL);
    AUTO_FREE char *other = realpath(jails, NULL);
    return real && other && !str_equal(real, other) ? REPLACED : SAME;
}

static void note(const struct search *search, const char *name, enum fate wanted,
                 struct strv *names)
{
    AUTO_FREE char *callers = NULL;
    AUTO_FREE char *jails = NULL;

    if (names->count <= NAMES_MAX && !strv_contains(names, name) &&
        compare(search, name, &callers, &jails) == wanted)
        strv_add(names, name);
}

static char *list_others(const struct strv *names)
{
    char *text = must_strdup("");

    for (size_t i = 1; i < names->count; i++) {
        AUTO_FREE char *before = text;
        text = must_printf("%s%s%s", before, i == 1 ? "; it also lacks your " : ", ",
                           i < NAMES_MAX ? names->items[i] : "and more");
    }
    return text;
}

static void tell(const struct search *search, const struct strv *names)
{
    const char *name = names->items[0];
    AUTO_FREE char *callers = NULL;
    AUTO_FREE char *jails = NULL;
    AUTO_FREE char *others = list_others(names);

    if (compare(search, name, &callers, &jails) == SAME)
        return;

    AUTO_FREE char *real = realpath(callers, NULL);
    if (!jails)
        survey_notice(search->survey,
                      "the jail lacks your %s, since %s is outside its view; if you trust it, "
                      "grant it with --read%s",
                      callers, real ? real : callers, others);
    else if (callers[0] != '/')
        survey_notice(search->survey, "%s is %s in the jail, whose PATH lacks \".\"; write %s%s",
                      name, jails, callers, others);
    else
        survey_notice(search->survey,
                      "%s is %s in the jail, and not your %s, since %s is outside its view; if "
                      "you trust it, grant it with --read%s",
                      name, jails, callers, real ? real : callers, others);
    search->survey->only_missing = !jails;
}

/* A script or a makefile can run a program that the command does not name. One that is replaced
 * would then run in silence, while one that is missing fails. */
void lost_tell(const struct search *search, char *const *command)
{
    AUTO_STRV struct strv names = { 0 };
    bool runs_others = !command_is_plain(command);

    if (search->survey->notice)
        return;
    for (enum fate fate = REPLACED; fate <= MISSING; fate++) {
        if (command[0] && !strchr(command[0], '/'))
            note(search, command[0], fate, &names);
        STRV_FOREACH (program, &search->lost) {
            const char *name = strrchr(*program, '/') + 1;
            if ((fate == REPLACED && runs_others) || command_mentions(command, name))
                note(search, name, fate, &names);
        }
    }
    if (names.count > 0)
        tell(search, &names);
}
