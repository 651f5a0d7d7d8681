#include "daemon/server/receipts/receipt.h"

#include "daemon/monitor/cgroup_root.h"
#include "daemon/server/config/settings_review.h"
#include "daemon/server/jails/proxy.h"
#include "daemon/server/receipts/verdict.h"
#include "lib/text/timestamp.h"

#include <errno.h>
#include <sys/wait.h>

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
           : call->has_report ? call->report.tasks_peak
                              : -1;
}

static json_t *make_usage(const struct call *call, bool measured)
{
    const struct counters *c = &call->counters;
    const struct exit_report *report = &call->report;
    bool started = call->started_usec != 0;
    int64_t resident = call->has_report ? report->resident_peak_bytes : -1;
    const struct {
        const char *name;
        int64_t value;
    } figures[] = {
        { "launchUsec", started ? (int64_t)(call->started_usec - call->launched_usec) : -1 },
        { "wallUsec", call->has_report ? report->wall_usec
                      : started        ? (int64_t)(call->ended_usec - call->started_usec)
                                       : -1 },
        { "cpuUsec", c->cpu_usec },
        { "userUsec", c->user_usec },
        { "systemUsec", c->system_usec },
        { "throttledUsec", c->throttled_usec },
        { "memoryPeakBytes", controllers.memory ? c->memory_peak_bytes
                             : call->has_report ? MAX(report->memory_peak_bytes, resident)
                                                : -1 },
        { "residentPeakBytes", resident },
        { "pageCacheBytes", c->page_cache_bytes },
        { "tasksPeak", tasks_peak(call) },
        { "readBytes", c->read_bytes },
        { "writtenBytes", c->written_bytes },
    };
    uint64_t left_queue =
        call->launched_usec ? call->launched_usec : MAX(call->ended_usec, call->received_usec);
    json_t *usage =
        must(json_pack("{sI}", "queueUsec", (json_int_t)(left_queue - call->received_usec)));

    for (size_t i = 0; i < ARRAY_LEN(figures); i++)
        json_object_set_new_nocheck(usage, figures[i].name,
                                    number(measured ? figures[i].value : -1));
    return usage;
}

static json_t *make_enforced(const struct call *call)
{
    bool on = call->confined && call->may_have_run;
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
    int status = call->report.wait_status, exit_code = -1, signal = -1;

    if (call->failed && call->failure.kind == FAILURE_EXEC)
        exit_code = call->failure.error.code == ENOENT ? 127 : 126;
    else if (call->has_report && WIFSIGNALED(status))
        signal = WTERMSIG(status);
    else if (call->has_report)
        exit_code = WEXITSTATUS(status);

    json_t *receipt = must(
        json_pack("{ss ss sI ss ss sO sO ss ss so so so so so so so s[] s[] s[] so}", "id",
                  call->id, "tenant", call->tenant, "callerUid", (json_int_t)call->uid, "policy",
                  call->permit.policy->name, "policyDigest", call->permit.policy->digest, "labels",
                  call->labels, "command", call->program, "startedAt",
                  timestamp_format(call->started_at_usec).text, "outcome", verdict->outcome,
                  "exitCode", number(exit_code), "signal", number(signal), "message",
                  varlink_printable(verdict->message), "stdout", out, "stderr", err, "usage", usage,
                  "limits", receipt_limits(&call->permit.limits), "denials", "hosts", "warnings",
                  "enforced", make_enforced(call)));
    json_object_set_new(receipt, "ownPolicy", json_boolean(call->permit.own_policy));
    return receipt;
}

json_t *receipt_if_crashed(const struct call *call)
{
    static const struct verdict running = { "interrupted",
                                            .message = "The supervisor died during the call." };
    static const struct verdict queued = {
        "interrupted",
        .message = "The supervisor died, and the call was last logged as waiting in the queue."
    };
    json_t *unknown = must(json_pack("{sn sb}", "bytes", "truncated", false));

    return make(call, call->launched_usec ? &running : &queued, make_usage(call, false),
                json_incref(unknown), unknown);
}

static void add_limit_denial(json_t *denials, const char *limit, const char *budget, int64_t count)
{
    json_array_append_new(denials, json_pack("{ss ss sI ss*}", "kind", "limit", "target", limit,
                                             "count", (json_int_t)count, "budget", budget));
}

