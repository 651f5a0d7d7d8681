/* Compiles a system call list into seccomp programs.
 *
 * libseccomp has no "else": in one program, a rule without conditions swallows those that have
 * some. So the rules with conditions are compiled one verb at a time, and these stages are joined
 * by turning the default verdict of each into a jump to the next. Each checks the architecture.
 * A search by number comes before them, for the calls that have no such rule, and another after
 * them, for a call that no stage has decided. */
#include "daemon/server/seccomp/filter.h"

#include "daemon/server/seccomp/filter_guards.h"
#include "daemon/server/seccomp/shorten.h"
#include "lib/text/spelling.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#if !defined(__x86_64__) && !defined(__aarch64__)
#error "check the guards against this architecture's system calls and their argument order"
#endif

#define UNDECIDED SCMP_ACT_TRACE(0x7a11) /* no rule gives this, and no finished program has it */
#define SOCKET_TYPE_MASK 0xf
#define RANGES_A_JUMP 128 /* a jump skips at most 255 steps */

#define LOAD_NUMBER                                                                                \
    ((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)))
#define SKIP_IF_ABOVE(number, steps)                                                               \
    ((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, number, steps, 0))
#define RETURN(verdict) ((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, verdict))

_Static_assert(FILTER_CALLS_MAX == SYSCALL_NUMBERS, "a filter has room for every call of a list");

static const enum verb stages[] = { VERB_FORBID, VERB_FAIL, VERB_ALLOW };

struct program {
    struct sock_filter code[BPF_MAXINSNS];
    size_t count;
};

/* What the worker calls between attaching the filter and the tool's first instruction. */
static const char *const worker_calls[] = {
    "sendmsg", "recvmsg",    "read",       "write", "close",  "dup2", "dup3",
    "chdir",   "execve",     "exit_group", "mmap",  "munmap", "brk",  "ioctl",
    "openat",  "newfstatat", "umask",      "poll",  "ppoll",
};

static uint32_t action_of(const struct syscall_rule *rule)
{
    if (rule->verb == VERB_FAIL)
        return SCMP_ACT_ERRNO(rule->error);
    return rule->verb == VERB_ALLOW ? SCMP_ACT_ALLOW : SCMP_ACT_NOTIFY;
}

/* What the steps from `start` on leave undecided goes to whatever is appended next. */
static void lead_on(struct program *program, size_t start)
{
    for (size_t i = start; i < program->count; i++) {
        struct sock_filter *step = &program->code[i];
        if (step->code == (BPF_RET | BPF_K) && step->k == UNDECIDED)
            *step = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, program->count - i - 1);
    }
}

static int append_exported(struct program *program, scmp_filter_ctx context)
{
    AUTO_CLOSE int fd = memfd_create("stage", MFD_CLOEXEC);
    int r = fd < 0 ? -errno : seccomp_export_bpf(context, fd);
    size_t room = (BPF_MAXINSNS - program->count) * sizeof(struct sock_filter);

    if (r < 0)
        return r;
    ssize_t size = pread(fd, program->code + program->count, room, 0);
    if (size <= 0 || (size_t)size == room)
        return size < 0 ? -errno : -E2BIG;
    size_t start = program->count;
    program->count += (size_t)size / sizeof(struct sock_filter);
    lead_on(program, start);
    return 0;
}

/* The rules with conditions that have this verb. */
static int append_stage(struct program *program, const struct syscall_list *list, enum verb verb)
{
    scmp_filter_ctx context = seccomp_init(UNDECIDED);

    if (!context)
        return -EOPNOTSUPP;
    int r = seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    for (size_t i = 0; r >= 0 && i < list->count; i++) {
        const struct syscall_rule *rule = &list->rules[i];
        if (rule->verb == verb && rule->condition_count > 0)
            r = seccomp_rule_add_exact_array(context, action_of(rule), rule->call,
                                             rule->condition_count, rule->conditions);
    }
    if (r >= 0)
        r = append_exported(program, context);
    seccomp_release(context);
    return r;
}

