#include "lib/hints/script.h"

#include "lib/hints/hints.h"

#include <stdlib.h>
#include <string.h>

static const char *const viewers[] = { "cat",  "head", "tail", "grep",  "rg",  "zcat",
                                       "sort", "uniq", "wc",   "cut",   "jq",  "printf",
                                       "echo", "ls",   "true", "false", "exit" };

static bool starts_with_viewer(const char *text, const char *followers)
{
    for (size_t i = 0; i < ARRAY_LEN(viewers); i++)
        if (str_starts(text, viewers[i]) && strchr(followers, text[strlen(viewers[i])]))
            return true;
    return false;
}

/* The argument of a shell's -c, or else NULL. */
static const char *find_script(char *const *argv)
{
    bool has_one = argv && argv[0] && argv[1] && argv[2] &&
                   (str_equal(argv[1], "-c") || str_equal(argv[1], "-lc"));

    return has_one ? argv[2 + str_equal(argv[2], "--")] : NULL;
}

bool script_only_shows(char *const *argv)
{
    const char *at = find_script(argv);

    if (!at)
        return argv && argv[0] && starts_with_viewer(argv[0], "");
    if (strstr(at, "$(") || strchr(at, '`'))
        return false;
    while (*(at += strspn(at, " \t;&|\n"))) {
        if (!starts_with_viewer(at, " ;&|\n"))
            return false;
        at += strcspn(at, ";&|\n");
        while (*at == '&' && at[-1] == '>')
            at += 1 + strcspn(at + 1, ";&|\n");
    }
    return true;
}

bool script_viewer_complains(const char *line)
{
    return starts_with_viewer(line, ":");
}

bool script_redirects_to(char *const *argv, const char *printed)
{
    const char *at = find_script(argv);

    for (const char *start = at;
         at && (at = strchr(at, '>')) && at - start < (long)HINT_WORDS_MAX;) {
        at += strspn(at, "> '\"");
        if (str_starts(at, printed) && strchr(" '\";&|)\n", at[strlen(printed)]))
            return true;
    }
    return false;
}

/* A path that is named before the first move, or by it, starts where the command did. */
bool script_may_have_moved(char *const *argv, const char *printed)
{
    static const char *const moves[] = { "cd ", "pushd ", " -C ", "chdir(" };
    const char *whole = find_script(argv);

    for (size_t i = 0; !whole && argv && argv[i]; i++)
        if (str_equal(argv[i], "-C"))
            return !argv[i + 1] || !str_equal(argv[i + 1], printed);
    AUTO_FREE char *script = must(strndup(whole ? whole : "", HINT_WORDS_MAX));
    const char *named = strstr(script, printed);

    for (size_t i = 0; i < ARRAY_LEN(moves); i++) {
        const char *move = strstr(script, moves[i]);
        if (move && (!named || named > move + strlen(moves[i]) + 1))
            return true;
    }
    return false;
}
