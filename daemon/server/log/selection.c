#include "daemon/server/log/selection.h"

#include "lib/text/timestamp.h"
#include "proto/varlink/fields.h"
#include "proto/varlink/varlink.h"

#include <errno.h>
#include <string.h>

static int parse_time(const json_t *parameters, const char *field, uint64_t *ret_usec,
                      struct error *err)
{
    const char *text = field_string(parameters, field, NULL);

    if (text && !timestamp_parse(text, ret_usec))
        return error_set(err, EINVAL, "%s must be a time such as 2026-01-31T12:00:00Z", field);
    return 0;
}

static int parse_name(const json_t *parameters, const char *field, char *name, size_t size,
                      struct error *err)
{
    const char *text = field_string(parameters, field, NULL);

    if (text && (!text[0] || strlen(text) >= size))
        return error_set(err, EINVAL, "%s must have 1 to %zu characters", field, size - 1);
    snprintf(name, size, "%s", text ? text : "");
    return 0;
}

static int check_labels(json_t *labels, const json_t *group_by, struct error *err)
{
    const char *key;
    json_t *value;
    size_t i;

    if (json_object_size(labels) > LABELS_MAX)
        return error_set(err, EINVAL, "labels has more than %d entries", LABELS_MAX);
    json_object_foreach (labels, key, value)
        if (!key[0] || !field_has_type(value, FIELD_STRING))
            return error_set(err, EINVAL, "labels must map keys that are not empty to strings");
    if (json_array_size(group_by) > GROUP_KEYS_MAX)
        return error_set(err, EINVAL, "groupBy names at most %d labels", GROUP_KEYS_MAX);
    json_array_foreach (group_by, i, value)
        if (!field_has_type(value, FIELD_STRING) || json_string_length(value) == 0 ||
            json_string_length(value) > LABEL_KEY_MAX)
            return error_set(err, EINVAL, "groupBy takes the keys of labels, of 1 to %d bytes",
                             LABEL_KEY_MAX);
    return 0;
}

int selection_parse(struct selection *selection, uid_t uid, const json_t *parameters,
                    struct error *err)
{
    json_t *labels = json_object_get(parameters, "labels");
    const json_t *group_by = json_object_get(parameters, "groupBy");
    struct selection *s = selection;

    *s = (struct selection){ .uid = uid };
    if (parse_time(parameters, "since", &s->since_usec, err) < 0 ||
        parse_time(parameters, "until", &s->until_usec, err) < 0 ||
        parse_name(parameters, "tenant", s->tenant, sizeof(s->tenant), err) < 0 ||
        parse_name(parameters, "outcome", s->outcome, sizeof(s->outcome), err) < 0 ||
        parse_name(parameters, "id", s->id, sizeof(s->id), err) < 0 ||
        check_labels(labels, group_by, err) < 0)
        return -EINVAL;
    if (json_object_get(parameters, "until") && s->until_usec <= s->since_usec)
        return error_set(err, EINVAL, "until must be later than since");
    s->labels = json_object_size(labels) > 0 ? must(json_deep_copy(labels)) : NULL;
    s->group_by = json_array_size(group_by) > 0 ? must(json_deep_copy(group_by)) : NULL;
    return 0;
}

void selection_done(struct selection *selection)
{
    json_decref(selection->labels);
    json_decref(selection->group_by);
    selection->labels = selection->group_by = NULL;
}

bool selection_has_caller(const struct selection *selection, uid_t uid)
{
    return selection->uid == 0 || selection->uid == uid;
}

bool selection_has_time(const struct selection *selection, uint64_t usec)
{
    return usec >= selection->since_usec &&
           (selection->until_usec == 0 || usec < selection->until_usec);
}

static bool is_named(const char *wanted, const char *name)
{
    return !wanted[0] || str_equal(wanted, name);
}

bool selection_has_names(const struct selection *selection, const char *tenant, const char *outcome)
{
    return is_named(selection->tenant, tenant) && is_named(selection->outcome, outcome);
}

bool selection_has_labels(const struct selection *selection, const json_t *receipt)
{
    const json_t *labels = json_object_get(receipt, "labels"), *value;
    const char *key;

    json_object_foreach (selection->labels, key, value)
        if (!json_equal(value, json_object_get(labels, key)))
            return false;
    return true;
}

bool selection_has_head(const struct selection *selection, const struct record *end)
{
    return selection_has_caller(selection, end->uid) &&
           selection_has_time(selection, end->at_usec) && is_named(selection->id, end->id);
}
