#include "proto/varlink/fields.h"

#include "lib/text/spelling.h"

#include <errno.h>
#include <string.h>

static const struct {
    json_type type;
    const char *words;
} types[] = {
    [FIELD_STRING] = { JSON_STRING, "a string without NUL" },
    [FIELD_BYTES] = { JSON_STRING, "a string" },
    [FIELD_INT] = { JSON_INTEGER, "an integer" },
    [FIELD_BOOL] = { JSON_TRUE, "true or false" },
    [FIELD_ARRAY] = { JSON_ARRAY, "an array" },
    [FIELD_OBJECT] = { JSON_OBJECT, "an object" },
};

bool field_has_type(const json_t *value, enum field_type type)
{
    if ((json_is_false(value) ? JSON_TRUE : json_typeof(value)) != types[type].type)
        return false;
    return type != FIELD_STRING || strlen(json_string_value(value)) == json_string_length(value);
}

static int check_known(const char *name, const struct field *fields, const char *prefix,
                       struct error *err)
{
    const char *names[FIELDS_MAX];
    size_t count = 0;

    for (; fields[count].name && count < FIELDS_MAX; count++) {
        names[count] = fields[count].name;
        if (str_equal(name, names[count]))
            return 0;
    }
    const char *nearest = strlen(name) < 64 ? spelling_nearest(name, names, count) : NULL;
    return error_set(err, EINVAL, "unknown field \"%s%.100s\"%s%s%s", prefix, name,
                     nearest ? "; did you mean \"" : "", nearest ? nearest : "",
                     nearest ? "\"?" : "");
}

int fields_check(json_t *object, const struct field *fields, const char *prefix, struct error *err)
{
    const char *name;
    json_t *value;

    json_object_foreach (object, name, value)
        if (check_known(name, fields, prefix, err) < 0)
            return -EINVAL;
    for (const struct field *field = fields; field->name; field++) {
        value = json_object_get(object, field->name);
        if (json_is_null(value)) {
            json_object_del(object, field->name);
            value = NULL;
        }
        if (!value && field->required)
            return error_set(err, EINVAL, "the field \"%s%s\" is missing", prefix, field->name);
        if (value && !field_has_type(value, field->type))
            return error_set(err, EINVAL, "\"%s%s\" must be %s", prefix, field->name,
                             types[field->type].words);
    }
    return 0;
}

const char *field_string(const json_t *object, const char *name, const char *absent)
{
    const char *text = json_string_value(json_object_get(object, name));

    return text ? text : absent;
}

int field_int(const json_t *object, const char *name, int64_t least, int64_t most, int64_t *value,
              struct error *err)
{
    const json_t *field = json_object_get(object, name);

    if (!field)
        return 0;
    if (json_integer_value(field) < least || json_integer_value(field) > most)
        return error_set(err, EINVAL, "\"%s\" must be from %lld to %lld", name, (long long)least,
                         (long long)most);
    *value = json_integer_value(field);
    return 0;
}
