#include "stage/seen.h"

#include "proto/stage.h"
#include "stage/files.h"

#include <errno.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct sighting) == 72, "this is a stored format");

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(((struct sighting *)0)->key));
}

int64_t nsec_of(struct timespec time)
{
    return MAX(MIN(time.tv_sec, INT64_C(9000000000)), -INT64_C(9000000000)) * INT64_C(1000000000) +
           time.tv_nsec;
}

int seen_load(struct seen *seen, struct error *err)
{
    struct pack bytes = { 0 };
    struct stat opened;
    int r = files_read(CLERK_NOTES_FD, STAGE_SEEN, SIZE_MAX, &bytes);

    *seen =
        (struct seen){ .items = (void *)bytes.data, .count = bytes.size / sizeof(struct sighting) };
    if ((r < 0 && r != -ENOENT) || (r = files_stat(CLERK_NOTES_FD, STAGE_OPENED, &opened)) < 0)
        return error_system(err, -r, "read the stage's notes");
    seen->opened_nsec = nsec_of(opened.st_mtim);
    return 0;
}

int seen_save(struct seen *seen, struct error *err)
{
    if (seen->count > 0)
        qsort(seen->items, seen->count, sizeof(struct sighting), compare);
    int r = files_replace(CLERK_NOTES_FD, STAGE_SEEN, seen->items,
                          seen->count * sizeof(struct sighting), false);
    return r < 0 ? error_system(err, -r, "write the stage's notes") : 0;
}

void seen_key(const char *path, uint8_t ret_key[16])
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA2_CTX context;

    SHA256Init(&context);
    SHA256Update(&context, (const uint8_t *)path, strlen(path));
    SHA256Final(digest, &context);
    memcpy(ret_key, digest, 16);
}

const struct sighting *seen_find(const struct seen *seen, const uint8_t key[16])
{
    return seen->count ? bsearch(key, seen->items, seen->count, sizeof(struct sighting), compare)
                       : NULL;
}
