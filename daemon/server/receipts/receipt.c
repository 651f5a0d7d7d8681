#include "daemon/server/receipts/receipt.h"

#include "daemon/server/base/log.h"
#include "daemon/server/config/unheld.h"
#include "daemon/server/metrics/metrics.h"
#include "daemon/server/receipts/forbidden_calls.h"
#include "daemon/server/receipts/lapses.h"
#include "daemon/server/receipts/proxy_traffic.h"
#include "daemon/server/receipts/verdict.h"
#include "lib/text/timestamp.h"
#include "proto/platform.h"
#include "proto/varlink/varlink.h"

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

static int64_t tasks_peak(const struct result *result)
{
    return !result->permit->spec.n.watch_tasks ? result->jail.counters.tasks_peak
           : result->jail.has_report           ? result->jail.report.tasks_peak
                                               : -1;
}

/* It still grows if its jail runs, or has ended without a last word. */
static int64_t memory_byte_seconds(const struct result *result)
{
    double figure = integral_read(&result->jail.memory, now_usec());

    if (!result->jail.knows_memory || !(figure >= 0)) /* nor is NaN a figure */
        return -1;
    return figure < (double)INT64_MAX ? (int64_t)figure : INT64_MAX;
}

int64_t result_wall_usec(const struct result *result)
{
    if (result->jail.has_report)
        return result->jail.report.wall_usec;
    return result->started_usec ? (int64_t)(result->ended_usec - result->started_usec) : -1;
}

json_t *receipt_usage(const struct result *result, bool measured)
{
    const struct counters *c = &result->jail.counters;
    const struct exit_report *report = &result->jail.report;
    bool started = result->started_usec != 0;
    int64_t resident = result->jail.has_report ? report->resident_peak_bytes : -1;
    const struct {
        const char *name;
        int64_t value;
    } figures[] = {
        { "launchUsec", started ? (int64_t)(result->started_usec - result->launched_usec) : -1 },
        { "wallUsec", result_wall_usec(result) },
        { "cpuUsec", c->cpu_usec },
        { "userUsec", c->user_usec },
        { "systemUsec", c->system_usec },
        { "throttledUsec", c->throttled_usec },
        { "memoryPeakBytes", !result->permit->spec.n.watch_memory ? c->memory_peak_bytes
                             : result->jail.has_report ? MAX(report->memory_peak_bytes, resident)
                                                       : -1 },
        { "memoryByteSeconds", memory_byte_seconds(result) },
        { "residentPeakBytes", resident },
        { "pageCacheBytes", c->page_cache_bytes },
        { "tasksPeak", tasks_peak(result) },
        { "readBytes", c->read_bytes },
        { "writtenBytes", c->written_bytes },
    };
    uint64_t left_queue = result->launched_usec ? result->launched_usec
                                                : MAX(result->ended_usec, result->received_usec);
    json_t *usage =
        must(json_pack("{sI}", "queueUsec", (json_int_t)(left_queue - result->received_usec)));

    for (size_t i = 0; i < ARRAY_LEN(figures); i++)
        json_object_set_new_nocheck(usage, figures[i].name,
                                    number(measured ? figures[i].value : -1));
    return usage;
}

/* RLIMIT_NPROC counts by uid, so it holds only a whole jail that has a uid, or a user namespace, of
 * its own. */
static bool has_own_task_count(const struct result *result)
{
    const struct permit *permit = result->permit;

    return (platform.is_rootless || !result->jail.confinement.callers_uid) &&
           (uint64_t)permit->limits.value[LIMIT_TASKS] == permit->spec.n.tasks;
}

static json_t *make_enforced(const struct result *result)
{
    const struct jail_facts *jail = &result->jail;
    const struct jail_numbers *spec = &result->permit->spec.n;
    bool callers_uid = jail->confinement.callers_uid;
    const char *tasks = has_own_task_count(result) ? "rlimit" : "watchdog";
    const char *disk = jail->confinement.stage_bytes > 0 ? "image"
                       : spec->disk_bytes > 0            ? "watchdog"
                                                         : "none";

    if (!jail->confined || !jail->may_have_run)
        return must(json_pack("{sn sn sn sn sn sn}", "landlockAbi", "memory", "tasks", "cpu",
                              "identity", "disk"));
    return must(json_pack(
        "{so ss ss ss ss ss}", "landlockAbi", number(jail->confinement.landlock_abi), "memory",
        spec->watch_memory ? "watchdog" : "cgroup", "tasks", spec->watch_tasks ? tasks : "cgroup",
        "cpu", platform_has("cpu") ? "cgroup" : "none", "identity",
        callers_uid ? "caller" : "ephemeral", "disk", disk));
}

static json_t *make_staged(const struct result *result)
{
    const struct stage_spec *stage = &result->permit->spec.stage;
    const struct stage_counts *counts = &result->jail.report.stage;
    bool is_counted = result->jail.has_report && counts->state == COUNT_DONE;
    const char *const names[] = { "added", "modified", "deleted", "protected", "pending" };
    const uint32_t values[] = { counts->added, counts->modified, counts->deleted, counts->protected,
                                counts->pending };

    if (stage->verb == STAGE_NONE)
        return json_null();
    json_t *staged = must(json_pack("{ss?}", "name", stage->name[0] ? stage->name : NULL));
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        json_object_set_new(staged, names[i], number(is_counted ? (int64_t)values[i] : -1));
    return staged;
}

