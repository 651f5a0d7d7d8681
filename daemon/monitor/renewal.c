#include "daemon/monitor/renewal.h"

#include "daemon/monitor/carry.h"
#include "daemon/monitor/cgroup_root.h"
#include "daemon/monitor/children.h"
#include "daemon/monitor/listener.h"
#include "daemon/monitor/spawn.h"
#include "daemon/monitor/state_dir.h"
#include "daemon/monitor/uids.h"
#include "lib/base/layout.h"
#include "lib/base/strv.h"
#include "proto/platform.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static char **own_argv;
static char *installed;

static void carry_all(void)
{
    platform.config_optional = carry_number("config-optional", platform.config_optional);
    listener_carry();
    state_dir_carry();
    uids_carry();
    cgroup_root_carry();
    handles_carry();
    children_carry();
}

int renewal_resume(char **argv, struct error *err)
{
    const char *number = secure_getenv(CARRY_VARIABLE);

    own_argv = argv;
    installed = must_printf("%s%s", platform.prefix, LAYOUT_DAEMON);
    if (!number || !platform.traits.is_lasting)
        return 0;
    return carry_read((int)strtol(number, NULL, 10), carry_all, err) < 0 ? -err->code : 1;
}

int renewal_start_check(struct error *err)
{
    AUTO_STRV struct strv argv = { 0 };

    strv_add(&argv, "tooljaild");
    strv_add(&argv, "--check");
    if (!platform.config_optional) /* the next monitor will insist on it too */
        strv_take(&argv, must_printf("--config=%s", platform.config_path));
    for (char **argument = own_argv + 1; *argument; argument++)
        strv_add(&argv, *argument);
    return spawn_start(&(struct spawn){ .path = installed, .argv = argv.items, .cgroup_fd = -1 },
                       err);
}

void renewal_execute(struct error *err)
{
    AUTO_CLOSE int fd = carry_write(carry_all, err);
    AUTO_FREE char *number = must_printf("%d", fd);

    if (fd >= 0) {
        if (setenv(CARRY_VARIABLE, number, true) == 0)
            execv(installed, own_argv);
        error_system(err, errno, "execute %s", installed);
    }
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
}
