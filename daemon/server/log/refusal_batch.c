#include "daemon/server/log/refusal_batch.h"

#include <inttypes.h>
#include <stdlib.h>

#define CALLER_COUNTS_MAX 1024

static json_t *places_of(struct refusal_batch *batch, uid_t uid)
{
    AUTO_FREE char *caller = must_printf("%u", uid);

    if (!batch->callers)
        batch->callers = must(json_object());
    if (!json_object_get(batch->callers, caller))
        json_object_set_new(batch->callers, caller, must(json_object()));
    return json_object_get(batch->callers, caller);
}

static char *key_of(uint64_t at_usec, const char *tenant, const char *error)
{
    return must_printf("%" PRIu64 " %s %s", at_usec / REFUSAL_MINUTE_USEC, tenant, error);
}

void refusal_batch_add(struct refusal_batch *batch, uint64_t at_usec, uid_t uid, const char *tenant,
                       const char *error)
{
    json_t *places = places_of(batch, uid);
    AUTO_FREE char *key = key_of(at_usec, tenant, error);

    if (!json_object_get(places, key) && json_object_size(places) >= CALLER_COUNTS_MAX) {
        tenant = OTHER_TENANTS;
        free(key);
        key = key_of(at_usec, tenant, error);
    }
    const json_t *place = json_object_get(places, key);
    if (place) {
        ((struct refusal_count *)batch->counts.data)[json_integer_value(place)].count++;
        return;
    }
    struct refusal_count first = { .at_usec = at_usec, .uid = uid, .count = 1 };
    snprintf(first.tenant, sizeof(first.tenant), "%s", tenant);
    snprintf(first.error, sizeof(first.error), "%s", error);
    json_object_set_new(places, key,
                        json_integer((json_int_t)(batch->counts.size / sizeof(first))));
    pack_bytes(&batch->counts, &first, sizeof(first));
}

void refusal_batch_done(struct refusal_batch *batch)
{
    free(batch->counts.data);
    json_decref(batch->callers);
    *batch = (struct refusal_batch){ 0 };
}
