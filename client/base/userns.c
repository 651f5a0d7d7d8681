#include "client/base/userns.h"

#include "lib/base/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define APPARMOR_SWITCH "kernel/apparmor_restrict_unprivileged_userns"
#define APPARMOR_PROFILE "share/tooljail/apparmor/tooljaild"
#define OR_SERVICE "; or install the service, which needs no user namespace"

enum step { STEP_DONE, STEP_CLONE, STEP_MOUNT, STEP_PROC };

struct trial {
    enum step failed;
    int code;
};

/* -1 if this kernel has no such setting. */
static long setting(const char *name)
{
    AUTO_FREE char *path = must_printf("/proc/sys/%s", name);
    char text[32];

    return file_read(AT_FDCWD, path, text, sizeof(text)) > 0 ? strtol(text, NULL, 10) : -1;
}

static enum step try_mounts(void)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return STEP_MOUNT;
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return STEP_PROC;
    return STEP_DONE;
}

/* The child sends no signal as it ends, so it can be waited for even if SIGCHLD is ignored. */
static struct trial try_namespaces(void)
{
    struct clone_args arguments = { .flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID };
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    int status = 0;

    if (pid == 0)
        _exit((int)try_mounts());
    if (pid < 0)
        return (struct trial){ STEP_CLONE, errno };
    TEMP_FAILURE_RETRY(waitpid(pid, &status, __WALL));
    if (WIFSIGNALED(status))
        return (struct trial){ WTERMSIG(status) == SIGSYS ? STEP_MOUNT : STEP_DONE, 0 };
    return (struct trial){ WEXITSTATUS(status), 0 };
}

/* Before it looks at any right, the kernel answers EINVAL to these; a filter does not. */
static bool is_filtered(const struct trial *trial)
{
    if (prctl(PR_GET_SECCOMP) <= 0)
        return false;
    if (trial->failed == STEP_MOUNT)
        return true;
    if (syscall(SYS_clone3, NULL, 0) < 0 && errno != EINVAL)
        return true;
    return unshare(CLONE_NEWUSER | CLONE_VFORK) < 0 && errno != EINVAL;
}

static bool say(struct userns_denial *denial, const char *cause, const char *remedy)
{
    snprintf(denial->cause, sizeof(denial->cause), "%s", cause);
    snprintf(denial->remedy, sizeof(denial->remedy), "%s", remedy);
    return true;
}

static bool blame_sysctl(struct userns_denial *denial, const char *name, const char *state,
                         int value)
{
    AUTO_FREE char *cause = must_printf("%s %s", name, state);
    AUTO_FREE char *remedy =
        must_printf("run `sudo sysctl -w %s=%d`, and keep that setting in /etc/sysctl.d" OR_SERVICE,
                    name, value);

    return say(denial, cause, remedy);
}

/* The limit that was reached may also be that of a namespace further out, which cannot be read. */
static bool blame_limit(struct userns_denial *denial, bool is_reached)
{
    static const char *const kinds[] = { "user", "mnt", "pid", "net", "ipc", "uts", "cgroup" };

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        AUTO_FREE char *name = must_printf("user/max_%s_namespaces", kinds[i]);
        if (setting(name) == 0) {
            name[sizeof("user") - 1] = '.';
            return blame_sysctl(denial, name, "is 0", 65536);
        }
    }
    return is_reached && blame_sysctl(denial, "user.max_user_namespaces",
                                      "is used up, here or outside this container", 65536);
}

static bool blame_apparmor(struct userns_denial *denial)
{
    AUTO_FREE char *profile = layout_path(APPARMOR_PROFILE);
    AUTO_FREE char *remedy =
        must_printf("load tooljaild's profile with `sudo cp '%s' /etc/apparmor.d/tooljaild && sudo "
                    "apparmor_parser -r /etc/apparmor.d/tooljaild`" OR_SERVICE,
                    profile);

    return say(denial,
               "AppArmor denies user namespaces to a program without a profile "
               "(kernel.apparmor_restrict_unprivileged_userns is 1)",
               remedy);
}

