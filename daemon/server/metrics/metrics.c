/* Figures are kept by caller. Callers choose tenant names, so each has a bounded number of its own:
 * later names are counted together, as are later callers, under a label that no tenant can have. */
#include "daemon/server/metrics/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define CALLERS_MAX 64
#define TENANTS_MAX 256
#define KINDS_MAX 32 /* of outcomes, and of errors */
#define OTHER "(other)"
#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._@-"

enum table_kind { OUTCOMES, REFUSALS, LAUNCHES, TENANTS, REFUSED_TENANTS, TABLE_KINDS };
enum column { COUNT, CPU, WALL, QUEUE, READ, WRITTEN, MEMORY, COLUMNS };
enum histogram_kind { QUEUE_WAIT, LAUNCH, HISTOGRAM_KINDS };

static const uint64_t bucket_usec[] = {
    250,    500,    1000,   2500,    5000,    10000,   25000,    50000,
    100000, 250000, 500000, 1000000, 2500000, 5000000, 15000000, 60000000,
};

static const char *const usage_keys[COLUMNS] = {
    [CPU] = "cpuUsec",    [WALL] = "wallUsec",        [QUEUE] = "queueUsec",
    [READ] = "readBytes", [WRITTEN] = "writtenBytes", [MEMORY] = "memoryByteSeconds",
};

static const struct counter {
    const char *name, *label;
    enum table_kind table;
    enum column column;
    const char *help;
} counters[] = {
    { "calls_total", "outcome", OUTCOMES, COUNT, "Calls that ended." },
    { "refusals_total", "error", REFUSALS, COUNT, "Calls that were refused." },
    { "launches_total", "source", LAUNCHES, COUNT, "Launches, by where the jail came from." },
    { "tenant_calls_total", "tenant", TENANTS, COUNT, "Calls that ended." },
    { "tenant_cpu_seconds_total", "tenant", TENANTS, CPU, "CPU time of calls that ended." },
    { "tenant_wall_seconds_total", "tenant", TENANTS, WALL, "Running time of calls that ended." },
    { "tenant_queue_seconds_total", "tenant", TENANTS, QUEUE, "Waiting time of calls that ended." },
    { "tenant_read_bytes_total", "tenant", TENANTS, READ, "Bytes read from storage." },
    { "tenant_written_bytes_total", "tenant", TENANTS, WRITTEN, "Bytes written to storage." },
    { "tenant_memory_byte_seconds_total", "tenant", TENANTS, MEMORY,
      "Memory of calls that ended, integrated over time." },
    { "tenant_refusals_total", "tenant", REFUSED_TENANTS, COUNT,
      "Calls and sessions that were refused." },
};

static const struct histogram_info {
    const char *name, *usage_key, *help;
} histogram_infos[HISTOGRAM_KINDS] = {
    [QUEUE_WAIT] = { "queue_wait_seconds", "queueUsec", "Time that calls waited for their turn." },
    [LAUNCH] = { "launch_seconds", "launchUsec", "Time from a call's turn to its tool's start." },
};

struct row {
    char label[65];
    uint64_t values[COLUMNS];
    bool measured[COLUMNS]; /* by at least one call; otherwise the series is left out */
};

struct table {
    struct row *rows;
    size_t count;
};

struct histogram {
    uint64_t at_most[ARRAY_LEN(bucket_usec)], count, sum_usec;
};

struct caller {
    uid_t uid;
    char label[16];
    struct table tables[TABLE_KINDS];
    struct histogram histograms[HISTOGRAM_KINDS];
};

struct metrics {
    struct caller callers[CALLERS_MAX + 1];
    size_t count;
};

struct metrics *metrics_new(void)
{
    return must_calloc(1, sizeof(struct metrics));
}

struct metrics *server_metrics(void)
{
    static struct metrics own;

    return &own;
}

void metrics_free(struct metrics *metrics)
{
    for (size_t i = 0; metrics && i < metrics->count; i++)
        for (size_t kind = 0; kind < TABLE_KINDS; kind++)
            free(metrics->callers[i].tables[kind].rows);
    free(metrics);
}

