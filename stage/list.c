/* Turns the worker's entries into the reply of ListStages. */

#include "lib/text/timestamp.h"
#include "proto/varlink/varlink.h"
#include "stage/reply.h"
#include "stage/verbs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b)
{
    const struct stage_entry *left = a, *right = b;
    int order = (left->owner_uid > right->owner_uid) - (left->owner_uid < right->owner_uid);

    if (order == 0)
        order = strcmp(left->tenant, right->tenant);
    return order ? order : strcmp(left->name, right->name);
}

static json_t *describe(const struct stage_entry *entry)
{
    json_t *workspace = json_string(entry->workspace);

    return json_pack("{so so sI so ss so si sb}", "name", varlink_printable(entry->name), "tenant",
                     varlink_printable(entry->tenant), "callerUid", (json_int_t)entry->owner_uid,
                     "workspace", workspace ? workspace : varlink_printable(entry->workspace),
                     "usedAt", timestamp_format(entry->used_usec).text, "diskBytes",
                     entry->disk_bytes ? json_integer((json_int_t)entry->disk_bytes) : json_null(),
                     "checkpoints", entry->checkpoints, "inUse", entry->is_in_use);
}

int verb_list(const json_t *request UNUSED, struct error *err)
{
    json_t *stages = must(json_array());
    struct stat status;

    if (fstat(fileno(stdin), &status) < 0)
        return error_system(err, errno, "read the list");
    AUTO_FREE struct stage_entry *entries = must_calloc((size_t)status.st_size, 1);
    size_t count =
        fread(entries, sizeof(*entries), (size_t)status.st_size / sizeof(*entries), stdin);

    qsort(entries, count, sizeof(*entries), compare);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(stages, must(describe(&entries[i])));
    return reply_send(json_pack("{so}", "stages", stages), true, err);
}