static bool blame_filter(struct userns_denial *denial)
{
    return say(denial, "a seccomp filter denies user namespaces, as Docker's default one does",
               "start the container with `--security-opt seccomp=unconfined --security-opt "
               "apparmor=unconfined --security-opt systempaths=unconfined`; in a systemd unit, "
               "remove RestrictNamespaces= and SystemCallFilter=; a jail cannot hold another");
}

static bool blame_clone(const struct trial *trial, struct userns_denial *denial)
{
    if (trial->code == ENOSPC)
        return blame_limit(denial, true);
    if (setting("kernel/unprivileged_userns_clone") == 0)
        return blame_sysctl(denial, "kernel.unprivileged_userns_clone", "is 0", 1);
    if (is_filtered(trial))
        return blame_filter(denial);
    if (trial->code == EINVAL || trial->code == ENOSYS)
        return say(denial, "this kernel has no user namespaces",
                   "use Linux 6.1 or later, built with CONFIG_USER_NS" OR_SERVICE);
    if (trial->code == EACCES && setting(APPARMOR_SWITCH) > 0)
        return blame_apparmor(denial);
    if (trial->code == EACCES)
        return say(denial, "a security module denies user namespaces",
                   "allow them in the AppArmor or SELinux policy of this process" OR_SERVICE);
    if (trial->code == EPERM)
        return say(denial,
                   "the kernel denies user namespaces to a process in a chroot, or whose ids are "
                   "not mapped",
                   "run it outside the chroot, or enter that tree with pivot_root in a mount "
                   "namespace, as systemd-nspawn does");
    return false; /* a lack of memory or processes, which the supervisor will name */
}

static bool blame_mount(const struct trial *trial, struct userns_denial *denial)
{
    if (setting(APPARMOR_SWITCH) > 0)
        return blame_apparmor(denial);
    if (is_filtered(trial))
        return blame_filter(denial);
    return say(denial, "a security module denies mounts in a user namespace",
               "start the container with `--security-opt apparmor=unconfined`, or under SELinux "
               "with `--security-opt label=disable`");
}

static bool try_and_blame(struct userns_denial *ret_denial)
{
    struct trial trial = try_namespaces();

    if (trial.failed == STEP_CLONE)
        return blame_clone(&trial, ret_denial);
    if (trial.failed == STEP_MOUNT)
        return blame_mount(&trial, ret_denial);
    if (trial.failed == STEP_PROC)
        return say(ret_denial,
                   "parts of /proc are covered, as in a container, so the kernel gives a user "
                   "namespace no /proc of its own",
                   "start the container with `--security-opt systempaths=unconfined` (Podman: "
                   "`--security-opt unmask=ALL`; Kubernetes: `procMount: Unmasked`); in a systemd "
                   "unit, remove ProtectKernelTunables= and ProtectKernelLogs=");
    return blame_limit(ret_denial, false);
}

static bool has_our_profile(pid_t pid)
{
    AUTO_FREE char *path = must_printf("/proc/%d/attr/apparmor/current", pid);
    char theirs[PATH_MAX] = "", ours[PATH_MAX] = "";

    file_read(AT_FDCWD, path, theirs, sizeof(theirs));
    file_read(AT_FDCWD, "/proc/self/attr/apparmor/current", ours, sizeof(ours));
    return str_equal(theirs, ours);
}

bool userns_is_denied(pid_t supervisor, struct userns_denial *ret_denial)
{
    bool is_due = setting(APPARMOR_SWITCH) > 0 ? supervisor > 0 && has_our_profile(supervisor)
                                               : supervisor == 0;

    return is_due && try_and_blame(ret_denial);
}

int userns_check(pid_t supervisor, struct error *err)
{
    struct userns_denial denial;

    if (!userns_is_denied(supervisor, &denial))
        return 0;
    return error_set(err, ENOTSUP, "no jail can be built without root here: %s. To mend it, %s",
                     denial.cause, denial.remedy);
}

int userns_blame(struct error *err)
{
    struct userns_denial denial;

    if (!try_and_blame(&denial))
        return -err->code;
    return error_set(err, ENOTSUP, "%.300s: %s. To mend it, %s", err->message, denial.cause,
                     denial.remedy);
}
