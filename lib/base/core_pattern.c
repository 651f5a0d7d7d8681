#include "lib/base/core_pattern.h"

#include "lib/base/util.h"

#include <errno.h>
#include <fcntl.h>

int core_pattern_is_socket(void)
{
    char start[2];
    ssize_t size = file_read(AT_FDCWD, "/proc/sys/kernel/core_pattern", start, sizeof(start));

    if (size < 0 && size != -ENOENT) /* a kernel without core dumps has no such file */
        return (int)size;
    return start[0] == '@';
}
