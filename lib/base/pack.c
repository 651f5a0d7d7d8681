#include "lib/base/pack.h"

#include <stdlib.h>
#include <string.h>

void pack_bytes(struct pack *pack, const void *data, size_t size)
{
    if (size == 0)
        return;
    if (!pack->data || pack->size + size > pack->capacity) {
        pack->capacity = MAX(2 * pack->capacity, pack->size + size + KIB);
        pack->data = must(realloc(pack->data, pack->capacity));
    }
    memcpy(pack->data + pack->size, data, size);
    pack->size += size;
}

void pack_sized(struct pack *pack, const void *data, size_t size)
{
    pack_bytes(pack, &size, sizeof(size));
    pack_bytes(pack, data, size);
}

void pack_string(struct pack *pack, const char *text)
{
    pack_bytes(pack, text, strlen(text) + 1);
}

void pack_strv(struct pack *pack, const struct strv *list)
{
    pack_bytes(pack, &list->count, sizeof(list->count));
    STRV_FOREACH (item, list)
        pack_string(pack, *item);
}

static const char *take(struct unpack *from, size_t size)
{
    from->bad |= size > from->left;
    if (from->bad)
        return NULL;
    from->at += size;
    from->left -= size;
    return from->at - size;
}

void unpack_bytes(struct unpack *from, void *data, size_t size)
{
    const char *bytes = take(from, size);

    if (bytes)
        memcpy(data, bytes, size);
    else
        memset(data, 0, size);
}

const char *unpack_sized(struct unpack *from, size_t *ret_size)
{
    unpack_bytes(from, ret_size, sizeof(*ret_size));
    const char *bytes = take(from, *ret_size);

    if (!bytes)
        *ret_size = 0;
    return bytes ? bytes : "";
}

const char *unpack_string(struct unpack *from)
{
    const char *text = take(from, (from->left ? strnlen(from->at, from->left) : 0) + 1);

    return text ? text : "";
}

void unpack_strv(struct unpack *from, struct strv *list)
{
    size_t count;

    unpack_bytes(from, &count, sizeof(count));
    for (size_t i = 0; i < count && !from->bad; i++)
        strv_add(list, unpack_string(from));
}
