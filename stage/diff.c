/* Lists a stage's changes. */

#include "stage/reply.h"
#include "stage/verbs.h"

#include <string.h>

#define PIECE_BYTES (32 * KIB)
#define CHANGE_BYTES 100 /* at least, beside its path */

int verb_diff(const json_t *request UNUSED, struct error *err)
{
    json_auto_t *changes = must(json_array());
    AUTO_SCAN struct scan scan;
    size_t bytes = 0;

    if (scan_make(&scan, err) < 0)
        return -err->code;
    for (const struct change *change = scan.items; change < scan.items + scan.count; change++) {
        if (!change->is_listed)
            continue;
        if (bytes > CLERK_REPLY_MAX)
            return reply_refuse_size(err);
        if (reply_streams && bytes > PIECE_BYTES) {
            if (reply_send(json_pack("{sO}", "changes", changes), false, err) < 0)
                return -err->code;
            json_array_clear(changes);
            bytes = 0;
        }
        json_array_append_new(changes, reply_describe(change));
        bytes += CHANGE_BYTES + strlen(change->path);
    }
    return reply_send(json_pack("{sO}", "changes", changes), true, err);
}
