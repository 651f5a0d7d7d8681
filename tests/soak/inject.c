/* inject MONITOR_PID SERVER_PID PROCESS NAME COUNT ERRNO: makes one system call fail, with ptrace.
 *
 * It follows the processes "monitor" and "server", with their threads. Those born from then on are
 * named by descent, so "monitor.2.1" is the first child of the monitor's second. Each is followed
 * until it executes a program that is not tooljail's. PROCESS's COUNTth call of NAME fails.
 *
 * It says "ready" on stderr, and prints "PROCESS NAME" for each call and "failed NAME ..." for that
 * one. It runs until it is killed, which lets go of every process. */
#include <dirent.h>
#include <elf.h>
#include <err.h>
#include <limits.h>
#include <seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define TASKS_MAX 1024
#define SYSCALL_STOP (SIGTRAP | 0x80)

static struct task {
    pid_t pid;
    char *name;   /* NULL until its parent has reported the fork */
    bool is_held; /* its first stop came before that */
    bool failing;
    int children;
} tasks[TASKS_MAX];
static long task_count, target_count, target_errno;
static const char *target_process;
static int target_call;

/* On entry the call is skipped; on exit its result is replaced. */
static void tamper(pid_t pid, bool entry)
{
    struct user_regs_struct registers;
    struct iovec all = { &registers, sizeof(registers) };

    if (ptrace(PTRACE_GETREGSET, pid, NT_PRSTATUS, &all) < 0)
        return; /* it has been killed */
#if defined(__x86_64__)
    *(entry ? &registers.orig_rax : &registers.rax) = (unsigned long)(entry ? -1 : -target_errno);
#elif defined(__aarch64__)
    int none = -1;
    if (entry)
        ptrace(PTRACE_SETREGSET, pid, NT_ARM_SYSTEM_CALL, &(struct iovec){ &none, sizeof(none) });
    else
        registers.regs[0] = (unsigned long)-target_errno;
#else
    errx(1, "cannot make call %d fail on this architecture", entry);
#endif
    ptrace(PTRACE_SETREGSET, pid, NT_PRSTATUS, &all);
}

/* Where /proc/PID/LINK leads, or "". */
static const char *proc_link(pid_t pid, const char *link)
{
    static char target[PATH_MAX];
    char path[64];

    (void)snprintf(path, sizeof(path), "/proc/%d/%s", pid, link);
    ssize_t size = readlink(path, target, sizeof(target) - 1);
    target[size > 0 ? size : 0] = '\0';
    return target;
}

static const char *descriptor_target(pid_t pid, int fd)
{
    char link[32];

    (void)snprintf(link, sizeof(link), "fd/%d", fd);
    return proc_link(pid, link);
}

/* A write to an eventfd, and the monitor's poll that does not wait: neither allocates. */
static bool cannot_fail(const struct task *task, const struct __ptrace_syscall_info *info)
{
#ifdef SYS_poll
    if (info->entry.nr == SYS_poll && info->entry.args[2] == 0)
        return strcmp(task->name, "monitor") == 0;
#endif
    return info->entry.nr == SYS_write &&
           strcmp(descriptor_target(task->pid, (int)info->entry.args[0]), "anon_inode:[eventfd]") ==
               0;
}

static void on_syscall(struct task *task)
{
    struct __ptrace_syscall_info info;

    if (ptrace(PTRACE_GET_SYSCALL_INFO, task->pid, sizeof(info), &info) < 0)
        return;
    if (info.op != PTRACE_SYSCALL_INFO_ENTRY) {
        if (task->failing)
            tamper(task->pid, false);
        task->failing = false;
        return;
    }
    if (cannot_fail(task, &info))
        return;
    char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)info.entry.nr);
    task->failing = (int)info.entry.nr == target_call && strcmp(task->name, target_process) == 0 &&
                    --target_count == 0;
    printf("%s %s\n", task->name, name ? name : "unknown");
    if (task->failing)
        printf("failed %s %s\n", name ? name : "unknown",
               descriptor_target(task->pid, (int)info.entry.args[0]));
    /* Linux releases a descriptor even when closing it fails. */
    if (task->failing && info.entry.nr != SYS_close)
        tamper(task->pid, true);
    free(name);
}

static struct task *task_get(pid_t pid)
{
    for (long i = 0; i < task_count; i++)
        if (tasks[i].pid == pid)
            return &tasks[i];
    if (task_count == TASKS_MAX)
        errx(1, "more than %d tasks", TASKS_MAX);
    tasks[task_count].pid = pid;
    return &tasks[task_count++];
}

static bool are_threads(pid_t one, pid_t other)
{
    char path[64];

    (void)snprintf(path, sizeof(path), "/proc/%d/task/%d", one, other);
    return access(path, F_OK) == 0;
}

static void announce(struct task *parent, struct task *child)
{
    if (are_threads(parent->pid, child->pid))
        child->name = parent->name;
    else if (asprintf(&child->name, "%s.%d", parent->name, ++parent->children) < 0)
        err(1, "name a process");
    if (child->is_held)
        ptrace(PTRACE_SYSCALL, child->pid, 0, 0);
}

static bool runs_tooljail(pid_t pid)
{
    const char *slash = strrchr(proc_link(pid, "exe"), '/');

    return slash && strncmp(slash + 1, "tooljail", strlen("tooljail")) == 0;
}

static void on_stop(pid_t pid, int status)
{
    struct task *task = task_get(pid);
    int event = status >> 16, pass_on = 0;
    unsigned long child = 0;

    task->is_held = !task->name;
    if (task->is_held)
        return;
    if (event == PTRACE_EVENT_EXEC && !runs_tooljail(pid)) {
        ptrace(PTRACE_DETACH, pid, 0, 0);
        return;
    }
    if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK || event == PTRACE_EVENT_CLONE) {
        ptrace(PTRACE_GETEVENTMSG, pid, 0, &child);
        if (child)
            announce(task, task_get((pid_t)child));
    } else if (WSTOPSIG(status) == SYSCALL_STOP) {
        on_syscall(task);
    } else if (event == 0) {
        pass_on = WSTOPSIG(status);
    }
    ptrace(PTRACE_SYSCALL, pid, 0, pass_on);
}

static void seize(const char *process, char *name)
{
    const long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                         PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
    char path[64];

    (void)snprintf(path, sizeof(path), "/proc/%s/task", process);
    DIR *threads = opendir(path);
    if (!threads)
        err(1, "%s", path);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid == 0)
            continue;
        /* Another thread may have just ended, or be followed already as the child of one. */
        if (ptrace(PTRACE_SEIZE, pid, 0, options) == 0 && ptrace(PTRACE_INTERRUPT, pid, 0, 0) == 0)
            task_get(pid)->name = name;
        else if (strcmp(entry->d_name, process) == 0)
            err(1, "trace the %s", name);
    }
    closedir(threads);
}

int main(int argc, char **argv)
{
    int status = 0;

    if (argc != 7)
        errx(2, "usage: inject MONITOR_PID SERVER_PID PROCESS NAME COUNT ERRNO");
    target_process = argv[3];
    target_call = seccomp_syscall_resolve_name(argv[4]);
    target_count = strtol(argv[5], NULL, 10);
    target_errno = strtol(argv[6], NULL, 10);

    setlinebuf(stdout);
    seize(argv[1], "monitor");
    seize(argv[2], "server");
    (void)fputs("ready\n", stderr);
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;)
        if (WIFSTOPPED(status))
            on_stop(pid, status);
    return 0;
}
