/* Turns the helper's records into FileInfo values. They come from inside a jail, so they may be
 * anything. These touch no state, and may run in the background. */
#pragma once

#include "lib/base/util.h"

#include <jansson.h>

#define FILE_RECORDS_MAX 100000

/* How many records there are, or -EBADMSG if the bytes are not records. */
ssize_t file_records_count(const char *data, size_t size);

/* An array, sorted by name, of records that were counted. */
json_t *file_records_describe(const char *data, size_t size, size_t count);