/* What is left of a call that is fatal, or allowed only under conditions, is forbidden. */
static void fill_verdicts(const struct syscall_list *list, uint32_t verdicts[FILTER_CALLS_MAX + 1])
{
    for (int call = 0; call < FILTER_CALLS_MAX; call++)
        verdicts[call] = list->fatal[call] ? SCMP_ACT_NOTIFY : SCMP_ACT_ERRNO(ENOSYS);
    verdicts[FILTER_CALLS_MAX] = SCMP_ACT_ERRNO(ENOSYS); /* and every number above */
    for (size_t i = 0; i < list->count; i++)
        if (list->rules[i].verb == VERB_ALLOW)
            verdicts[list->rules[i].call] = SCMP_ACT_NOTIFY;
    for (size_t i = 0; i < list->count; i++)
        if (list->rules[i].condition_count == 0)
            verdicts[list->rules[i].call] = action_of(&list->rules[i]);
}

// NOLINTNEXTLINE(misc-no-recursion): about ten deep
static void append_tree(struct program *program, const uint32_t *verdicts, const int *ends,
                        size_t count)
{
    size_t lower = MIN(count / 2, RANGES_A_JUMP);

    if (count == 1) {
        program->code[program->count++] = RETURN(verdicts[ends[0]]);
        return;
    }
    program->code[program->count++] = SKIP_IF_ABOVE(ends[lower - 1], 2 * lower - 1);
    append_tree(program, verdicts, ends, lower);
    append_tree(program, verdicts, ends + lower, count - lower);
}

/* For every jail, the kernel compiles the program and then runs it on each number. So where
 * libseccomp would test each number, this searches the ranges of numbers that share a verdict.
 * tests/bench/bench_filter.py compares the two. */
static int append_search(struct program *program, const uint32_t verdicts[FILTER_CALLS_MAX + 1])
{
    size_t start = program->count, count = 0;
    int ends[FILTER_CALLS_MAX + 1];

    for (int call = 0; call <= FILTER_CALLS_MAX; call++)
        if (call == FILTER_CALLS_MAX || verdicts[call] != verdicts[call + 1])
            ends[count++] = call;
    if (start + 2 * count > BPF_MAXINSNS)
        return -E2BIG;
    program->code[program->count++] = LOAD_NUMBER;
    append_tree(program, verdicts, ends, count);
    lead_on(program, start);
    return 0;
}

static int append_list(struct program *program, const struct syscall_list *list)
{
    uint32_t first[FILTER_CALLS_MAX + 1], last[FILTER_CALLS_MAX + 1];

    fill_verdicts(list, last);
    memcpy(first, last, sizeof(first));
    first[FILTER_CALLS_MAX] = UNDECIDED; /* the stages refuse the numbers of x32 */
    for (size_t i = 0; i < list->count; i++)
        if (list->rules[i].condition_count > 0)
            first[list->rules[i].call] = UNDECIDED;
    for (int call = FILTER_CALLS_MAX - 1; call >= 0; call--)
        if (first[call] != UNDECIDED) /* it never gets that far, so it may join its neighbour */
            last[call] = last[call + 1];

    size_t start = program->count;
    int r = append_stage(program, &(struct syscall_list){ 0 }, VERB_FAIL); /* the architecture */
    if (r >= 0)
        r = append_search(program, first);
    for (size_t i = 0; r >= 0 && i < ARRAY_LEN(stages); i++)
        r = append_stage(program, list, stages[i]);
    if (r >= 0)
        r = append_search(program, last);
    if (r >= 0)
        program->count = start + filter_shorten(program->code + start, program->count - start);
    return r;
}

/* Adds the guards for one more mode bit to `list`, and gives its program as a sealed memfd. */
static int compile(struct filter *filter, struct syscall_list *list, unsigned mode_bit,
                   const char *path, struct error *err)
{
    __attribute__((cleanup(syscall_list_done))) struct syscall_list for_watchdog = { 0 };
    AUTO_FREE struct program *program = must_calloc(1, sizeof(*program));

    if (filter_guards_add(list, mode_bit, err) < 0 ||
        filter_guards_add_for_watchdog(&for_watchdog, err) < 0)
        return error_set(err, EINVAL, "%s: %s", path, err->message);
    int r = append_stage(program, &for_watchdog, VERB_FAIL);
    filter->watchdog_bytes = (uint32_t)(program->count * sizeof(program->code[0]));
    if (r >= 0)
        r = append_list(program, list);
    if (r == -EEXIST)
        return error_set(err, EINVAL,
                         "%s: a \"fail\" rule overlaps another, or a guard, with a different error",
                         path);
    if (r < 0)
        return error_system(err, -r, "cannot compile %s", path);

    int fd = sealed_memfd("filter", program->code, program->count * sizeof(program->code[0]));
    return fd < 0 ? error_system(err, -fd, "cannot store the filter of %s", path) : fd;
}

