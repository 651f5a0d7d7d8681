#include "client/base/toolchains_command.h"

#include "client/base/toolchains_survey.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Commands that start no build and no hook. */
static const char *const plain_programs[] = { "cat",  "cp",    "diff",  "echo", "grep",
                                              "head", "ls",    "mkdir", "mv",   "pwd",
                                              "rg",   "rm",    "sed",   "stat", "tail",
                                              "tee",  "touch", "true",  "wc",   NULL };
static const char *const plain_git[] = { "add",      "blame",     "diff", "grep",   "log",
                                         "ls-files", "rev-parse", "show", "status", NULL };

static bool is_one_of(const char *word, const char *const *words)
{
    for (; word && *words; words++)
        if (str_equal(word, *words))
            return true;
    return false;
}

static bool is_plain(const char *program, const char *verb)
{
    const char *slash = strrchr(program, '/');
    bool is_system = str_starts(program, "/usr/bin/") || str_starts(program, "/bin/");
    const char *name = is_system ? slash + 1 : program;

    return is_one_of(name, plain_programs) ||
           (str_equal(name, "git") && is_one_of(verb, plain_git));
}

bool command_is_plain(char *const *command)
{
    if (!command[0])
        return false;
    if (!is_one_of(command[0], LIST("sh", "bash", "/bin/sh", "/bin/bash")) || !command[1] ||
        !str_equal(command[1], "-c") || !command[2] || strpbrk(command[2], ";&|(`\n"))
        return is_plain(command[0], command[1]);

    AUTO_FREE char *script = must_strdup(command[2]);
    char *rest = NULL;
    const char *program = strtok_r(script, " ", &rest);
    return program && is_plain(program, strtok_r(NULL, " ", &rest));
}

static bool is_name_part(char letter)
{
    return isalnum((unsigned char)letter) || (letter && strchr("._-+/", letter));
}

bool command_mentions(char *const *command, const char *name)
{
    for (char *const *word = command; *word; word++)
        for (const char *at = *word; (at = strstr(at, name)); at++)
            if ((at == *word || !is_name_part(at[-1])) && !is_name_part(at[strlen(name)]))
                return true;
    return !command[0];
}
