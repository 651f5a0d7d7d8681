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
    { "receivedBytes", FROM_HOSTS, false },  { "memoryByteSeconds", FROM_USAGE, false },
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

struct total total_of_receipt(const struct record *end, const json_t *receipt)
{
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

struct total total_of_end(const struct record *end)
{
    json_auto_t *receipt = record_receipt(end);

    return total_of_receipt(end, receipt);
}

void total_merge(struct total *total, const struct total *more)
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

void total_describe(const struct total *total, json_t *row)
{
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        bool is_known = figures[i].source != FROM_USAGE || (total->measured & 1U << i);
        json_object_set_new(row, figures[i].key,
                            is_known ? json_integer(total->figures[i]) : json_null());
    }
}