static struct caller *caller_for(struct metrics *metrics, uid_t uid)
{
    size_t i = 0;

    while (i < MIN(metrics->count, CALLERS_MAX) && metrics->callers[i].uid != uid)
        i++;
    struct caller *caller = &metrics->callers[i];
    if (i < metrics->count)
        return caller;

    metrics->count++;
    if (i == CALLERS_MAX) {
        snprintf(caller->label, sizeof(caller->label), OTHER); /* with uid 0: for root's eyes */
    } else {
        caller->uid = uid;
        snprintf(caller->label, sizeof(caller->label), "%u", uid);
    }
    return caller;
}

static struct row *table_find(const struct table *table, const char *label)
{
    for (size_t i = 0; i < table->count; i++)
        if (str_equal(table->rows[i].label, label))
            return &table->rows[i];
    return NULL;
}

static void row_add(struct row *row, size_t column, uint64_t value)
{
    row->values[column] += value;
    row->measured[column] = true;
}

/* Counts one under `label`. A label that would need escaping is not used. */
static struct row *caller_count(struct caller *caller, enum table_kind kind, const char *label)
{
    struct table *table = &caller->tables[kind];
    struct row *row = label ? table_find(table, label) : NULL;
    size_t most = kind == TENANTS || kind == REFUSED_TENANTS ? TENANTS_MAX : KINDS_MAX;

    if (!row && (!label || table->count >= most || label[strspn(label, LABEL_CHARACTERS)] ||
                 strlen(label) >= sizeof(row->label))) {
        label = OTHER;
        row = table_find(table, label);
    }
    if (!row) {
        table->rows = must(reallocarray(table->rows, table->count + 1, sizeof(*row)));
        row = &table->rows[table->count++];
        *row = (struct row){ 0 };
        snprintf(row->label, sizeof(row->label), "%s", label);
    }
    row_add(row, COUNT, 1);
    return row;
}

void metrics_count_launch(struct metrics *metrics, uid_t uid, enum jail_source source)
{
    static const char *const names[] = {
        [JAIL_BUILT] = "built",
        [JAIL_POOL] = "pool",
        [JAIL_STANDBY] = "standby",
    };

    caller_count(caller_for(metrics, uid), LAUNCHES, names[source]);
}

void metrics_count_refusal(struct metrics *metrics, uid_t uid, const char *static_error_name)
{
    const char *dot = strrchr(static_error_name, '.');

    caller_count(caller_for(metrics, uid), REFUSALS, dot ? dot + 1 : static_error_name);
}

/* In a table of its own, so that refused names take no labels from tenants that run. */
void metrics_count_tenants_refusal(struct metrics *metrics, uid_t uid, const char *tenant)
{
    caller_count(caller_for(metrics, uid), REFUSED_TENANTS, tenant);
}

static void histogram_add(struct histogram *histogram, uint64_t usec)
{
    for (size_t i = 0; i < ARRAY_LEN(bucket_usec); i++)
        histogram->at_most[i] += usec <= bucket_usec[i];
    histogram->count++;
    histogram->sum_usec += usec;
}

void metrics_count_receipt(struct metrics *metrics, json_t *receipt)
{
    uid_t uid = (uid_t)json_integer_value(json_object_get(receipt, "callerUid"));
    struct caller *caller = caller_for(metrics, uid);
    const json_t *usage = json_object_get(receipt, "usage");

    caller_count(caller, OUTCOMES, json_string_value(json_object_get(receipt, "outcome")));
    struct row *tenant =
        caller_count(caller, TENANTS, json_string_value(json_object_get(receipt, "tenant")));
    for (size_t i = COUNT + 1; i < COLUMNS; i++) {
        const json_t *figure = json_object_get(usage, usage_keys[i]);
        if (json_is_integer(figure))
            row_add(tenant, i, (uint64_t)json_integer_value(figure));
    }
    for (size_t i = 0; i < HISTOGRAM_KINDS; i++) {
        const json_t *usec = json_object_get(usage, histogram_infos[i].usage_key);
        if (json_is_integer(usec))
            histogram_add(&caller->histograms[i], (uint64_t)json_integer_value(usec));
    }
}

