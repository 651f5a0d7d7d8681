#include "lib/policy/policy_flatten.h"

#include "lib/policy/policy_secret.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

static json_t *list_of(const struct traced_list *list)
{
    json_t *array = must(json_array());

    STRV_FOREACH (value, &list->values)
        json_array_append_new(array, json_string(*value));
    return array;
}

static json_t *secrets_of(const struct policy *policy)
{
    json_t *array = must(json_array());

    STRV_FOREACH (entry, &policy->secrets.values)
        json_array_append_new(array, policy_secret_write(*entry));
    return array;
}

static json_t *env_of(const struct policy *policy)
{
    json_t *object = must(json_object());

    STRV_FOREACH (entry, &policy->env.values) {
        size_t length = strcspn(*entry, "=");
        json_object_setn_new(object, *entry, length, json_string(*entry + length + 1));
    }
    return object;
}

static json_t *limits_of(const struct policy *policy)
{
    static const char *const suffixes[] = {
        [UNIT_COUNT] = "", [UNIT_BYTES] = "B", [UNIT_USEC] = "us", [UNIT_PERCENT] = "%"
    };
    json_t *object = must(json_object());

    for (enum limit i = 0; i < LIMIT_COUNT; i++) {
        const struct limit_info *info = &limit_infos[i];
        int64_t value = policy->limits.value[i];
        if (value == LIMIT_CEILING)
            json_object_set_new(object, info->key, json_string("max"));
        else if (value != LIMIT_UNSET)
            json_object_set_new(object, info->key,
                                json_sprintf("%" PRId64 "%s", value, suffixes[info->unit]));
    }
    return object;
}

char *policy_flatten(const struct policy *policy)
{
    json_auto_t *flat = must(json_pack("{ss* ss ss}", "description", policy->description,
                                       "workspace", policy->workspace_writable ? "write" : "read",
                                       "syscalls", policy->syscalls));

    json_object_set_new(flat, "read", list_of(&policy->read));
    json_object_set_new(flat, "write", list_of(&policy->write));
    json_object_set_new(flat, "protect", list_of(&policy->protect));
    json_object_set_new(flat, "hide", list_of(&policy->hide));
    json_object_set_new(flat, "allowHosts", list_of(&policy->hosts));
    if (policy->requests.values.count > 0) /* an older client knows neither key */
        json_object_set_new(flat, "allowRequests", list_of(&policy->requests));
    if (policy->secrets.values.count > 0)
        json_object_set_new(flat, "secrets", secrets_of(policy));
    json_object_set_new(flat, "env", env_of(policy));
    json_object_set_new(flat, "limits", limits_of(policy));
    return must(json_dumps(flat, JSON_COMPACT));
}
