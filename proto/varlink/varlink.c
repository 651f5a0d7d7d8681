#include "proto/varlink/varlink.h"

#include "lib/text/text.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A parsed value takes fifty times the bytes of "[]", so values are counted before any is made. */
static int check_shape(const char *text, size_t size, struct error *err)
{
    size_t values = 0;
    long depth = 0;
    bool in_string = false;

    for (size_t i = 0; i < size; i++) {
        char c = text[i];
        if (in_string) {
            i += c == '\\';
            in_string = c != '"';
            continue;
        }
        in_string = c == '"';
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        values += c == '[' || c == '{' || c == ',';
        if (depth > VARLINK_DEPTH_MAX)
            return error_set(err, EINVAL, "the message is nested more than %d deep",
                             VARLINK_DEPTH_MAX);
        if (values > VARLINK_VALUES_MAX)
            return error_set(err, EINVAL, "the message has more than %d values",
                             VARLINK_VALUES_MAX);
    }
    return 0;
}

int varlink_parse(const char *text, size_t size, struct varlink_call *ret_call, struct error *err)
{
    static const struct field fields[] = {
        { "method", FIELD_STRING, true }, { "parameters", FIELD_OBJECT, false },
        { "more", FIELD_BOOL, false },    { "oneway", FIELD_BOOL, false },
        { "upgrade", FIELD_BOOL, false }, { 0 },
    };
    json_error_t fault;

    if (check_shape(text, size, err) < 0)
        return -EINVAL;
    json_auto_t *message = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    if (!message) {
        /* What jansson quotes may be a secret's value. */
        const char *quote = strstr(fault.text, " near '");
        return error_set(err, EINVAL, "the message is not JSON: %.*s at byte %d",
                         quote ? (int)(quote - fault.text) : INT_MAX, fault.text, fault.position);
    }
    if (!json_is_object(message))
        return error_set(err, EINVAL, "the message must be a JSON object");
    if (fields_check(message, fields, "", err) < 0)
        return -EINVAL;
    *ret_call = (struct varlink_call){
        .message = json_incref(message),
        .method = field_string(message, "method", ""),
        .parameters = json_object_get(message, "parameters"),
        .more = json_is_true(json_object_get(message, "more")),
        .oneway = json_is_true(json_object_get(message, "oneway")),
        .upgrade = json_is_true(json_object_get(message, "upgrade")),
        .size = size,
    };
    return 0;
}

static const struct refusal {
    const char *name;
    bool retry;
} refusals[ERROR_KINDS] = {
    [ERROR_FAULT] = { "Unavailable", true },
    [ERROR_INVALID] = { "InvalidRequest", false },
    [ERROR_NOT_PERMITTED] = { "NotPermitted", false },
    [ERROR_BUSY] = { "Busy", true },
    [ERROR_DUPLICATE] = { "DuplicateId", false },
    [ERROR_NOT_FOUND] = { "NoSuchCall", false },
    [ERROR_EXPIRED] = { "CursorExpired", false },
    [ERROR_NO_SESSION] = { "NoSuchSession", false },
    [ERROR_NO_FILE] = { "NoSuchFile", false },
    [ERROR_IS_FOLDER] = { "IsAFolder", false },
    [ERROR_NOT_FOLDER] = { "NotAFolder", false },
    [ERROR_FILE_DENIED] = { "FileDenied", false },
    [ERROR_FILE_FAILED] = { "FileFailed", false },
    [ERROR_PORT_CLOSED] = { "PortClosed", true },
    [ERROR_NO_STAGE] = { "NoSuchStage", false },
};

const char *varlink_error_name(const struct error *err)
{
    return refusals[err->kind % ERROR_KINDS].name;
}

json_t *varlink_error(const struct error *err)
{
    const struct refusal *refusal = &refusals[err->kind % ERROR_KINDS];

    return must(json_pack("{ss+ s{so sb}}", "error", VARLINK_INTERFACE ".", refusal->name,
                          "parameters", "message", varlink_printable(err->message), "retry",
                          refusal->retry));
}

json_t *varlink_printable(const char *text)
{
    AUTO_FREE char *printable = text_printable(text);

    return must(json_string(printable));
}

void varlink_set_bytes(json_t *object, const void *data, size_t size)
{
    if (text_valid_prefix(data, size) == size) {
        json_object_set_new(object, "text", must(json_stringn_nocheck(size ? data : "", size)));
    } else {
        AUTO_FREE char *encoded = base64_encode(data, size);
        json_object_set_new(object, "base64", must(json_string_nocheck(encoded)));
    }
}

int varlink_get_bytes(const json_t *object, const char *remedy, char **ret_data, size_t *ret_size,
                      struct error *err)
{
    const json_t *text = json_object_get(object, "text"),
                 *encoded = json_object_get(object, "base64");
    size_t size = json_string_length(text);
    char *data = NULL;

    if (text && encoded)
        return error_set(err, EINVAL, "give \"text\" or \"base64\", not both");
    if (text)
        data = memcpy(must_calloc(size, 1), json_string_value(text), size);
    if (encoded &&
        !(data = base64_decode(json_string_value(encoded), json_string_length(encoded), &size)))
        return error_set(err, EINVAL, "\"base64\" is not padded base64");
    if (size > VARLINK_BYTES_MAX) {
        free(data);
        return error_set(err, EINVAL, "the input is larger than 16 MiB; %s", remedy);
    }
    *ret_data = data;
    *ret_size = size;
    return 0;
}