/* A stage keeps the size that it was made with. */
static json_t *make_limits(const struct result *result)
{
    struct limits limits = result->permit->limits;

    if (result->jail.confinement.stage_bytes > 0)
        limits.value[LIMIT_DISK] = (int64_t)result->jail.confinement.stage_bytes;
    return receipt_limits(&limits);
}

static json_t *make_output(struct output_size size)
{
    return must(json_pack("{so sb}", "bytes", number(size.bytes), "truncated", size.truncated));
}

static json_t *make(const struct result *result, const json_t *labels,
                    const struct verdict *verdict, bool measured)
{
    const struct permit *permit = result->permit;
    struct output_size unknown = { .bytes = -1 };
    int status = result->jail.report.wait_status, exit_code = -1, signal = -1;
    bool has_status = result->jail.has_report && !result->is_session;

    if (result->failed && result->failure.kind == FAILURE_EXEC)
        exit_code = result->failure.error.code == ENOENT ? 127 : 126;
    else if (has_status && WIFSIGNALED(status))
        signal = WTERMSIG(status);
    else if (has_status)
        exit_code = WEXITSTATUS(status);

    const struct {
        const char *name;
        json_t *value;
    } fields[] = {
        { "id", json_string(result->id) },
        { "tenant", json_string(permit->tenant_name) },
        { "callerUid", json_integer(permit->caller->identity.uid) },
        { "policy", json_string(permit->policy->name) },
        { "policyDigest", json_string(permit->policy->digest) },
        { "labels", json_deep_copy(labels) },
        { "command", json_string(result->program) },
        { "startedAt", json_string(timestamp_format(result->started_at_usec).text) },
        { "outcome", json_string(verdict->outcome) },
        { "exitCode", number(exit_code) },
        { "signal", number(signal) },
        { "message", varlink_printable(verdict->message) },
        { "stdout", make_output(measured ? result->out : unknown) },
        { "stderr", make_output(measured ? result->err : unknown) },
        { "usage", receipt_usage(result, measured) },
        { "limits", make_limits(result) },
        { "denials", json_array() },
        { "hosts", json_array() },
        { "warnings", json_array() },
        { "enforced", make_enforced(result) },
        { "ownPolicy", json_boolean(permit->is_own_policy) },
        { "session", result->session ? json_string(result->session) : json_null() },
        { "stage", make_staged(result) },
    };
    json_t *receipt = must(json_object());

    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        json_object_set_new_nocheck(receipt, fields[i].name, must(fields[i].value));
    return receipt;
}

json_t *receipt_if_crashed(const struct result *result, const json_t *labels)
{
    static const struct verdict running = { "interrupted",
                                            .message = "The supervisor died during the call." };
    static const struct verdict queued = {
        "interrupted",
        .message = "The supervisor died, and the call was last logged as waiting in the queue."
    };

    static const struct verdict session = { "interrupted",
                                            .message = "The supervisor died during the session." };

    return make(result, labels,
                result->is_session      ? &session
                : result->launched_usec ? &running
                                        : &queued,
                false);
}

static void add_limit_denial(json_t *denials, const char *limit, const char *budget, int64_t count)
{
    json_array_append_new(denials, json_pack("{ss ss sI ss*}", "kind", "limit", "target", limit,
                                             "count", (json_int_t)count, "budget", budget));
}

/* RLIMIT_NPROC keeps no count: reaching it stands for one refusal. In a rootless session, the job
 * that is forked ahead has the tool's uid, and takes one of the tasks. */
static int64_t refused_forks(const struct result *result)
{
    if (!result->permit->spec.n.watch_tasks)
        return result->jail.counters.refused_forks;

    int64_t ahead = platform.is_rootless && result->session;
    return has_own_task_count(result) && !result->is_session &&
           tasks_peak(result) >= result->permit->limits.value[LIMIT_TASKS] - ahead &&
           tasks_peak(result) > 1;
}

/* Forks that the call's own limit or a budget above it refused. */
static void report_forks(const struct result *result, struct verdict *verdict, json_t *denials,
                         json_t *warnings)
{
    const struct budget_hit *hit = &result->jail.tasks_budget;
    AUTO_FREE char *budget = hit->owner ? verdict_name_budget(hit, LIMIT_TASKS) : NULL;
    int64_t refused = budget ? hit->count : refused_forks(result);

    if (refused > 0)
        add_limit_denial(denials, "tasks", hit->owner, refused);
    if (refused > 0 && budget)
        verdict_add(verdict, "%s had run out", budget);
    else if (refused > 0)
        verdict_add(verdict, "it had reached its limit of %s processes and threads",
                    unit_format(UNIT_COUNT, result->permit->limits.value[LIMIT_TASKS]).text);
    else if (budget)
        json_array_append_new(
            warnings,
            json_sprintf("During the call %s ran out, so a fork may have failed.", budget));
}

