/* The input is taken for every file that is read from /proc or from a cgroup, for a loader's
 * answer, and for what a monitor leaves in a renewal. Then it is the name of a process, a cgroup
 * and a mount, which a tool can choose: no name changes what is read beside it. */
#include "daemon/monitor/carry.h"
#include "daemon/server/cgroups/cgroup.h"
#include "daemon/server/jails/leaf_control.h"
#include "proto/platform.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/monitor_files.h"
#include "worker/base/mountinfo.h"
#include "worker/init/charge.h"
#include "worker/init/disk.h"
#include "worker/init/leftovers.h"
#include "worker/init/roster.h"
#include "worker/init/sample.h"
#include "worker/session/jobs.h"

#include <ctype.h>

#define DIGITS_MAX 14 /* the kernel's counters stay far from an overflow */

FILE *REAL(fopen)(const char *path, const char *mode);

FILE *STAND_IN(fopen)(const char *path, const char *mode)
{
    if (!str_starts(path, "/sys/fs/cgroup/"))
        return REAL(fopen)(path, mode);
    return must(fmemopen((void *)file_text, strlen(file_text), "r"));
}

/* The scratch folder lists one process, or one device below another. */
DIR *REAL(opendir)(const char *path);

DIR *STAND_IN(opendir)(const char *path)
{
    bool is_ours = str_equal(path, "/proc") || str_starts(path, "/sys/");

    return REAL(opendir)(is_ours ? scratch_folder() : path);
}

/* Every wait is over at once. */
uint64_t STAND_IN(now_usec)(void)
{
    static uint64_t usec;

    return usec += 3600 * USEC_PER_SEC;
}

static void ignore_seen(struct member *member UNUSED, const struct member *before UNUSED)
{
}

static void ignore_gone(const struct member *member UNUSED)
{
}

static struct member read_process(const char *text)
{
    struct roster roster = { .seen = ignore_seen, .gone = ignore_gone };
    struct jail jail = { .proc_fd = scratch_fd() };

    file_text = text;
    roster_update(&roster, &jail);
    leftovers_were_meant_to_stay(&(struct watchdog){ .jail = &jail });

    AUTO_FREE struct member *members = roster.members;
    return roster.count > 0 ? members[0] : (struct member){ 0 };
}

static void try_counters(const char *text)
{
    struct sample sample = { 0 };
    struct counters counters;

    read_process(text);
    sample_add_process(&sample, scratch_fd(), "2", strlen(text) % 2);
    require(sample.tasks >= sample.processes);
    disk_written_by(scratch_fd(), "2");
    charge_read(".");
    cgroup_read_counters(scratch_fd(), &counters);
    require(counters.written_bytes >= -1 && counters.page_cache_bytes >= -1);
}

static void try_process_name(const char *name)
{
    AUTO_FREE char *stat =
        must_printf("2 (%.15s) S 7 2 2 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0 0\n", name);
    struct member member = read_process(stat);

    require(member.is_alive && member.state == 'S' && member.parent == 7 && member.born == 99);
}

static void open_mounts(struct mountinfo *table, const char *text, size_t size)
{
    *table = (struct mountinfo){ .file = must(fmemopen((void *)text, size, "r")) };
}

static void try_mounts(const char *text, size_t size)
{
    AUTO_MOUNTINFO struct mountinfo table;

    open_mounts(&table, text, size);
    while (mountinfo_next(&table) > 0)
        require(strlen(table.point) + strlen(table.type) < size);
}

static void try_mount_name(const char *name)
{
    AUTO_FREE char *spelt = must_calloc(strlen(name) + 1, 4);
    AUTO_MOUNTINFO struct mountinfo table;
    char *end = spelt;

    for (const char *at = name; *at; at++)
        if (strchr(" \t\n\\", *at))
            end += snprintf(end, 5, "\\%03o", *at);
        else
            *end++ = *at;

    AUTO_FREE char *line = must_printf("5 1 0:1 /%s /%s rw shared:1 - ext4 a rw\n", spelt, spelt);
    open_mounts(&table, line, strlen(line));
    require(mountinfo_next(&table) == 1 && table.id == 5 && !table.unbindable &&
            str_equal(table.point + 1, name) && str_equal(table.type, "ext4"));
    require(mountinfo_next(&table) == 0);
}

static void keep_pid(const char *pid, void *pids)
{
    require(!strchr(pid, '\n'));
    strv_add(pids, pid);
}

/* The worker and the server find the same pids in a list. */
static void try_pids(const char *text)
{
    AUTO_STRV struct strv pids = { 0 };
    AUTO_CLOSE int cgroup_fd = openat(scratch_fd(), "2", O_PATH | O_CLOEXEC);
    struct leaf leaf = { .fd = cgroup_fd };

    file_text = text;
    job_visit_processes(&(struct job){ 0 }, keep_pid, &pids);
    scratch_write("2/cgroup.threads", text, strlen(text));

    bool is_listed = false;
    STRV_FOREACH (pid, &pids)
        is_listed |= strtol(*pid, NULL, 10) == 42;
    require(leaf_has_thread(&leaf, 42) == is_listed);
}

static void carry_two(void)
{
    carry_number("first", 0);
    carry_number("second", 0);
}

static void try_renewal(const char *text)
{
    AUTO_FREE char *state = must_printf("version %d\npid %d\n%s", CARRY_VERSION, getpid(), text);
    struct error err;

    if (carry_read(sealed_memfd("renewal", state, strlen(state)), carry_two, &err) == 0)
        require(str_starts(text, "first ") && strstr(text, "\nsecond "));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_of((struct unpack){ .at = (const char *)data, .left = size });

    try_caller(text);
    try_callers_names(text);
    try_own_cgroup(text);
    try_loader((struct unpack){ .at = (const char *)data, .left = size });
    platform.controllers = (1U << CONTROLLER_COUNT) - 1;
    mkdirat(scratch_fd(), "2", 0700);
    if (size > 0)
        try_mounts((const char *)data, size);
    try_mount_name(text);
    try_process_name(text);
    try_renewal(text);
    try_pids(text);
    for (size_t i = 0, digits = 0; text[i]; i++) {
        digits = isdigit((uint8_t)text[i]) ? digits + 1 : 0;
        text[i] = digits > DIGITS_MAX ? '.' : text[i];
    }
    try_counters(text);
    return 0;
}
