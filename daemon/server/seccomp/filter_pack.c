/* Compiled filters on their way from the loader to the server. */
#include "daemon/server/seccomp/filter.h"

#include <errno.h>
#include <linux/filter.h>
#include <unistd.h>

static int pack_program(int fd, struct pack *pack)
{
    struct sock_filter code[BPF_MAXINSNS];
    ssize_t size = pread(fd, code, sizeof(code), 0);

    if (size < 0)
        return -errno;
    pack_sized(pack, code, (size_t)size);
    return 0;
}

int filter_set_pack(const struct filter_set *set, struct pack *pack)
{
    int r = 0;

    pack_bytes(pack, &set->count, sizeof(set->count));
    for (size_t i = 0; i < set->count && r == 0; i++) {
        const struct filter *filter = &set->items[i];
        pack_bytes(pack, filter, sizeof(*filter)); /* its name and descriptors are replaced */
        pack_string(pack, filter->name);
        r = pack_program(filter->program_fd, pack);
        if (r == 0)
            r = pack_program(filter->root_group_program_fd, pack);
    }
    return r;
}

static int unpack_program(struct unpack *from)
{
    size_t size;
    const char *code = unpack_sized(from, &size);

    return sealed_memfd("filter", code, size);
}

int filter_set_unpack(struct unpack *from, struct filter_set *set)
{
    size_t count;

    unpack_bytes(from, &count, sizeof(count));
    *set = (struct filter_set){ .items = must_calloc(count, sizeof(struct filter)) };
    while (set->count < count) {
        struct filter *filter = &set->items[set->count++];
        unpack_bytes(from, filter, sizeof(*filter));
        filter->name = must_strdup(unpack_string(from));
        filter->program_fd = unpack_program(from);
        filter->root_group_program_fd = unpack_program(from);
        if (filter->program_fd < 0 || filter->root_group_program_fd < 0)
            return MIN(filter->program_fd, filter->root_group_program_fd);
    }
    return 0;
}
