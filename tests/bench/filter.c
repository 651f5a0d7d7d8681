/* Prints table rows for bench_filter.py: what it costs to attach each shipped filter, and a filter
 * of one instruction. */
#include "daemon/server/seccomp/filter.h"

#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 300

static double *shared_msec;

static double cpu_msec(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void time_attaching(const struct sock_fprog *program, double *ret_msec)
{
    int status = 0;

    if (fork() == 0) {
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        double start = cpu_msec();
        long r = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, program);
        *ret_msec = cpu_msec() - start;
        _exit(r != 0);
    }
    if (wait(&status) < 0 || status != 0)
        errx(1, "cannot attach a program");
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_row(const char *name, struct sock_fprog program)
{
    for (int round = 0; round < ROUNDS; round++)
        time_attaching(&program, &shared_msec[round]);
    qsort(shared_msec, ROUNDS, sizeof(double), by_value);
    printf("%s\t%d\t%.2f\n", name, program.len, shared_msec[ROUNDS / 2]);
}

int main(int argc, char **argv)
{
    static struct sock_filter code[BPF_MAXINSNS] = { BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW) };
    struct filter_set set;
    struct error problem;

    shared_msec = mmap(NULL, sizeof(double[ROUNDS]), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (argc != 2 || shared_msec == MAP_FAILED)
        errx(1, "usage: filter POLICY_FOLDER");
    if (filter_set_load(&(struct strv){ argv + 1, 1 }, &set, &problem) < 0)
        errx(1, "%s", problem.message);
    print_row("allow everything", (struct sock_fprog){ 1, code });
    for (const struct filter *filter = set.items; filter < set.items + set.count; filter++) {
        ssize_t size = pread(filter->program_fd, code, sizeof(code), filter->watchdog_bytes);
        if (size <= 0)
            err(1, "read a program");
        print_row(filter->name, (struct sock_fprog){ (size_t)size / sizeof(code[0]), code });
    }
    filter_set_done(&set);
    return 0;
}
