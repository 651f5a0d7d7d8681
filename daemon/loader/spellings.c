#include "daemon/loader/spellings.h"

#include "lib/base/util.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STEPS_MAX 256 /* ends a loop of links; the kernel follows 40 */

/* Replaces the first link, "." or ".." in `path`. NULL if it has none. Unlike resolve(), which
 * stops at a link that it distrusts, this follows all that the supervisor's open() may have. */
static char *next_spelling(const char *path, bool *ret_was_link)
{
    for (const char *part = path, *rest; *part; part = rest) {
        rest = strchrnul(part + 1, '/');
        AUTO_FREE char *folder = must(strndup(path, (size_t)(part - path)));
        AUTO_FREE char *whole = must(strndup(path, (size_t)(rest - path)));
        const char *name = whole + strlen(folder) + 1, *slash = strrchr(folder, '/');
        char target[PATH_MAX] = "";

        if (str_equal(name, ".."))
            return must_printf("%.*s%s", slash ? (int)(slash - folder) : 0, folder, rest);
        if (str_equal(name, ".") || !name[0])
            return must_printf("%s%s", folder, rest);
        *ret_was_link = readlink(whole, target, sizeof(target) - 1) > 0;
        if (*ret_was_link)
            return target[0] == '/' ? must_printf("%s%s", target, rest)
                                    : must_printf("%s/%s%s", folder, target, rest);
    }
    return NULL;
}

void spellings_add(struct strv *paths, const char *path)
{
    AUTO_FREE char *now = must_strdup(path);

    for (int step = 0; now && now[0] == '/' && step < STEPS_MAX; step++) {
        AUTO_FREE char *before = now;
        bool was_link = false;
        now = next_spelling(before, &was_link);
        if ((step == 0 || was_link || !now) && !strv_contains(paths, before))
            strv_add(paths, before);
    }
}
