#include "lib/base/layout.h"

#include "lib/base/util.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

char *layout_path(const char *relative)
{
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    const char *prefix = program ? dirname(dirname(program)) : "/usr";

    return must_printf("%s/%s", str_equal(prefix, "/") ? "" : prefix, relative);
}

char *layout_jail_path(const char *folders, const char *home)
{
    return strchr(home, ':') ? must_strdup(folders)
                             : must_printf("%s:%s/.local/bin", folders, home);
}
