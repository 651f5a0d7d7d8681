/* Prints table rows for bench_filter.py: what it costs to attach each shipped filter as it is, and
 * with the ranges at its end replaced by libseccomp's own rules for the same verdicts. */
#include "daemon/server/seccomp/filter.h"

#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 300

/* The last two are the values of SCMP_FLTATR_CTL_OPTIMIZE. */
enum { RANGES, LIBSECCOMP_LIST, LIBSECCOMP_TREE, CONTENDERS };
static const char *const names[] = { "ranges", "libseccomp, list", "libseccomp, tree" };

static void append_file(struct sock_fprog *program, int fd, off_t offset)
{
    size_t step = sizeof(struct sock_filter), room = (BPF_MAXINSNS - program->len) * step;
    ssize_t size = pread(fd, program->filter + program->len, room, offset);

    if (size <= 0)
        err(1, "read a program");
    program->len += (size_t)size / step;
}

/* The ranges follow the last load. Each is a comparison with its last number, then a verdict. */
static void replace_ranges(struct sock_fprog *program, uint32_t optimize)
{
    const struct sock_filter *last = &program->filter[program->len - 1];
    scmp_filter_ctx context = must(seccomp_init(last->k));
    AUTO_CLOSE int fd = memfd_create("rules", MFD_CLOEXEC);
    int r = seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, optimize);
    uint32_t call = 0;

    while (BPF_CLASS(program->filter[--program->len].code) != BPF_LD)
        continue;
    for (const struct sock_filter *step = &program->filter[program->len]; step < last; step++)
        for (; r >= 0 && BPF_CLASS(step->code) == BPF_RET && call <= step[-1].k; call++)
            if (step->k != last->k)
                r = seccomp_rule_add_exact(context, step->k, (int)call, 0);
    if (r < 0 || seccomp_export_bpf(context, fd) < 0)
        errx(1, "libseccomp refused the rules");
    append_file(program, fd, 0);
    seccomp_release(context);
}

static double cpu_msec(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void time_attaching(const struct sock_fprog *program, double *shared_msec)
{
    int status = 0;

    if (fork() == 0) {
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        double start = cpu_msec();
        long r = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, program);
        *shared_msec = cpu_msec() - start;
        _exit(r != 0);
    }
    if (wait(&status) < 0 || status != 0)
        errx(1, "cannot attach a program");
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(const struct filter *filter, double shared_msec[CONTENDERS][ROUNDS])
{
    static struct sock_filter code[CONTENDERS][BPF_MAXINSNS];
    struct sock_fprog programs[CONTENDERS];

    for (int i = 0; i < CONTENDERS; i++) {
        programs[i] = (struct sock_fprog){ 0, code[i] };
        append_file(&programs[i], filter->program_fd, filter->watchdog_bytes);
        if (i != RANGES)
            replace_ranges(&programs[i], i);
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < CONTENDERS; i++)
            time_attaching(&programs[i], &shared_msec[i][round]);
    for (int i = 0; i < CONTENDERS; i++) {
        qsort(shared_msec[i], ROUNDS, sizeof(double), by_value);
        printf("%s\t%s\t%d\t%.2f\n", filter->name, names[i], programs[i].len,
               shared_msec[i][ROUNDS / 2]);
    }
}

int main(int argc, char **argv)
{
    void *shared = mmap(NULL, sizeof(double[CONTENDERS][ROUNDS]), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct filter_set set;
    struct error problem;

    if (argc != 2 || shared == MAP_FAILED)
        errx(1, "usage: filter POLICY_FOLDER");
    if (filter_set_load(&(struct strv){ argv + 1, 1 }, &set, &problem) < 0)
        errx(1, "%s", problem.message);
    for (size_t i = 0; i < set.count; i++)
        compare(&set.items[i], shared);
    filter_set_done(&set);
    return 0;
}
