#include "daemon/server/sessions/billing.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/receipts/receipt.h"

#include <fcntl.h>
#include <stdlib.h>

/* -1 stays: it could not be measured. The kernel only estimates how CPU time divides. */
static void take_off(int64_t *figure, int64_t billed)
{
    *figure = *figure < 0 ? -1 : MAX(*figure - billed, 0);
}

static void charge(int64_t *of_session, int64_t *of_command, int64_t now)
{
    int64_t sum;
    bool overflows = __builtin_add_overflow(*of_session, MAX(now, 0) - *of_command, &sum);

    *of_session = overflows ? INT64_MAX : MAX(sum, 0);
    *of_command = MAX(now, 0);
}

void billing_charge(struct session *session, struct saved_command *command,
                    const struct result *result)
{
    struct bill *all = &session->saved.session->result.billed, *own = &command->result.billed;
    const struct counters *now = &result->jail.counters;

    charge(&all->cpu_usec, &own->cpu_usec, now->cpu_usec);
    charge(&all->user_usec, &own->user_usec, now->user_usec);
    charge(&all->system_usec, &own->system_usec, now->system_usec);
    charge(&all->read_bytes, &own->read_bytes, now->read_bytes);
    charge(&all->written_bytes, &own->written_bytes, now->written_bytes);
    charge(&all->wall_usec, &own->wall_usec, result_wall_usec(result));
}

static bool take_off_rows(struct traffic_row *rows, const struct traffic_row *billed)
{
    bool has_any = false;

    for (size_t i = 0; i <= TRAFFIC_TARGETS; i++) {
        rows[i].count -= MIN(rows[i].count, billed[i].count);
        rows[i].sent_bytes -= MIN(rows[i].sent_bytes, billed[i].sent_bytes);
        rows[i].received_bytes -= MIN(rows[i].received_bytes, billed[i].received_bytes);
        has_any |= rows[i].count > 0 || rows[i].sent_bytes > 0 || rows[i].received_bytes > 0;
    }
    return has_any;
}

/* Returns whether any is left. */
static bool take_off_traffic(struct traffic *traffic, const struct traffic *billed)
{
    if (!traffic)
        return false;
    bool has_any = take_off_rows(traffic->denied, billed->denied);
    has_any |= take_off_rows(traffic->reached, billed->reached);
    has_any |= take_off_rows(traffic->refused, billed->refused);
    has_any |= take_off_rows(traffic->secrets, billed->secrets);
    traffic->turned_away -= MIN(traffic->turned_away, billed->turned_away);
    return has_any || traffic->turned_away > 0;
}

/* Leaves what no command has been charged. Returns whether that has any traffic. */
static bool take_off_billed(const struct session *session, struct result *result)
{
    const struct saved_session *saved = session->saved.session;
    const struct bill *billed = &saved->result.billed;
    struct counters *counters = &result->jail.counters;
    int64_t wall_usec = (int64_t)(now_usec() - result->started_usec);

    take_off(&counters->cpu_usec, billed->cpu_usec);
    take_off(&counters->user_usec, billed->user_usec);
    take_off(&counters->system_usec, billed->system_usec);
    take_off(&counters->read_bytes, billed->read_bytes);
    take_off(&counters->written_bytes, billed->written_bytes);
    take_off(&wall_usec, billed->wall_usec);
    result->jail.memory = session->own_memory;
    result->jail.report.wall_usec = wall_usec;
    result->ended_usec = result->started_usec + (uint64_t)wall_usec;
    return take_off_traffic(result->jail.proxy.traffic, &saved->billed_traffic);
}

/* Many sessions that merely tick would push the receipts out of the log. */
static bool is_worth_logging(int64_t cpu_usec)
{
    return cpu_usec >= current_settings->config->usage_interval_usec / 100;
}

static int64_t read_cpu_usec(const struct session *session)
{
    return leaf_read_cpu_usec(session->jail->leaf);
}

static void read_so_far(const struct session *session, struct result *result)
{
    *result = session->result;
    result->ended_usec = now_usec();
    if (session->jail)
        result->jail = session->jail->facts;
    result->jail.proxy = (struct proxy_facts){ 0 };
    leaf_read_counters(session->jail ? session->jail->leaf : NULL, &result->jail.counters);
}

json_t *billing_live_usage(const struct session *session)
{
    struct result result;

    read_so_far(session, &result);
    return receipt_usage(&result, true);
}

/* The commands come first, so that what they are charged is not in the session's too. */
static void log_usage(struct session *session, bool even_if_same)
{
    int64_t cpu_usec = read_cpu_usec(session);
    struct session_user *user;
    struct result result;

    if (!is_worth_logging(cpu_usec - session->logged_cpu_usec) && !even_if_same)
        return;
    session->logged_cpu_usec = cpu_usec;
    LIST_FOREACH (user, &session->users, link)
        if (user->log_usage)
            user->log_usage(user->data);
    read_so_far(session, &result);
    if (session->jail->proxy)
        proxy_read_facts(session->jail->proxy, &result.jail.proxy);
    session->has_logged_traffic = take_off_billed(session, &result);
    session->logged_own_cpu_usec = result.jail.counters.cpu_usec;
    log_call_update(session->log, receipt_so_far(&result, session->labels));
    free(result.jail.proxy.traffic);
}

void billing_take_traffic(struct session *session, struct proxy_facts *ret_facts)
{
    struct traffic *billed = &session->saved.session->billed_traffic;

    if (!session->jail->proxy)
        return;
    proxy_read_facts(session->jail->proxy, ret_facts);
    if (!ret_facts->traffic)
        return;
    AUTO_FREE struct traffic *all = must_calloc(1, sizeof(*all));
    *all = *ret_facts->traffic;
    if (take_off_traffic(ret_facts->traffic, billed))
        *billed = *all;
    if (session->has_logged_traffic)
        log_usage(session, true);
}

static void on_usage_due(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct session *session = data;

    if (session->state < SESSION_EMPTY) {
        log_usage(session, false);
        session_wake(session); /* which comes back here if it still works */
    }
}

static void note_rest(struct session *session)
{
    if (!session->usage_timer || !evtimer_pending(session->usage_timer, NULL) ||
        !LIST_EMPTY(&session->users))
        return;
    int64_t own_usec = read_cpu_usec(session) - session->saved.session->result.billed.cpu_usec;
    if (!is_worth_logging(own_usec - session->logged_own_cpu_usec))
        evtimer_del(session->usage_timer);
}

void billing_note_work(struct session *session, bool is_working)
{
    if (!is_working) {
        note_rest(session);
        return;
    }
    if (!session->usage_timer)
        session->usage_timer = timer_new(on_usage_due, session);
    if (!evtimer_pending(session->usage_timer, NULL))
        timer_set(session->usage_timer, (uint64_t)current_settings->config->usage_interval_usec);
}

/* Refused forks and overruns are in the receipts of the commands that met them. */
void billing_close(struct session *session)
{
    struct jail_facts *facts = &session->result.jail;

    *facts = session->jail->facts;
    session->jail->facts.proxy.traffic = NULL;
    facts->denials = session->saved.session->result.denials;
    facts->tasks_budget = facts->memory_budget = (struct budget_hit){ 0 };
    facts->counters.refused_forks = 0;
    AUTO_CLOSE int resident =
        openat(session->jail->leaf->fd, RESIDENT_CGROUP, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    facts->report.over_memory |= cgroup_read_number(resident, "memory.events", "oom_kill") > 0;
    take_off_billed(session, &session->result);
}
