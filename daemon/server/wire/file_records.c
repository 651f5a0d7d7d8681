#include "daemon/server/wire/file_records.h"

#include "helper/errands.h"
#include "lib/base/pack.h"
#include "lib/text/text.h"
#include "lib/text/timestamp.h"
#include "proto/varlink/varlink.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define LAST_SEC INT64_C(253402300799) /* of the year 9999, where RFC 3339 ends */

struct entry {
    struct helper_record record;
    const char *name, *target;
};

static bool read_entry(struct unpack *from, struct entry *entry)
{
    unpack_bytes(from, &entry->record, sizeof(entry->record));
    entry->name = unpack_string(from);
    entry->target = unpack_string(from);
    return !from->bad && entry->record.bytes >= 0 && entry->record.modified_nsec < 1000000000 &&
           entry->name[0] && (!strchr(entry->name, '/') || str_equal(entry->name, "/")) &&
           strlen(entry->name) < PATH_MAX && strlen(entry->target) < PATH_MAX;
}

ssize_t file_records_count(const char *data, size_t size)
{
    struct unpack from = { .at = data, .left = size };
    struct entry entry;
    ssize_t count = 0;

    for (; from.left > 0; count++)
        if (!read_entry(&from, &entry))
            return -EBADMSG;
    return count;
}

static bool is_text(const char *bytes)
{
    return bytes[text_valid_prefix(bytes, strlen(bytes))] == '\0';
}

static json_t *exact_or_printable(const char *bytes)
{
    return is_text(bytes) ? must(json_string_nocheck(bytes)) : varlink_printable(bytes);
}

static json_t *describe(const struct entry *entry)
{
    const struct helper_record *record = &entry->record;
    uint64_t usec = (uint64_t)MIN(MAX(record->modified_sec, 0), LAST_SEC) * USEC_PER_SEC +
                    record->modified_nsec / 1000;
    const char *kind = S_ISREG(record->mode)   ? "file"
                       : S_ISDIR(record->mode) ? "folder"
                       : S_ISLNK(record->mode) ? "link"
                                               : "other";
    json_t *info =
        must(json_pack("{so ss sI si ss}", "name", exact_or_printable(entry->name), "kind", kind,
                       "bytes", (json_int_t)record->bytes, "mode", (int)(record->mode & ALLPERMS),
                       "modifiedAt", timestamp_format(usec).text));

    if (!is_text(entry->name)) {
        AUTO_FREE char *encoded = base64_encode(entry->name, strlen(entry->name));
        json_object_set_new(info, "nameBase64", must(json_string_nocheck(encoded)));
    }
    if (S_ISLNK(record->mode))
        json_object_set_new(info, "target", exact_or_printable(entry->target));
    return info;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

json_t *file_records_describe(const char *data, size_t size, size_t count)
{
    struct unpack from = { .at = data, .left = size };
    AUTO_FREE struct entry *entries = must_calloc(count, sizeof(*entries));
    json_t *files = must(json_array());

    for (size_t i = 0; i < count; i++)
        read_entry(&from, &entries[i]);
    qsort(entries, count, sizeof(*entries), by_name);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(files, describe(&entries[i]));
    return files;
}
