/* Checks the fields of a JSON object from the wire against a table. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

#define FIELDS_MAX 64 /* in one table */

enum field_type { FIELD_STRING, FIELD_BYTES, FIELD_INT, FIELD_BOOL, FIELD_ARRAY, FIELD_OBJECT };

struct field {
    const char *name;     /* NULL ends the table */
    enum field_type type; /* FIELD_BYTES is a string that may hold NUL */
    bool required;
};

/* Fails with EINVAL for an unknown, missing or mistyped field, and names it after `prefix` (such
 * as "limits."). Null fields are removed, so that they read as absent. `object` may be NULL. */
int fields_check(json_t *object, const struct field *fields, const char *prefix, struct error *err);

bool field_has_type(const json_t *value, enum field_type type);

/* For fields that were checked. field_int leaves `value` alone if the field is absent. */
const char *field_string(const json_t *object, const char *name, const char *absent);
int field_int(const json_t *object, const char *name, int64_t least, int64_t most, int64_t *value,
              struct error *err);
