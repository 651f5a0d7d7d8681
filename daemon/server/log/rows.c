#include "daemon/server/log/rows.h"

#include <stdlib.h>
#include <string.h>

struct row {
    char *name;
    struct total sum;
    json_t *labels, *outcomes, *refusals;
};

/* A space sorts before all that a name can have, and a row without the label comes first. */
static void make_name(const struct rows *rows, const struct total *of, const json_t *labels,
                      char name[ROW_NAME_MAX + 1])
{
    static const char digits[] = "0123456789abcdef";
    char *end = name + snprintf(name, ROW_NAME_MAX, "%010u-%s", of->uid, of->tenant);

    for (size_t i = 0; i < json_array_size(rows->group_by); i++) {
        const char *key = json_string_value(json_array_get(rows->group_by, i));
        const char *value = json_string_value(json_object_get(labels, key));
        end = stpcpy(end, value ? " =" : " -");
        for (size_t k = 0; value && value[k] && k < LABEL_VALUE_MAX; k++) {
            *end++ = digits[(unsigned char)value[k] >> 4];
            *end++ = digits[(unsigned char)value[k] & 15];
        }
    }
    *end = '\0';
}

static struct row *row_new(const struct rows *rows, const char *name, const struct total *of,
                           const json_t *labels)
{
    struct row *row = must_calloc(1, sizeof(*row));

    *row = (struct row){ .name = must_strdup(name),
                         .sum.uid = of->uid,
                         .labels = rows->group_by ? must(json_object()) : NULL,
                         .outcomes = must(json_object()),
                         .refusals = must(json_object()) };
    memcpy(row->sum.tenant, of->tenant, sizeof(of->tenant));
    for (size_t i = 0; i < json_array_size(rows->group_by); i++) {
        const char *key = json_string_value(json_array_get(rows->group_by, i));
        json_t *value = json_object_get(labels, key);
        if (json_is_string(value))
            json_object_set(row->labels, key, value);
    }
    return row;
}

static void row_free(struct row *row)
{
    json_decref(row->labels);
    json_decref(row->outcomes);
    json_decref(row->refusals);
    free(row->name);
    free(row);
}

/* The place of the first row whose name is not before this one. */
static size_t place_of(const struct rows *rows, const char *name)
{
    size_t low = 0;

    for (size_t high = rows->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(rows->items[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* NULL if it is not on the page. */
static struct row *row_for(struct rows *rows, const struct total *of, const json_t *labels)
{
    char name[ROW_NAME_MAX + 1];

    make_name(rows, of, labels, name);
    size_t place = place_of(rows, name);
    if (place == KEPT_ROWS || strcmp(name, rows->after) <= 0)
        return NULL;
    if (place < rows->count && str_equal(rows->items[place]->name, name))
        return rows->items[place];

    if (rows->count == KEPT_ROWS)
        row_free(rows->items[--rows->count]);
    for (size_t i = rows->count++; i > place; i--)
        rows->items[i] = rows->items[i - 1];
    rows->items[place] = row_new(rows, name, of, labels);
    return rows->items[place];
}

static void count_under(json_t *counts, const char *key, int64_t more)
{
    int64_t sum = 0;

    if (__builtin_add_overflow(json_integer_value(json_object_get(counts, key)), more, &sum))
        sum = INT64_MAX;
    json_object_set_new(counts, key, json_integer(sum));
}

void rows_add_total(struct rows *rows, const struct total *total, const json_t *labels)
{
    struct row *row = row_for(rows, total, labels);

    if (!row)
        return;
    total_merge(&row->sum, total);
    count_under(row->outcomes, total->outcome, total->figures[0]);
}

void rows_add_refusals(struct rows *rows, uid_t uid, const char *tenant, const char *error,
                       int64_t count)
{
    struct total of = { .uid = uid };

    snprintf(of.tenant, sizeof(of.tenant), "%s", tenant);
    struct row *row = row_for(rows, &of, NULL);
    if (row)
        count_under(row->refusals, error, count);
}

void rows_report(const struct rows *rows, json_t *reply)
{
    json_t *page = must(json_array());

    for (size_t i = 0; i < MIN(rows->count, PAGE_ROWS); i++) {
        const struct row *row = rows->items[i];
        json_t *object = must(json_pack("{sI ss sO* sO sO}", "callerUid", (json_int_t)row->sum.uid,
                                        "tenant", row->sum.tenant, "labels", row->labels,
                                        "outcomes", row->outcomes, "refusals", row->refusals));
        total_describe(&row->sum, object);
        json_array_append_new(page, object);
    }
    json_object_set_new(reply, "tenants", page);
    if (rows->count > PAGE_ROWS)
        json_object_set_new(reply, "cursor", json_string(rows->items[PAGE_ROWS - 1]->name));
}

void rows_done(struct rows *rows)
{
    while (rows->count > 0)
        row_free(rows->items[--rows->count]);
}
