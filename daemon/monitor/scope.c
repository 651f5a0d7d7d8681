/* The cgroup that this process starts in belongs to someone else's unit, and systemd may undo what
 * is done below it. A scope with Delegate=yes is ours, and goes away with its last process. */
#include "daemon/monitor/scope.h"

#include "proto/platform.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-bus.h>
#include <unistd.h>

#define SERVICE "org.freedesktop.systemd1"
#define OBJECT "/org/freedesktop/systemd1"
#define MANAGER SERVICE ".Manager"
#define SCOPE_TIMEOUT_USEC (25 * USEC_PER_SEC)

struct job {
    char unit[64];
    char result[32]; /* empty until the job has ended */
};

static int on_job_removed(sd_bus_message *message, void *data, UNUSED sd_bus_error *error)
{
    struct job *job = data;
    const char *unit, *result;

    if (sd_bus_message_read(message, "uoss", NULL, NULL, &unit, &result) >= 0 &&
        str_equal(unit, job->unit))
        snprintf(job->result, sizeof(job->result), "%s", result);
    return 0;
}

static int job_start(sd_bus *bus, const struct job *job, struct error *err)
{
    __attribute__((cleanup(sd_bus_error_free))) sd_bus_error error = SD_BUS_ERROR_NULL;

    /* clang-format off */
    int r = sd_bus_call_method(bus, SERVICE, OBJECT, MANAGER, "StartTransientUnit", &error, NULL,
                               "ssa(sv)a(sa(sv))", job->unit, "fail", 5,
                               "Description", "s", "tooljail supervisor and its calls",
                               "PIDs", "au", 1, (uint32_t)getpid(),
                               "Delegate", "b", 1,
                               "TasksMax", "t", UINT64_MAX,
                               "CollectMode", "s", "inactive-or-failed",
                               0);
    /* clang-format on */
    if (r < 0)
        return error_set(err, -r, "systemd gave no scope: %s",
                         error.message ? error.message : strerror(-r));
    return 0;
}

static int job_wait(sd_bus *bus, const struct job *job, struct error *err)
{
    uint64_t deadline = now_usec() + SCOPE_TIMEOUT_USEC;

    while (!job->result[0]) {
        uint64_t now = now_usec();
        int r = now < deadline ? sd_bus_process(bus, NULL) : -ETIMEDOUT;

        if (r == 0)
            r = sd_bus_wait(bus, deadline - now);
        if (r < 0 && r != -EINTR)
            return error_system(err, -r, "wait for systemd to start %s", job->unit);
    }
    if (!str_equal(job->result, "done"))
        return error_set(err, EIO, "systemd did not start %s: %s", job->unit, job->result);
    return 0;
}

/* A user's manager is on the bus in that user's runtime folder. DBUS_SESSION_BUS_ADDRESS may name
 * another bus, and su and cron leave XDG_RUNTIME_DIR unset. */
static int open_user_bus(sd_bus **ret_bus)
{
    AUTO_FREE char *usual = must_printf("/run/user/%u", getuid());

    if (unsetenv("DBUS_SESSION_BUS_ADDRESS") < 0 || setenv("XDG_RUNTIME_DIR", usual, false) < 0)
        return -errno;
    return sd_bus_open_user(ret_bus);
}

int scope_enter(struct error *err)
{
    __attribute__((cleanup(sd_bus_flush_close_unrefp))) sd_bus *bus = NULL;
    struct job job = { 0 };

    /* A pid alone may repeat before its last scope is collected. */
    snprintf(job.unit, sizeof(job.unit), "tooljail-%d-%" PRIx64 ".scope", getpid(), now_usec());

    int r = platform.is_rootless ? open_user_bus(&bus) : sd_bus_open_system(&bus);
    if (r >= 0)
        r = sd_bus_match_signal(bus, NULL, SERVICE, OBJECT, MANAGER, "JobRemoved", on_job_removed,
                                &job);
    if (r < 0)
        return error_system(err, -r, "reach systemd on the %s bus (is dbus running?)",
                            platform.is_rootless ? "user's" : "system");

    r = job_start(bus, &job, err);
    return r < 0 ? r : job_wait(bus, &job, err);
}
