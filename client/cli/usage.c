/* tooljail usage */
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "lib/text/timestamp.h"
#include "lib/text/units.h"

#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: tooljail usage [OPTIONS]\n\n"
    "Adds up the logged receipts of your calls (for root, everyone's) by tenant.\n\n"
    "  --since WHEN   calls that ended since: 2h, 2026-01-31 (UTC), 2026-01-31T12:00:00Z\n"
    "  --tenant NAME  only this tenant's\n"
    "  --json         one JSON object, in microseconds and bytes\n"
    "  --socket PATH  the supervisor's socket\n\n"
    "Example:\n  tooljail usage --since 24h\n";

static const struct figure {
    const char *key, *heading;
    enum { FROM_COUNT, FROM_USAGE, FROM_HOSTS } source;
    enum unit unit;
    bool is_peak;
} figures[] = {
    { "calls", "CALLS", FROM_COUNT, UNIT_COUNT, false },
    { "cpuUsec", "CPU", FROM_USAGE, UNIT_USEC, false },
    { "wallUsec", "WALL", FROM_USAGE, UNIT_USEC, false },
    { "queueUsec", "QUEUED", FROM_USAGE, UNIT_USEC, false },
    { "memoryPeakBytes", "PEAK", FROM_USAGE, UNIT_BYTES, true },
    { "readBytes", "READ", FROM_USAGE, UNIT_BYTES, false },
    { "writtenBytes", "WRITTEN", FROM_USAGE, UNIT_BYTES, false },
    { "sentBytes", "SENT", FROM_HOSTS, UNIT_BYTES, false },
    { "receivedBytes", "RECEIVED", FROM_HOSTS, UNIT_BYTES, false },
};

/* A total stays null until some call has measured it. */
static void total_add(json_t *totals, const char *key, json_int_t amount, bool is_peak)
{
    json_int_t total = json_integer_value(json_object_get(totals, key));

    if (is_peak)
        total = MAX(total, amount);
    else if (__builtin_add_overflow(total, amount, &total))
        total = INT64_MAX;
    json_object_set_new(totals, key, json_integer(total));
}

static json_t *row_for(json_t *rows, json_int_t uid, const char *tenant)
{
    AUTO_FREE char *key = must_printf("%010lld %s", uid, tenant);
    json_t *row = json_object_get(rows, key);

    if (row)
        return row;
    row = must(json_pack("{s:I,s:s,s:{}}", "callerUid", uid, "tenant", tenant, "outcomes"));
    for (size_t i = 0; i < ARRAY_LEN(figures); i++)
        json_object_set_new(row, figures[i].key,
                            figures[i].source == FROM_USAGE ? json_null() : json_integer(0));
    json_object_set_new(rows, key, row);
    return row;
}

static void rows_add(json_t *rows, json_t *receipt)
{
    const json_t *hosts = json_object_get(receipt, "hosts");
    const char *tenant = "";
    const char *outcome = "";
    json_int_t uid = 0;

    json_unpack(receipt, "{s:I,s:s,s:s}", "callerUid", &uid, "tenant", &tenant, "outcome",
                &outcome);
    json_t *row = row_for(rows, uid, tenant);
    total_add(row, "calls", 1, false);
    total_add(json_object_get(row, "outcomes"), outcome, 1, false);

    for (const struct figure *figure = figures; figure < figures + ARRAY_LEN(figures); figure++) {
        const json_t *used = json_object_get(json_object_get(receipt, "usage"), figure->key);
        if (figure->source == FROM_USAGE && json_is_integer(used))
            total_add(row, figure->key, json_integer_value(used), figure->is_peak);
        for (size_t i = 0; figure->source == FROM_HOSTS && i < json_array_size(hosts); i++) {
            const json_t *bytes = json_object_get(json_array_get(hosts, i), figure->key);
            total_add(row, figure->key, json_integer_value(bytes), false);
        }
    }
}

static int key_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *rows_sorted(json_t *rows)
{
    AUTO_FREE const char **keys = must_calloc(json_object_size(rows), sizeof(*keys));
    json_t *sorted = must(json_array());
    size_t count = 0;

    for (void *at = json_object_iter(rows); at; at = json_object_iter_next(rows, at))
        keys[count++] = json_object_iter_key(at);
    qsort(keys, count, sizeof(*keys), key_compare);
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, json_object_get(rows, keys[i]));
    return sorted;
}

static void print_table(const json_t *rows)
{
    int width = column_width(rows, "tenant", 6);

    printf("%-*s  %6s", width, "TENANT", "UID");
    for (size_t i = 0; i < ARRAY_LEN(figures); i++)
        printf(" %8s", figures[i].heading);
    putchar('\n');
    for (size_t n = 0; n < json_array_size(rows); n++) {
        const json_t *row = json_array_get(rows, n);

        print_cell(row, "tenant", width);
        printf("%6lld", json_integer_value(json_object_get(row, "callerUid")));
        for (size_t i = 0; i < ARRAY_LEN(figures); i++) {
            const json_t *total = json_object_get(row, figures[i].key);
            struct unit_text text = unit_format(figures[i].unit, json_integer_value(total));
            printf(" %8s", json_is_null(total) ? "-" : text.text);
        }
        putchar('\n');
    }
}

static int report(struct ask *ask, uint64_t since_usec, bool json)
{
    json_auto_t *rows = must(json_object());
    uint64_t kept_usec = 0;
    bool damaged = false;

    for (int at_end = 0; !at_end;) {
        at_end = ask_receipts(ask);
        if (at_end < 0)
            return at_end;
        const json_t *receipts = json_object_get(ask->reply, "receipts");
        const char *kept = json_string_value(json_object_get(ask->reply, "keptSince"));
        damaged |= json_object_get(ask->reply, "damagedBytes") != NULL;
        if (kept)
            timestamp_parse(kept, &kept_usec);
        for (size_t i = 0; i < json_array_size(receipts); i++)
            rows_add(rows, json_array_get(receipts, i));
    }

    struct timestamp_text kept = timestamp_format(kept_usec);
    bool complete = kept_usec <= since_usec && !damaged;
    json_auto_t *sorted = rows_sorted(rows);
    json_auto_t *all = must(json_pack("{s:b,s:s?,s:O}", "complete", complete, "keptSince",
                                      kept_usec ? kept.text : NULL, "tenants", sorted));
    if (json)
        print_json_line(all);
    else
        print_table(sorted);
    if (kept_usec > since_usec)
        complain("the log reaches back only to %s: calls that ended earlier are not counted",
                 kept.text);
    return 0;
}

int command_usage(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    const char *since = NULL;
    const char *tenant = NULL;
    bool json = false;
    uint64_t since_usec = 0;
    const struct flag flags[] = {
        { "since", .value = &since },
        { "tenant", .value = &tenant },
        { "json", .set = &json },
        { 0 },
    };

    int r = ask_parse(&ask, argc, argv, flags, help, false);
    if (r == 0)
        r = ask_set_since(&ask, since, &since_usec);
    if (r == 0)
        r = ask_set(&ask, "tenant", tenant);
    if (r == 0)
        r = report(&ask, since_usec, json);
    return ask_finish(&ask, r);
}
