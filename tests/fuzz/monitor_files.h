/* For fuzz_kernel_files.c: what the monitor reads about a caller, about its own cgroup, and from a
 * loader. */
#pragma once

#include "daemon/monitor/caller.c"      // NOLINT(bugprone-suspicious-include)
#include "daemon/monitor/cgroup_root.c" // NOLINT(bugprone-suspicious-include)
#include "daemon/monitor/settings.h"
#include "daemon/monitor/spawn.h"
#include "proto/worker.h"
#include "tests/fuzz/fuzz.h"

#define CALLERS_UID 1000
#define OWN_MOUNT "21 1 8:1 / /"

static const char *file_text;
static char opened_cgroup[16 * KIB];
static struct unpack loaders_answer;

ssize_t STAND_IN(file_read)(int dir_fd UNUSED, const char *name, char *buffer, size_t size)
{
    snprintf(buffer, size, "%s",
             str_equal(name, "/proc/self/mountinfo") ? OWN_MOUNT "\n" : file_text);
    return (ssize_t)strlen(buffer);
}

int STAND_IN(statfs)(const char *path UNUSED, struct statfs *ret_system)
{
    *ret_system = (struct statfs){ .f_type = CGROUP2_SUPER_MAGIC };
    return 0;
}

int REAL(openat)(int dir_fd, const char *path, int flags, ...);

/* The scratch folder is every cgroup. */
int STAND_IN(openat)(int dir_fd, const char *path, int flags, ...)
{
    if (!str_starts(path, "/sys/"))
        return REAL(openat)(dir_fd, path, flags, 0600);
    snprintf(opened_cgroup, sizeof(opened_cgroup), "%s", path);
    return REAL(openat)(AT_FDCWD, scratch_folder(), flags, 0600);
}

static void try_caller(const char *text)
{
    struct caller caller = { .identity.uid = CALLERS_UID, .proc_fd = -1 };
    struct error err;

    file_text = text;
    require(check_uids(&caller) < 0 || strstr(text, "\nUid:"));
    require(is_jailed(&caller) <= 0 || strstr(text, "/tooljail-"));
    require((rootless_check_view(-1, &err) == 0) == str_starts(text, OWN_MOUNT "\n"));
}

/* The kernel escapes a newline in a process's name, and refuses one in a cgroup's. */
static void try_callers_names(const char *text)
{
    int length = (int)MIN(strcspn(text, "\n"), NAME_MAX);
    struct caller caller = { .identity.uid = CALLERS_UID, .proc_fd = -1 };
    AUTO_FREE char *status =
        must_printf("Name:\t%.*s\nPPid:\t2\nUid:\t0\t7\t8\t1000\n", MIN(length, 15), text);
    AUTO_FREE char *groups = must_printf("0::/a%.*s/tooljail-1/calls/uid-0\n", length, text);

    file_text = status;
    require(check_uids(&caller) == -ESRCH);
    caller.identity.uid = 8;
    require(check_uids(&caller) == 0);
    file_text = groups;
    require(is_jailed(&caller) == 1);
}

static void try_own_cgroup(const char *text)
{
    struct error err;

    file_text = text;
    if (open_own(&err) == 0) {
        AUTO_FREE char *line = must_printf("0::%s", opened_cgroup + strlen(mounts[0]));
        require(strstr(text, line) && !strchr(line, '\n'));
    }
    fd_close(&own_fd);
    cgroup_root_peek();
    for (size_t i = 0; i < CONTROLLER_COUNT; i++)
        require(!platform_has(controller_names[i]) || strstr(text, controller_names[i]));
}

/* The first byte is the type. A failure is filled up, so that short inputs get past its size. */
static void answer_as_loader(int socket, struct unpack answer)
{
    uint8_t head = next_byte(&answer);
    int settings_fd = head & 2 ? -1 : scratch_fd();
    struct error failure;

    if ((head & 5) == LOADER_FAILED) {
        memset(&failure, 'x', sizeof(failure));
        memcpy(&failure, answer.at, MIN(answer.left, sizeof(failure)));
        answer = (struct unpack){ .at = (const char *)&failure, .left = sizeof(failure) };
    }
    require(message_send(socket, head & 1, answer.at, answer.left, &settings_fd, 1) == 0);
}

/* The child answers at once. Its end of the socket stands for its pidfd, and so stays open. */
int STAND_IN(spawn_start)(const struct spawn *spawn, struct error *err UNUSED)
{
    int socket = spawn->fds[spawn->fd_count - 1];

    if (spawn->program == PROGRAM_LOADER)
        answer_as_loader(socket, loaders_answer);
    else
        require(message_send(socket, MESSAGE_STARTED, NULL, 0, NULL, 0) == 0);
    return dup(socket);
}

int STAND_IN(spawn_reap)(int pidfd UNUSED)
{
    return 0;
}

/* No answer changes what the worker is told to be, or has more paths than it has room for. */
static void try_loader(struct unpack answer)
{
    struct error err;

    loaders_answer = answer;
    int r = settings_init(LOAD_START, &err);
    struct settings got = *settings_current();

    if (r == 0)
        require(got.server_fd >= 0 && str_equal(got.worker_argv.items[1], "template") &&
                got.worker_argv.count - 2 < answer.left - sizeof(got.own));
    else
        require(r == -err.code && memchr(err.message, '\0', sizeof(err.message)));
    fd_close(&got.server_fd);
    strv_done(&got.worker_argv);
}