/* A connected stream pair is the only socket that can neither take an address nor send to one. */
static bool reaches_network(const struct syscall_rule *rule)
{
    if (rule->verb != VERB_ALLOW)
        return false;
    if (rule->call != SCMP_SYS(socketpair))
        return rule->call == SCMP_SYS(socket) || rule->call == SCMP_SYS(bind);
    for (unsigned i = 0; i < rule->condition_count; i++) {
        const struct scmp_arg_cmp *test = &rule->conditions[i];
        if (test->arg == 1 && (test->datum_a & SOCKET_TYPE_MASK) == SOCKET_TYPE_MASK &&
            (test->datum_b & SOCKET_TYPE_MASK) == SOCK_STREAM)
            return false;
    }
    return true;
}

static int filter_init(struct filter *filter, struct syscall_list *list, const char *path,
                       struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(worker_calls); i++) {
        int call = syscall_number(worker_calls[i]);
        const struct syscall_rule *rule = syscall_list_plain_rule(list, call);
        if (call >= 0 && (!rule || rule->verb != VERB_ALLOW))
            return error_set(err, EINVAL, "%s must allow %s: no tool can be started without it",
                             path, worker_calls[i]);
    }
    for (size_t i = 0; i < list->count; i++)
        filter->has_sockets |= reaches_network(&list->rules[i]);
    for (size_t call = 0; call < FILTER_CALLS_MAX; call++) {
        filter->fatal[call] = list->fatal[call];
        filter->has_fatal |= list->fatal[call];
    }
    if (filter_guards_narrow_ioctl(list, err) < 0)
        return error_set(err, EINVAL, "%s: %s", path, err->message);
    int fd = compile(filter, list, S_ISUID, path, err);
    if (fd < 0)
        return fd;
    filter->program_fd = fd;
    fd = compile(filter, list, S_ISGID, path, err);
    if (fd < 0)
        return fd;
    filter->root_group_program_fd = fd;
    return 0;
}

static int set_add(struct filter_set *set, const struct list_sources *sources, size_t index,
                   struct error *err)
{
    __attribute__((cleanup(syscall_list_done))) struct syscall_list list = { 0 };
    const char *name = sources->names.items[index], *path = sources->paths.items[index];
    int r = syscall_list_read(&list, sources, index, err);

    if (r <= 0)
        return r;

    struct filter *filter = &set->items[set->count++];
    *filter = (struct filter){ must_strdup(name), .program_fd = -1, .root_group_program_fd = -1 };
    return filter_init(filter, &list, path, err);
}

int filter_set_load(const struct strv *folders, struct filter_set *ret_set, struct error *err)
{
    __attribute__((cleanup(list_sources_done))) struct list_sources sources = { 0 };
    int r = list_sources_load(&sources, folders, true, err);

    struct filter_set set = { .items = must_calloc(sources.names.count, sizeof(struct filter)) };
    for (size_t i = 0; r >= 0 && i < sources.names.count; i++)
        r = set_add(&set, &sources, i, err);
    if (r < 0)
        filter_set_done(&set);
    else
        *ret_set = set;
    return r;
}

const struct filter *filter_set_find(const struct filter_set *set, const char *name,
                                     struct error *err)
{
    for (size_t i = 0; i < set->count; i++)
        if (str_equal(set->items[i].name, name))
            return &set->items[i];

    AUTO_STRV struct strv names = { 0 };
    for (size_t i = 0; i < set->count; i++)
        strv_add(&names, set->items[i].name);
    spelling_refuse(err, "system call list", name, (const char *const *)names.items, names.count);
    return NULL;
}

void filter_set_done(struct filter_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->items[i].name);
        fd_close(&set->items[i].program_fd);
        fd_close(&set->items[i].root_group_program_fd);
    }
    free(set->items);
    *set = (struct filter_set){ 0 };
}

char *filter_call_name(int number)
{
    char *name = number < 0 ? NULL : seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);

    return name ? name : must_printf("%d", number);
}
