#include "daemon/server/admission/request_network.h"

#include "lib/network/request_rule.h"
#include "proto/varlink/fields.h"

#include <errno.h>

int request_decode_list(json_t *parameters, const char *name, size_t most, normalize_fn *normalize,
                        struct strv *list, struct error *err)
{
    json_t *array = json_object_get(parameters, name), *item;
    size_t index;

    if (json_array_size(array) > most)
        return error_set(err, EINVAL, "\"%s\" has too many entries: the limit is %zu", name, most);
    json_array_foreach (array, index, item) {
        char *normal = NULL;
        if (!field_has_type(item, FIELD_STRING))
            return error_set(err, EINVAL, "\"%s[%zu]\" must be a string without NUL", name, index);
        if (normalize && normalize(json_string_value(item), &normal, err) < 0)
            return error_set(err, EINVAL, "%s: %s", name, err->message);
        strv_take(list, normal ? normal : must_strdup(json_string_value(item)));
    }
    return 0;
}

static int decode_secret(json_t *given, struct grants *grants, struct error *err)
{
    static const struct field fields[] = { { "name", FIELD_STRING, true },
                                           { "value", FIELD_STRING, false },
                                           { "hosts", FIELD_ARRAY, false },
                                           { 0 } };

    if (fields_check(given, fields, "secrets[].", err) < 0)
        return -EINVAL;
    const char *name = field_string(given, "name", ""), *value = field_string(given, "value", NULL);
    if (secret_check_name(name, err) < 0 || (value && secret_check_value(name, value, err) < 0))
        return -EINVAL;
    if (grants_find_secret(grants, name))
        return error_set(err, EINVAL, "the secret %s is given twice; list all its hosts in one",
                         name);
    struct secret *secret = grants_put_secret(grants, name);
    secret->value = value ? must_strdup(value) : NULL;
    if (request_decode_list(given, "hosts", SECRET_HOSTS_MAX, secret_host_normalize, &secret->hosts,
                            err) < 0)
        return error_set(err, EINVAL, "the secret %s: %s", name, err->message);
    return 0;
}

int request_decode_network(json_t *parameters, struct grants *grants, struct error *err)
{
    json_t *secrets = json_object_get(parameters, "secrets"), *secret;
    size_t index;

    if (request_decode_list(parameters, "allowHosts", REQUEST_HOSTS_MAX, host_pattern_normalize,
                            &grants->hosts, err) < 0 ||
        request_decode_list(parameters, "allowRequests", REQUEST_HOSTS_MAX, request_rule_normalize,
                            &grants->requests, err) < 0)
        return -EINVAL;
    if (json_array_size(secrets) > SECRETS_MAX)
        return error_set(err, EINVAL, "\"secrets\" has too many entries: the limit is %d",
                         SECRETS_MAX);
    json_array_foreach (secrets, index, secret)
        if (decode_secret(secret, grants, err) < 0)
            return -EINVAL;
    return 0;
}