static void report_full_stage(const struct result *result, struct verdict *verdict, json_t *denials)
{
    if (!result->jail.report.stage_full)
        return;
    add_limit_denial(denials, "disk", NULL, 1);
    verdict_add(verdict, "its stage of %s had little or no room left for bytes or files",
                unit_format(UNIT_BYTES, (int64_t)result->jail.confinement.stage_bytes).text);
}

static void warn_of_guards(const struct result *result, json_t *warnings)
{
    const struct exit_report *report = &result->jail.report;

    lapses_report(report, warnings);
    if (report->unhidden && !result->session)
        json_array_append_new(warnings,
                              json_string("A hidden path was removed or replaced outside the jail, "
                                          "and the tool may have read what took its place."));
    if (!result->jail.has_report && result->jail.may_have_run)
        json_array_append_new(
            warnings,
            json_string("The jail made no last report, so protected paths were not checked."));
    if (result->jail.has_report && result->jail.may_have_run && !result->is_session &&
        result->permit->spec.stage.verb == STAGE_USE && report->stage.state != COUNT_DONE)
        json_array_append_new(warnings, json_string("The changes to the stage could not be "
                                                    "counted; its diff still lists them."));
}

/* What the host could not hold for this call. */
static void warn_of_host(const struct result *result, json_t *warnings)
{
    const struct ceiling *ceiling = result->permit->ceiling;
    int status = result->jail.report.wait_status;
    AUTO_STRV struct strv notices = { 0 };

    if (ceiling) { /* a session's owner may have lost it */
        budget_find_unheld(ceiling_tenant_budget(ceiling, result->permit->tenant_name),
                           "The tenant's budget", &notices);
        budget_find_unheld(&ceiling->budget, "The caller's budget", &notices);
    }
    budget_find_unheld(&result->permit->settings->config->stated_budget, "The host's budget",
                       &notices);
    if (result->lost_output)
        strv_add(&notices, "The supervisor was replaced while the command ran, and its earlier "
                           "output is not kept or counted.");
    if (WIFSIGNALED(status) && WCOREDUMP(status))
        strv_add(&notices, "The command's crash was passed to the host's core dump handler.");
    STRV_FOREACH (notice, &notices)
        json_array_append_new(warnings, json_string(*notice));
}

static void report_traffic(const struct result *result, json_t *denials, json_t *receipt)
{
    const struct permit *permit =
        result->permit->session ? result->permit->session : result->permit;
    json_auto_t *secrets = proxy_traffic_secrets(result->jail.proxy.traffic, &permit->grants);

    proxy_traffic_report(result->jail.proxy.traffic, denials, json_object_get(receipt, "hosts"));
    if (json_array_size(secrets) > 0)
        json_object_set(receipt, "secrets", secrets);
}

static void warn_of_proxy(const struct proxy_facts *proxy, json_t *warnings)
{
    if (!proxy->traffic)
        json_array_append_new(warnings, json_string("the proxy's figures could not be read"));
    if (proxy->ended_early)
        json_array_append_new(warnings,
                              json_sprintf("the network proxy ended early (status %d): from then "
                                           "on no host could be reached, and no attempt is listed",
                                           proxy->status));
}

json_t *receipt_make(const struct result *result, const json_t *labels)
{
    json_t *denials = must(json_array()), *warnings = must(json_array());
    struct verdict verdict;

    verdict_judge(result, &verdict);
    forbidden_calls_report(&result->jail.denials, denials, warnings);
    if (verdict.limit)
        add_limit_denial(denials, verdict.limit, verdict.budget, 1);
    report_forks(result, &verdict, denials, warnings);
    report_full_stage(result, &verdict, denials);
    warn_of_guards(result, warnings);
    if (result->jail.may_have_run)
        warn_of_host(result, warnings);

    json_t *receipt = make(result, labels, &verdict, true);
    if (result->jail.proxy.was_started)
        warn_of_proxy(&result->jail.proxy, warnings);
    if (result->jail.proxy.traffic)
        report_traffic(result, denials, receipt);
    json_object_set_new(receipt, "denials", denials);
    json_object_set_new(receipt, "warnings", warnings);
    return receipt;
}

json_t *receipt_so_far(const struct result *result, const json_t *labels)
{
    static const struct verdict verdict = {
        "interrupted", .message = "The supervisor died; this is the usage as it was last logged."
    };
    json_t *receipt = make(result, labels, &verdict, true);

    if (result->jail.proxy.traffic)
        report_traffic(result, json_object_get(receipt, "denials"), receipt);
    return receipt;
}

void receipt_publish(json_t *receipt, const struct error *log_fault)
{
    if (log_fault) {
        log_line(LOG_ERR, "the receipt of call %s is not logged: %s",
                 json_string_value(json_object_get(receipt, "id")), log_fault->message);
        json_array_append_new(json_object_get(receipt, "warnings"),
                              json_string("This receipt could not be written to the receipt log."));
    }
    metrics_count_receipt(server_metrics(), receipt);
    log_receipt(receipt);
}
