#include "daemon/receipt.h"

#include "daemon/cgroup_root.h"
#include "daemon/proxy.h"
#include "proto/text.h"
#include "proto/timestamp.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>

struct verdict {
    const char *outcome;
    const char *limit; /* that ended the call, or NULL */
    char message[1400];
};

PRINTF(4)
static void decide(struct verdict *verdict, const char *outcome, const char *limit,
                   const char *format, ...)
{
    va_list arguments;

    verdict->outcome = outcome;
    verdict->limit = limit;
    va_start(arguments, format);
    vsnprintf(verdict->message, sizeof(verdict->message), format, arguments);
    va_end(arguments);
}

static struct unit_text limit_text(const struct call *call, enum limit limit)
{
    return unit_format(limit_infos[limit].unit, call->permit.limits.value[limit]);
}

/* A tool that had ended by itself before it could be asked to was not stopped. */
static enum stop true_stop(const struct call *call)
{
    const struct ending *ending = &call->ending;
    bool killed = WIFSIGNALED(ending->wait_status) && WTERMSIG(ending->wait_status) == SIGKILL;

    return call->has_ending && !ending->terminated && !killed && call->stop != STOP_SYSCALL
               ? STOP_NONE
               : call->stop;
}

static void judge_stop(const struct call *call, struct verdict *verdict)
{
    AUTO_FREE char *name =
        call->stop == STOP_SYSCALL ? filter_call_name(call->denials.fatal_call) : NULL;

    if (call->stop == STOP_SYSCALL)
        decide(verdict, "syscall", NULL,
               "The command was ended for the system call %s, which the policy \"%.200s\" forbids.",
               name, call->permit.policy->name);
    else if (call->stop == STOP_TIMEOUT)
        decide(verdict, "timeout", "timeout", "The command was ended at its timeout of %s.",
               limit_text(call, LIMIT_TIMEOUT).text);
    else if (call->stop == STOP_CPU_TIME)
        decide(verdict, "cpu_time", "cpuTime",
               "The command was ended after using its %s of CPU time.",
               limit_text(call, LIMIT_CPU_TIME).text);
    else if (call->stop == STOP_CANCELED)
        decide(verdict, "canceled", NULL, "The call was canceled%s.",
               call->launched_usec ? "" : " while it waited in the queue");
    else
        decide(verdict, "interrupted", NULL, "The call was ended because the supervisor stopped.");
}

