/* tooljail usage */
#include "client/cli/commands.h"
#include "client/cli/selection.h"
#include "lib/text/text.h"
#include "lib/text/timestamp.h"
#include "lib/text/units.h"

#include <errno.h>

static const char help[] =
    "Usage: tooljail usage [OPTIONS]\n\n"
    "Adds up the logged receipts of your calls (for root, everyone's) by tenant.\n\n" SELECTION_HELP
    "  --by-label KEY      a row for each value of this label (up to 4 times)\n"
    "  --json              one JSON object, in microseconds and bytes\n"
    "  --socket PATH       the supervisor's socket\n\n"
    "Example:\n  tooljail usage --since 2026-01 --until 2026-02 --by-label project\n";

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

static void print_memory_and_refusals(const json_t *row)
{
    const json_t *memory = json_object_get(row, "memoryByteSeconds"), *count;
    json_t *refusals = json_object_get(row, "refusals");
    json_int_t refused = 0;
    const char *error;

    json_object_foreach (refusals, error, count)
        refused += json_integer_value(count);
    if (json_is_integer(memory))
        printf(" %12.3f", (double)json_integer_value(memory) / GIB);
    else
        printf(" %12s", "-");
    printf(" %8lld", refused);
}

/* They come last, since a value may be long and have spaces. */
static void print_labels(const json_t *row)
{
    json_t *labels = json_object_get(row, "labels");
    const json_t *value;
    const char *key;

    json_object_foreach (labels, key, value) {
        AUTO_FREE char *pair = must_printf("%s=%s", key, json_string_value(value));
        AUTO_FREE char *printable = text_printable(pair);
        printf("  %s", printable);
    }
}

static void print_table(const json_t *rows, bool has_labels)
{
    int width = column_width(rows, "tenant", 6);

    printf("%-*s  %6s", width, "TENANT", "UID");
    for (size_t i = 0; i < ARRAY_LEN(figures); i++)
        printf(" %8s", figures[i].heading);
    printf(" %12s %8s%s\n", "GIB-SECONDS", "REFUSED", has_labels ? "  LABELS" : "");
    for (size_t n = 0; n < json_array_size(rows); n++) {
        const json_t *row = json_array_get(rows, n);

        print_cell(row, "tenant", width);
        printf("%6lld", json_integer_value(json_object_get(row, "callerUid")));
        for (size_t i = 0; i < ARRAY_LEN(figures); i++) {
            const json_t *total = json_object_get(row, figures[i].key);
            struct unit_text text = unit_format(figures[i].unit, json_integer_value(total));
            printf(" %8s", json_is_null(total) ? "-" : text.text);
        }
        print_memory_and_refusals(row);
        print_labels(row);
        putchar('\n');
    }
}

static int set_groups(struct ask *ask, const struct strv *keys)
{
    STRV_FOREACH (key, keys)
        if (json_array_append_new(options_member(ask->parameters, "groupBy", json_array),
                                  json_string(*key)) < 0)
            return error_set(&ask->err, EINVAL, "the label \"%s\" is not UTF-8", *key);
    return 0;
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
        print_table(rows, json_object_get(ask->parameters, "groupBy") != NULL);
    if (kept_usec > since_usec)
        complain("the log reaches back only to %s: calls that ended earlier are not counted",
                 kept.text);
    return 0;
}

int command_usage(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    AUTO_SELECTION struct selection selection = { 0 };
    AUTO_STRV struct strv groups = { 0 };
    bool json = false;
    const struct flag flags[] = {
        SELECTION_FLAGS(selection),
        { "by-label", .list = &groups },
        { "json", .set = &json },
        { 0 },
    };

    int r = ask_parse(&ask, argc, argv, flags, help, false);
    if (r == 0)
        r = selection_apply(&selection, &ask);
    if (r == 0)
        r = set_groups(&ask, &groups);
    if (r == 0)
        r = report(&ask, selection.since_usec, json);
    return ask_finish(&ask, r);
}
