#include "daemon/server/log/totals.h"

#include <stdlib.h>
#include <string.h>

static const struct figure {
    const char *key;
    enum { FROM_COUNT, FROM_USAGE, FROM_HOSTS } source;
    bool is_peak;
} figures[FIGURE_COUNT] = {
    { "calls", FROM_COUNT, false },          { "cpuUsec", FROM_USAGE, false },
    { "wallUsec", FROM_USAGE, false },       { "queueUsec", FROM_USAGE, false },
    { "memoryPeakBytes", FROM_USAGE, true }, { "readBytes", FROM_USAGE, false },
    { "writtenBytes", FROM_USAGE, false },   { "sentBytes", FROM_HOSTS, false },
    { "receivedBytes", FROM_HOSTS, false },
};

static void figure_add(struct total *total, size_t index, int64_t amount)
{
    int64_t *sum = &total->figures[index];

    if (figures[index].is_peak)
        *sum = MAX(*sum, amount);
    else if (__builtin_add_overflow(*sum, amount, sum))
        *sum = INT64_MAX;
    total->measured |= 1U << index;
}

static void figure_take(struct total *total, size_t index, const json_t *receipt)
{
    const struct figure *figure = &figures[index];
    const json_t *used = json_object_get(json_object_get(receipt, "usage"), figure->key);
    const json_t *hosts = json_object_get(receipt, "hosts");

    if (figure->source != FROM_USAGE)
        figure_add(total, index, figure->source == FROM_COUNT);
    else if (json_is_integer(used))
        figure_add(total, index, json_integer_value(used));
    for (size_t i = 0; figure->source == FROM_HOSTS && i < json_array_size(hosts); i++) {
        const json_t *bytes = json_object_get(json_array_get(hosts, i), figure->key);
        figure_add(total, index, json_integer_value(bytes));
    }
}

struct total total_of_end(const struct record *end)
{
    json_auto_t *receipt = record_receipt(end);
    const char *tenant = json_string_value(json_object_get(receipt, "tenant"));
    const char *outcome = json_string_value(json_object_get(receipt, "outcome"));
    struct total total = { .uid = end->uid };

    if (!tenant || !outcome || strlen(tenant) > TENANT_MAX || strlen(outcome) > OUTCOME_MAX) {
        total.damaged_bytes = end->receipt_size;
        return total;
    }
    snprintf(total.tenant, sizeof(total.tenant), "%s", tenant);
    snprintf(total.outcome, sizeof(total.outcome), "%s", outcome);
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        figure_take(&total, i, receipt);
    return total;
}

static void total_merge(struct total *total, const struct total *more)
{
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        if (more->measured & 1U << i)
            figure_add(total, i, more->figures[i]);
    total->damaged_bytes += more->damaged_bytes;
}

void totals_add(struct totals *totals, const struct total *more)
{
    char key[TENANT_MAX + OUTCOME_MAX + 64];

    snprintf(key, sizeof(key), "%u %zu %s%s", more->uid, strlen(more->tenant), more->tenant,
             more->outcome);
    if (!totals->places)
        totals->places = must(json_object());
    const json_t *place = json_object_get(totals->places, key);
    if (place) {
        total_merge((struct total *)totals->items.data + json_integer_value(place), more);
        return;
    }
    json_int_t count = (json_int_t)(totals->items.size / sizeof(*more));
    json_object_set_new_nocheck(totals->places, key, must(json_integer(count)));
    pack_bytes(&totals->items, more, sizeof(*more));
}

void totals_done(struct totals *totals)
{
    free(totals->items.data);
    json_decref(totals->places);
    *totals = (struct totals){ 0 };
}

/* A total, and the name of its row: that sorts the rows, and serves as their cursor. */
struct named_total {
    char name[TENANT_MAX + 16];
    const struct total *total;
};

static int named_compare(const void *a, const void *b)
{
    const struct named_total *first = a;
    const struct named_total *second = b;
    int order = strcmp(first->name, second->name);

    return order != 0 ? order : (first->total > second->total) - (first->total < second->total);
}

/* Makes one row of the totals from `*at` on that have the same name, and moves past them. */
static json_t *row_take(const struct named_total **at, const struct named_total *end)
{
    const struct named_total *first = *at;
    json_t *outcomes = must(json_object());
    struct total sum = { 0 };

    for (; *at < end && str_equal((*at)->name, first->name); (*at)++) {
        const struct total *total = (*at)->total;
        json_object_set_new(outcomes, total->outcome, json_integer(total->figures[0]));
        total_merge(&sum, total);
    }
    json_t *row = must(json_pack("{s:I,s:s,s:o}", "callerUid", (json_int_t)first->total->uid,
                                 "tenant", first->total->tenant, "outcomes", outcomes));
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        json_object_set_new(row, figures[i].key,
                            sum.measured & 1U << i ? json_integer(sum.figures[i]) : json_null());
    return row;
}

void totals_report(const struct totals *totals, const char *cursor, size_t limit, json_t *reply)
{
    const struct total *items = (const struct total *)totals->items.data;
    size_t count = totals->items.size / sizeof(*items);
    AUTO_FREE struct named_total *named = must_calloc(count + 1, sizeof(*named));
    struct named_total *end = named;
    json_t *rows = must(json_array());

    for (size_t i = 0; i < count; i++) {
        end->total = &items[i];
        snprintf(end->name, sizeof(end->name), "%010u-%s", items[i].uid, items[i].tenant);
        if (strcmp(end->name, cursor) > 0)
            end++;
    }
    qsort(named, (size_t)(end - named), sizeof(*named), named_compare);

    const struct named_total *at = named;
    while (at < end && json_array_size(rows) < limit)
        json_array_append_new(rows, row_take(&at, end));
    json_object_set_new(reply, "tenants", rows);
    if (at < end)
        json_object_set_new(reply, "cursor", json_string(at[-1].name));
}