/* RLIMIT_NPROC keeps no count: reaching it stands for one refusal. */
static int64_t refused_forks(const struct call *call)
{
    if (controllers.pids)
        return call->counters.refused_forks;
    return !call->confinement.callers_uid &&
           tasks_peak(call) >= call->permit.limits.value[LIMIT_TASKS] && tasks_peak(call) > 1;
}

/* Forks that the call's own limit or a budget above it refused. */
static void report_forks(const struct call *call, struct verdict *verdict, json_t *denials,
                         json_t *warnings)
{
    const struct budget_hit *hit = &call->budgets.tasks;
    AUTO_FREE char *budget = hit->owner ? verdict_name_budget(hit, LIMIT_TASKS) : NULL;
    int64_t refused = budget ? hit->count : refused_forks(call);

    if (refused > 0)
        add_limit_denial(denials, "tasks", hit->owner, refused);
    if (refused > 0 && budget)
        verdict_add(verdict, "%s had run out", budget);
    else if (refused > 0)
        verdict_add(verdict, "it had reached its limit of %s processes and threads",
                    unit_format(UNIT_COUNT, call->permit.limits.value[LIMIT_TASKS]).text);
    else if (budget)
        json_array_append_new(
            warnings,
            json_sprintf("During the call %s ran out, so a fork may have failed.", budget));
}

static void warn_of_guards(const struct call *call, json_t *warnings)
{
    static const char *const sentences[LAPSE_KINDS] = {
        [LAPSE_PROTECTED] = "The protected path %.255s was created or replaced during the call: "
                            "look at it before anything trusts it.",
        [LAPSE_HIDDEN] = "The hidden path %.255s was created or replaced during the call, so the "
                         "tool could read it: look at it before anything trusts it.",
        [LAPSE_UNFOLLOWED] = "The guarded path %.255s is reached by a link that was not followed "
                             "to its end, so what it leads to may have been left unguarded.",
    };
    const struct exit_report *report = &call->report;

    for (size_t i = 0; i < MIN(report->lapse_count, ARRAY_LEN(report->lapses)); i++) {
        const struct lapse *lapse = &report->lapses[i];
        AUTO_FREE char *text = must_printf(sentences[lapse->kind % LAPSE_KINDS], lapse->path);
        json_array_append_new(warnings, varlink_printable(text));
    }
    if (report->lapse_count > ARRAY_LEN(report->lapses))
        json_array_append_new(warnings,
                              json_sprintf("%zu more protected or hidden paths were not guarded.",
                                           report->lapse_count - ARRAY_LEN(report->lapses)));
    if (report->unhidden)
        json_array_append_new(warnings,
                              json_string("A hidden path was removed or replaced outside the jail, "
                                          "and the tool may have read what took its place."));
    if (!call->has_report && call->may_have_run)
        json_array_append_new(
            warnings,
            json_string("The jail made no last report, so protected paths were not checked."));
}

/* What the host could not hold for this call. */
static void warn_of_host(const struct call *call, json_t *warnings)
{
    const struct ceiling *ceiling = call->permit.ceiling;
    int status = call->report.wait_status;
    AUTO_STRV struct strv notices = { 0 };

    budget_find_unheld(ceiling_tenant_budget(ceiling, call->tenant), "The tenant's budget",
                       &notices);
    budget_find_unheld(&ceiling->budget, "The caller's budget", &notices);
    budget_find_unheld(&call->permit.settings->config->stated_budget, "The host's budget",
                       &notices);
    if (WIFSIGNALED(status) && WCOREDUMP(status))
        strv_add(&notices, "The command's crash was passed to the host's core dump handler.");
    STRV_FOREACH (notice, &notices)
        json_array_append_new(warnings, json_string(*notice));
}

json_t *receipt_make(struct call *call)
{
    json_t *denials = must(json_array()), *warnings = must(json_array());
    struct verdict verdict;

    verdict_judge(call, &verdict);
    denials_report(&call->denials, denials, warnings);
    if (verdict.limit)
        add_limit_denial(denials, verdict.limit, verdict.budget, 1);
    report_forks(call, &verdict, denials, warnings);
    warn_of_guards(call, warnings);
    if (call->may_have_run)
        warn_of_host(call, warnings);

    json_t *receipt =
        make(call, &verdict, make_usage(call, true), output_describe(&call->streams.out, false),
             output_describe(&call->streams.err, false));
    if (call->proxy)
        proxy_report(call->proxy, denials, json_object_get(receipt, "hosts"), warnings);
    json_object_set_new(receipt, "denials", denials);
    json_object_set_new(receipt, "warnings", warnings);
    return receipt;
}