static void print_head(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP tooljail_%s %s\n# TYPE tooljail_%s %s\n", name, help, name, type);
}

static void print_gauge(FILE *out, const char *name, size_t value, const char *help)
{
    print_head(out, name, "gauge", help);
    fprintf(out, "tooljail_%s %zu\n", name, value);
}

static void print_seconds(FILE *out, uint64_t usec)
{
    fprintf(out, "%" PRIu64 ".%06" PRIu64 "\n", usec / USEC_PER_SEC, usec % USEC_PER_SEC);
}

static void print_counter(FILE *out, const struct counter *counter, const struct caller *caller)
{
    const struct table *table = &caller->tables[counter->table];

    for (size_t i = 0; i < table->count; i++) {
        if (!table->rows[i].measured[counter->column])
            continue;
        uint64_t value = table->rows[i].values[counter->column];
        fprintf(out, "tooljail_%s{caller=\"%s\",%s=\"%s\"} ", counter->name, caller->label,
                counter->label, table->rows[i].label);
        if (counter->column >= CPU && counter->column <= QUEUE)
            print_seconds(out, value);
        else
            fprintf(out, "%" PRIu64 "\n", value);
    }
}

static void print_histogram(FILE *out, size_t kind, const struct caller *caller)
{
    const struct histogram *histogram = &caller->histograms[kind];
    const char *name = histogram_infos[kind].name;

    for (size_t i = 0; i < ARRAY_LEN(bucket_usec); i++)
        fprintf(out, "tooljail_%s_bucket{caller=\"%s\",le=\"%g\"} %" PRIu64 "\n", name,
                caller->label, (double)bucket_usec[i] / USEC_PER_SEC, histogram->at_most[i]);
    fprintf(out, "tooljail_%s_bucket{caller=\"%s\",le=\"+Inf\"} %" PRIu64 "\n", name, caller->label,
            histogram->count);
    fprintf(out, "tooljail_%s_count{caller=\"%s\"} %" PRIu64 "\n", name, caller->label,
            histogram->count);
    fprintf(out, "tooljail_%s_sum{caller=\"%s\"} ", name, caller->label);
    print_seconds(out, histogram->sum_usec);
}

char *metrics_render(const struct metrics *metrics, uid_t reader, const struct metrics_gauges *now)
{
    const struct caller *seen[CALLERS_MAX + 1];
    size_t seen_count = 0;
    char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));

    for (size_t i = 0; i < metrics->count; i++)
        if (reader == 0 || metrics->callers[i].uid == reader)
            seen[seen_count++] = &metrics->callers[i];

    print_gauge(out, "running_calls", now->running, "Calls that hold a slot.");
    print_gauge(out, "queued_calls", now->queued, "Calls that wait for their turn.");
    print_gauge(out, "open_sessions", now->sessions, "Sessions that are open.");
    print_gauge(out, "pool_workers", now->pool, "Prepared workers in the pool.");
    print_gauge(out, "standby_jails", now->standby, "Jails that wait for a repeated request.");
    print_gauge(out, "connections", now->connections, "Open connections.");
    for (size_t kind = 0; kind < ARRAY_LEN(counters); kind++) {
        print_head(out, counters[kind].name, "counter", counters[kind].help);
        for (size_t i = 0; i < seen_count; i++)
            print_counter(out, &counters[kind], seen[i]);
    }
    for (size_t kind = 0; kind < HISTOGRAM_KINDS; kind++) {
        print_head(out, histogram_infos[kind].name, "histogram", histogram_infos[kind].help);
        for (size_t i = 0; i < seen_count; i++)
            print_histogram(out, kind, seen[i]);
    }
    return must(fclose(out) == 0 ? text : NULL);
}
