/* tooljail usage */
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "lib/text/timestamp.h"
#include "lib/text/units.h"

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
    enum unit unit;
} figures[] = {
    { "calls", "CALLS", UNIT_COUNT },
    { "cpuUsec", "CPU", UNIT_USEC },
    { "wallUsec", "WALL", UNIT_USEC },
    { "queueUsec", "QUEUED", UNIT_USEC },
    { "memoryPeakBytes", "PEAK", UNIT_BYTES },
    { "readBytes", "READ", UNIT_BYTES },
    { "writtenBytes", "WRITTEN", UNIT_BYTES },
    { "sentBytes", "SENT", UNIT_BYTES },
    { "receivedBytes", "RECEIVED", UNIT_BYTES },
};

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

/* Leaves the last reply in `ask`. */
static int fetch_rows(struct ask *ask, json_t *rows)
{
    for (;;) {
        int r = ask_call(ask, "GetUsage");
        if (r < 0)
            return r;
        json_array_extend(rows, json_object_get(ask->reply, "tenants"));
        json_t *cursor = json_object_get(ask->reply, "cursor");
        if (!json_is_string(cursor))
            return 0;
        json_object_set(ask->parameters, "cursor", cursor);
    }
}

static int report(struct ask *ask, uint64_t since_usec, bool json)
{
    json_auto_t *rows = must(json_array());
    uint64_t kept_usec = 0;

    int r = fetch_rows(ask, rows);
    if (r < 0)
        return r;
    bool damaged = ask_note_damage(ask);
    const char *kept_since = json_string_value(json_object_get(ask->reply, "keptSince"));
    if (kept_since)
        timestamp_parse(kept_since, &kept_usec);

    struct timestamp_text kept = timestamp_format(kept_usec);
    bool complete = kept_usec <= since_usec && !damaged;
    json_auto_t *all = must(json_pack("{s:b,s:s?,s:O}", "complete", complete, "keptSince",
                                      kept_usec ? kept.text : NULL, "tenants", rows));
    if (json)
        print_json_line(all);
    else
        print_table(rows);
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
