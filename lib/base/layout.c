#include "lib/base/layout.h"

#include "lib/base/util.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *layout_path(const char *relative)
{
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    const char *prefix = program ? dirname(dirname(program)) : "/usr";

    return must_printf("%s/%s", str_equal(prefix, "/") ? "" : prefix, relative);
}

char *layout_state_dir(void)
{
    const char *state = getenv("XDG_STATE_HOME");

    return geteuid() != 0 && state && state[0] == '/' ? must_printf("%s/tooljail", state)
                                                      : layout_home_state_dir();
}

/* A tool that was granted the home can change its mode, and must not move the state folder so. */
static bool is_usable_home(const char *home)
{
    struct stat status;

    return access(home, W_OK) == 0 ||
           (errno == EACCES && stat(home, &status) == 0 && status.st_uid == geteuid());
}

char *layout_home_state_dir(void)
{
    const char *home = getenv("HOME");

    if (geteuid() == 0)
        return must_strdup(DEFAULT_STATE_DIR);
    if (home && home[0] == '/' && is_usable_home(home))
        return must_printf("%s/.local/state/tooljail", home);
    return must_printf("/var/tmp/tooljail-state-%u", geteuid());
}

char *layout_jail_path(const char *folders, const char *home)
{
    return strchr(home, ':') ? must_strdup(folders)
                             : must_printf("%s:%s/.local/bin", folders, home);
}
