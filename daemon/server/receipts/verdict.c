#include "daemon/server/receipts/verdict.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>

#define CLAUSE_MAX 200

PRINTF(4)
static void decide(struct verdict *verdict, const char *outcome, const char *limit,
                   const char *format, ...)
{
    va_list arguments;

    verdict->outcome = outcome;
    verdict->limit = limit;
    verdict->budget = NULL;
    va_start(arguments, format);
    vsnprintf(verdict->message, sizeof(verdict->message), format, arguments);
    va_end(arguments);
}

void verdict_add(struct verdict *verdict, const char *format, ...)
{
    size_t length = MIN(strlen(verdict->message), sizeof(verdict->message) - CLAUSE_MAX - 4) - 1;
    char clause[CLAUSE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(clause, sizeof(clause), format, arguments);
    va_end(arguments);
    snprintf(verdict->message + length, sizeof(verdict->message) - length, "; %s.", clause);
}

char *verdict_name_budget(const struct budget_hit *hit, enum limit limit)
{
    const char *what = limit == LIMIT_MEMORY ? "memory" : "processes and threads";

    if (hit->size == 0)
        return must_printf("the host's supply of %s", what);
    return must_printf("the %s's budget of %s %s%s", hit->owner,
                       unit_format(limit_infos[limit].unit, hit->size).text,
                       limit == LIMIT_MEMORY ? "of " : "", what);
}

static struct unit_text limit_text(const struct result *result, enum limit limit)
{
    return unit_format(limit_infos[limit].unit, result->permit->limits.value[limit]);
}

/* A tool that had ended by itself before it could be asked to was not stopped. */
static enum stop true_stop(const struct result *result)
{
    const struct exit_report *report = &result->jail.report;
    bool killed = WIFSIGNALED(report->wait_status) && WTERMSIG(report->wait_status) == SIGKILL;

    return result->jail.has_report && !report->terminated && !killed && result->stop != STOP_SYSCALL
               ? STOP_NONE
               : result->stop;
}

static void judge_cancel(const struct result *result, struct verdict *verdict)
{
    const char *when = result->launched_usec ? "" : " while it waited in the queue";

    if (result->is_for_stage)
        decide(
            verdict, "canceled", NULL,
            "The command was ended for a commit, checkpoint or rollback of its session's stage.");
    else if (result->has_yielded)
        decide(verdict, "canceled", NULL,
               "The call was a spare, and was canceled because another call waited for a slot.");
    else if (result->cancel_reason[0])
        decide(verdict, "canceled", NULL,
               "The call was canceled%s, by a Cancel from uid %u that gave the reason \"%s\".",
               when, (uid_t)result->canceled_by, result->cancel_reason);
    else if (result->canceled_by < 0)
        decide(verdict, "canceled", NULL, "The call was canceled%s, because its caller hung up.",
               when);
    else
        decide(verdict, "canceled", NULL, "The call was canceled%s, by a Cancel from uid %u.", when,
               (uid_t)result->canceled_by);
}

static void judge_budget(const struct result *result, struct verdict *verdict)
{
    AUTO_FREE char *budget = verdict_name_budget(&result->jail.memory_budget, LIMIT_MEMORY);

    decide(verdict, "memory", "memory", "The command was ended because %s ran out.", budget);
    verdict->budget = result->jail.memory_budget.owner;
}

static void judge_disk(const struct result *result, struct verdict *verdict)
{
    if (result->jail.report.over_disk) {
        decide(verdict, "disk", "disk", "The command reached %s limit of %s written to disk.",
               result->session ? "its session's" : "its", limit_text(result, LIMIT_DISK).text);
        return;
    }
    decide(verdict, "disk", "disk",
           "The command was ended because the host's disk for stages is nearly full; committing, "
           "rolling back or discarding a stage frees it.");
    verdict->budget = "host";
}

static void judge_stop(const struct result *result, struct verdict *verdict)
{
    AUTO_FREE char *name =
        result->stop == STOP_SYSCALL ? filter_call_name(result->jail.denials.fatal_call) : NULL;

    if (result->stop == STOP_SYSCALL)
        decide(verdict, "syscall", NULL,
               "The command was ended for the system call %s, which the policy \"%.200s\" forbids.",
               name, result->permit->policy->name);
    else if (result->stop == STOP_TIMEOUT)
        decide(verdict, "timeout", "timeout", "The command was ended at its timeout of %s.",
               limit_text(result, LIMIT_TIMEOUT).text);
    else if (result->stop == STOP_CPU_TIME)
        decide(verdict, "cpu_time", "cpuTime",
               "The command was ended after using its %s of CPU time.",
               limit_text(result, LIMIT_CPU_TIME).text);
    else if (result->stop == STOP_CANCELED)
        judge_cancel(result, verdict);
    else
        decide(verdict, "interrupted", NULL, "The call was ended because the supervisor stopped.");
}

/* `subject` is "The session", or a clause about a command that ends in "its session". */
static void judge_session(const struct result *result, const char *subject, struct verdict *verdict)
{
    const struct permit *permit = result->is_session ? result->permit : result->permit->session;
    const struct exit_report *report = &result->jail.report;
    const int64_t *limits = permit->limits.value;
    const char *closed = result->is_session ? "closed" : "canceled";
    enum stop stop = result->is_session || result->is_sessions_stop ? result->stop : STOP_NONE;

    if (stop == STOP_CANCELED && result->canceled_by >= 0)
        decide(verdict, closed, NULL, "%s was closed by uid %u.", subject,
               (uid_t)result->canceled_by);
    else if (stop == STOP_CANCELED)
        decide(verdict, closed, NULL, "%s was closed.", subject);
    else if (stop == STOP_IDLE)
        decide(verdict, closed, NULL, "%s was closed after it had been idle for %s.", subject,
               unit_format(UNIT_USEC, result->idle_usec).text);
    else if (stop == STOP_TIMEOUT)
        decide(verdict, "timeout", "timeout", "%s reached its lifetime of %s.", subject,
               unit_format(UNIT_USEC, limits[LIMIT_TIMEOUT]).text);
    else if (stop == STOP_CPU_TIME)
        decide(verdict, "cpu_time", "cpuTime", "%s used up its %s of CPU time.", subject,
               unit_format(UNIT_USEC, limits[LIMIT_CPU_TIME]).text);
    else if (stop == STOP_INTERRUPTED)
        decide(verdict, "interrupted", NULL, "%s ended with the supervisor.", subject);
    else if (report->unhidden)
        decide(verdict, "interrupted", NULL,
               "%s had to end: a protected or hidden path could not be guarded again.", subject);
    else if (report->over_memory && result->is_session)
        decide(verdict, "memory", "memory",
               "%s ran out of memory, with no command left whose end would free any.", subject);
    else
        decide(verdict, "interrupted", NULL, "%s lost a process that it cannot do without.",
               subject);
}

/* Whether a command was killed as its session ended, for no cause of its own. */
static bool ended_with_session(const struct result *result)
{
    const struct jail_facts *jail = &result->jail;

    if (!result->permit->session)
        return false;
    if (result->is_sessions_stop)
        return true_stop(result) != STOP_NONE;
    return jail->report.lost_session && result->stop == STOP_NONE && !jail->report.over_memory &&
           jail->counters.oom_kills <= 0 &&
           (!jail->has_report || WIFSIGNALED(jail->report.wait_status));
}

void verdict_judge(const struct result *result, struct verdict *verdict)
{
    const struct exit_report *report = &result->jail.report;
    const struct error *error = &result->failure.error;
    const char *program = result->program;
    int status = report->wait_status;

    if (result->is_session)
        judge_session(result, "The session", verdict);
    else if (result->failed && result->failure.kind == FAILURE_EXEC)
        decide(verdict, "exec_failed", NULL,
               error->code == ENOENT ? "The command \"%s\" was not found in the jail (%s)."
                                     : "The command \"%s\" cannot be executed (%s).",
               program, error->message);
    else if (result->failed && !result->jail.may_have_run)
        decide(verdict, "setup_failed", NULL, "The jail could not be set up: %s.", error->message);
    else if (result->failed)
        decide(verdict, "interrupted", NULL, "The call was ended just as its command started: %s.",
               error->message);
    else if (ended_with_session(result))
        judge_session(result, "The command was ended because its session", verdict);
    else if (true_stop(result) != STOP_NONE)
        judge_stop(result, verdict);
    else if ((report->over_memory && !report->over_session) ||
             (result->jail.counters.oom_kills > 0 && result->jail.counters.own_ooms > 0))
        decide(verdict, "memory", "memory",
               "The command was ended for using more than its %s of memory.",
               limit_text(result, LIMIT_MEMORY).text);
    else if (result->jail.memory_budget.owner)
        judge_budget(result, verdict);
    else if (report->over_disk || report->store_full)
        judge_disk(result, verdict);
    else if (report->unhidden && !result->session)
        decide(
            verdict, "interrupted", NULL,
            "The call was ended because a hidden path was removed or replaced outside the jail.");
    else if (report->unwatchable)
        decide(verdict, "interrupted", NULL,
               "The call was ended because it ran a program that it may not read, whose memory "
               "the watchdog cannot measure; make the program readable.");
    else if (report->over_tasks)
        decide(verdict, "tasks", "tasks",
               "The command was ended for having more than %s processes and threads.",
               limit_text(result, LIMIT_TASKS).text);
    else if (!result->jail.may_have_run)
        decide(verdict, "setup_failed", NULL,
               "The jail could not be set up: a process that was building it died.");
    else if (!result->jail.has_report)
        decide(verdict, "interrupted", NULL, "The call was ended because its worker died.");
    else if (WIFSIGNALED(status))
        decide(verdict, "signaled", NULL, "The command was ended by signal %d (%s).",
               WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        decide(verdict, "exited", NULL, "The command exited with status %d.", WEXITSTATUS(status));
}
