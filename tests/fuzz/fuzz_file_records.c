/* What the helper prints for StatFile and ListFiles, through to the text of a reply. */

#include "daemon/server/wire/file_records.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ssize_t count = file_records_count((const char *)data, size);

    if (count < 0)
        return 0;
    json_auto_t *files = file_records_describe((const char *)data, size, (size_t)count);
    AUTO_FREE char *text = must(json_dumps(files, JSON_COMPACT));
    json_auto_t *again = must(json_loads(text, 0, NULL));
    if (json_array_size(again) != (size_t)count)
        abort();
    return 0;
}