static void judge(const struct call *call, struct verdict *verdict)
{
    const struct ending *ending = &call->ending;
    const struct error *error = &call->failure.error;
    const char *program = json_string_value(call->program);
    int status = ending->wait_status;

    if (call->failed && call->failure.kind == FAILURE_EXEC)
        decide(verdict, "exec_failed", NULL,
               error->code == ENOENT ? "The command \"%s\" was not found in the jail (%s)."
                                     : "The command \"%s\" cannot be executed (%s).",
               program, error->message);
    else if (call->failed && call->started_usec == 0)
        decide(verdict, "setup_failed", NULL, "The jail could not be set up: %s.", error->message);
    else if (true_stop(call) != STOP_NONE)
        judge_stop(call, verdict);
    else if (ending->over_memory || (call->counters.oom_kills > 0 && call->counters.own_ooms > 0))
        decide(verdict, "memory", "memory",
               "The command was ended for using more than its %s of memory.",
               limit_text(call, LIMIT_MEMORY).text);
    else if (call->counters.oom_kills > 0)
        decide(
            verdict, "memory", "memory",
            "The command was ended because its tenant, its caller or the host ran out of memory.");
    else if (ending->unhidden)
        decide(
            verdict, "interrupted", NULL,
            "The call was ended because a hidden path was removed or replaced outside the jail.");
    else if (ending->over_tasks)
        decide(verdict, "tasks", "tasks",
               "The command was ended for having more than %s processes and threads.",
               limit_text(call, LIMIT_TASKS).text);
    else if (!call->has_ending && !call->confined)
        decide(verdict, "setup_failed", NULL,
               "The jail could not be set up: its worker ended without a word.");
    else if (!call->has_ending)
        decide(verdict, "interrupted", NULL, "The call was ended because its worker died.");
    else if (WIFSIGNALED(status))
        decide(verdict, "signaled", NULL, "The command was ended by signal %d (%s).",
               WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        decide(verdict, "exited", NULL, "The command exited with status %d.", WEXITSTATUS(status));
}

/* Negative means that it could not be measured. */
static json_t *number(int64_t value)
{
    return value < 0 ? json_null() : json_integer(value);
}

json_t *receipt_limits(const struct limits *limits)
{
    json_t *object = must(json_object());

    for (enum limit i = 0; i < LIMIT_COUNT; i++)
        if (limits->value[i] != LIMIT_UNSET)
            json_object_set_new(object, limit_infos[i].wire_name, json_integer(limits->value[i]));
    return object;
}

static int64_t tasks_peak(const struct call *call)
{
    return controllers.pids   ? call->counters.tasks_peak
           : call->has_ending ? call->ending.tasks_peak
                              : -1;
}

static json_t *make_usage(const struct call *call, bool measured)
{
    const struct counters *c = &call->counters;
    const struct ending *ending = &call->ending;
    bool started = call->started_usec != 0;
    int64_t resident = call->has_ending ? ending->resident_peak_bytes : -1;
    const struct {
        const char *name;
        int64_t value;
    } figures[] = {
        { "launchUsec", started ? (int64_t)(call->started_usec - call->launched_usec) : -1 },
        { "wallUsec", call->has_ending ? ending->wall_usec
                      : started        ? (int64_t)(call->ended_usec - call->started_usec)
                                       : -1 },
        { "cpuUsec", c->cpu_usec },
        { "userUsec", c->user_usec },
        { "systemUsec", c->system_usec },
        { "throttledUsec", c->throttled_usec },
        { "memoryPeakBytes", controllers.memory ? c->memory_peak_bytes
                             : call->has_ending ? MAX(ending->memory_peak_bytes, resident)
                                                : -1 },
        { "residentPeakBytes", resident },
        { "pageCacheBytes", c->page_cache_bytes },
        { "tasksPeak", tasks_peak(call) },
        { "readBytes", c->read_bytes },
        { "writtenBytes", c->written_bytes },
    };
    uint64_t left_queue = call->launched_usec ? call->launched_usec : call->ended_usec;
    json_t *usage =
        must(json_pack("{sI}", "queueUsec", (json_int_t)(left_queue - call->received_usec)));

    for (size_t i = 0; i < ARRAY_LEN(figures); i++)
        json_object_set_new_nocheck(usage, figures[i].name,
                                    number(measured ? figures[i].value : -1));
    return usage;
}

static json_t *make_enforced(const struct call *call)
{
    bool on = call->confined && call->started_usec != 0;
    bool callers_uid = call->confinement.callers_uid;
    const char *tasks = controllers.pids ? "cgroup" : callers_uid ? "watchdog" : "rlimit";

    return must(json_pack("{so ss? ss? ss? ss?}", "landlockAbi",
                          number(on ? call->confinement.landlock_abi : -1), "memory",
                          !on                  ? NULL
                          : controllers.memory ? "cgroup"
                                               : "watchdog",
                          "tasks", on ? tasks : NULL, "cpu",
                          !on               ? NULL
                          : controllers.cpu ? "cgroup"
                                            : "none",
                          "identity",
                          !on           ? NULL
                          : callers_uid ? "caller"
                                        : "ephemeral"));
}

static json_t *make(const struct call *call, const struct verdict *verdict, json_t *usage,
                    json_t *out, json_t *err)
{
    int status = call->ending.wait_status, exit_code = -1, signal = -1;

    if (call->failed && call->failure.kind == FAILURE_EXEC)
        exit_code = call->failure.error.code == ENOENT ? 127 : 126;
    else if (call->has_ending && WIFSIGNALED(status))
        signal = WTERMSIG(status);
    else if (call->has_ending)
        exit_code = WEXITSTATUS(status);

    return must(json_pack("{ss ss sI ss ss sO sO ss ss so so so so so so so s[] s[] s[] so}", "id",
                          call->id, "tenant", call->tenant, "callerUid", (json_int_t)call->uid,
                          "policy", call->permit.policy->name, "policyDigest",
                          call->permit.policy->digest, "labels", call->labels, "command",
                          call->program, "startedAt", timestamp_format(call->started_at_usec).text,
                          "outcome", verdict->outcome, "exitCode", number(exit_code), "signal",
                          number(signal), "message", varlink_printable(verdict->message), "stdout",
                          out, "stderr", err, "usage", usage, "limits",
                          receipt_limits(&call->permit.limits), "denials", "hosts", "warnings",
                          "enforced", make_enforced(call)));
}

json_t *receipt_if_crashed(const struct call *call)
{
    static const struct verdict verdict = { "interrupted", NULL,
                                            "The supervisor died during the call." };
    json_t *unknown = must(json_pack("{sn sb}", "bytes", "truncated", false));

    return make(call, &verdict, make_usage(call, false), json_incref(unknown), unknown);
}

static void add_limit_denial(json_t *denials, const char *limit, int64_t count)
{
    json_array_append_new(denials, json_pack("{ss ss sI}", "kind", "limit", "target", limit,
                                             "count", (json_int_t)count));
}

/* RLIMIT_NPROC keeps no count: reaching it stands for one refusal. */
static int64_t refused_forks(const struct call *call)
{
    if (controllers.pids)
        return call->counters.refused_forks;
    return !call->confinement.callers_uid &&
           tasks_peak(call) >= call->permit.limits.value[LIMIT_TASKS] && tasks_peak(call) > 1;
}

static void add_warnings(const struct call *call, json_t *warnings)
{
    const struct ending *ending = &call->ending;

    for (size_t i = 0; i < MIN(ending->exposed_count, ARRAY_LEN(ending->exposed)); i++) {
        AUTO_FREE char *text = must_printf("The protected path %.255s was created or replaced "
                                           "during the call: look at it before anything trusts it.",
                                           ending->exposed[i]);
        json_array_append_new(warnings, varlink_printable(text));
    }
    if (ending->exposed_count > ARRAY_LEN(ending->exposed))
        json_array_append_new(warnings,
                              json_sprintf("%zu more protected paths were created or replaced.",
                                           ending->exposed_count - ARRAY_LEN(ending->exposed)));
    if (!call->has_ending && call->started_usec != 0)
        json_array_append_new(
            warnings,
            json_string("The jail made no last report, so protected paths were not checked."));
}

json_t *receipt_make(struct call *call)
{
    struct verdict verdict;
    int64_t refused = refused_forks(call);

    judge(call, &verdict);
    if (refused > 0) {
        size_t length = MIN(strlen(verdict.message), sizeof(verdict.message) - 100) - 1;
        snprintf(verdict.message + length, sizeof(verdict.message) - length,
                 "; it had reached its limit of %s processes and threads.",
                 limit_text(call, LIMIT_TASKS).text);
    }
    json_t *receipt =
        make(call, &verdict, make_usage(call, true), output_describe(&call->streams.out, false),
             output_describe(&call->streams.err, false));
    json_t *denials = json_object_get(receipt, "denials"),
           *warnings = json_object_get(receipt, "warnings");

    denials_report(&call->denials, denials, warnings);
    if (verdict.limit)
        add_limit_denial(denials, verdict.limit, 1);
    if (refused > 0)
        add_limit_denial(denials, "tasks", refused);
    if (call->proxy)
        proxy_report(call->proxy, denials, json_object_get(receipt, "hosts"), warnings);
    add_warnings(call, warnings);
    return receipt;
}
