/* inject SUPERVISOR_PID PROCESS NAME COUNT ERRNO: makes one system call fail, with ptrace.
 *
 * Process 0 is the supervisor's main thread; those that descend from it are numbered as they are
 * born, and followed until they execute the tool. PROCESS's COUNTth call of NAME fails.
 * Prints "ready", then "PROCESS NAME" for each call and "failed NAME" for that one. It runs until
 * it is killed, which lets go of every process. */
#include <elf.h>
#include <err.h>
#include <seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROCESSES_MAX 256
#define SYSCALL_STOP (SIGTRAP | 0x80)

static struct process {
    pid_t pid;
    bool may_exec;              /* the supervisor's own children execute the worker or the proxy */
    bool is_announced, is_held; /* its first stop can come before its parent reports the fork */
    bool failing;
} processes[PROCESSES_MAX];
static long process_count, target_process, target_count, target_errno;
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

static void on_syscall(struct process *process)
{
    struct __ptrace_syscall_info info;
    long number = process - processes;

    if (ptrace(PTRACE_GET_SYSCALL_INFO, process->pid, sizeof(info), &info) < 0)
        return;
    if (info.op != PTRACE_SYSCALL_INFO_ENTRY) {
        if (process->failing)
            tamper(process->pid, false);
        process->failing = false;
        return;
    }
    char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)info.entry.nr);
    process->failing =
        number == target_process && (int)info.entry.nr == target_call && --target_count == 0;
    printf("%ld %s\n", number, name ? name : "unknown");
    if (process->failing)
        printf("failed %s\n", name ? name : "unknown");
    /* Linux releases a descriptor even when closing it fails. */
    if (process->failing && info.entry.nr != SYS_close)
        tamper(process->pid, true);
    free(name);
}

static struct process *process_get(pid_t pid)
{
    for (long i = 0; i < process_count; i++)
        if (processes[i].pid == pid)
            return &processes[i];
    if (process_count == PROCESSES_MAX)
        errx(1, "more than %d processes", PROCESSES_MAX);
    processes[process_count].pid = pid;
    return &processes[process_count++];
}

static bool is_supervisor_thread(pid_t pid)
{
    return pid != processes[0].pid && tgkill(processes[0].pid, pid, 0) == 0;
}

static void announce(struct process *child, bool may_exec)
{
    child->may_exec = may_exec;
    child->is_announced = true;
    if (child->is_held)
        ptrace(PTRACE_SYSCALL, child->pid, 0, 0);
}

static void on_stop(pid_t pid, int status)
{
    int event = status >> 16, pass_on = 0;
    unsigned long child = 0;

    if (is_supervisor_thread(pid)) {
        ptrace(PTRACE_DETACH, pid, 0, 0);
        return;
    }
    struct process *process = process_get(pid);
    process->is_held = process != processes && !process->is_announced;
    if (process->is_held)
        return;
    if (event == PTRACE_EVENT_EXEC && !process->may_exec) {
        ptrace(PTRACE_DETACH, pid, 0, 0);
        return;
    }
    if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK || event == PTRACE_EVENT_CLONE) {
        ptrace(PTRACE_GETEVENTMSG, pid, 0, &child);
        if (child && !is_supervisor_thread((pid_t)child))
            announce(process_get((pid_t)child), process == processes);
    } else if (WSTOPSIG(status) == SYSCALL_STOP) {
        on_syscall(process);
    } else if (event == 0) {
        pass_on = WSTOPSIG(status);
    }
    ptrace(PTRACE_SYSCALL, pid, 0, pass_on);
}

int main(int argc, char **argv)
{
    const long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                         PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
    int status = 0;

    if (argc != 6)
        errx(2, "usage: inject SUPERVISOR_PID PROCESS NAME COUNT ERRNO");
    pid_t pid = process_get((pid_t)strtol(argv[1], NULL, 10))->pid;
    target_process = strtol(argv[2], NULL, 10);
    target_call = seccomp_syscall_resolve_name(argv[3]);
    target_count = strtol(argv[4], NULL, 10);
    target_errno = strtol(argv[5], NULL, 10);

    setlinebuf(stdout);
    if (ptrace(PTRACE_SEIZE, pid, 0, options) < 0 || ptrace(PTRACE_INTERRUPT, pid, 0, 0) < 0)
        err(1, "trace %d", pid);
    puts("ready");
    while ((pid = waitpid(-1, &status, __WALL)) > 0)
        if (WIFSTOPPED(status))
            on_stop(pid, status);
    return 0;
}
