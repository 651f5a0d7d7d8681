#include "worker/stage/ballast.h"

#include <fcntl.h>
#include <unistd.h>

#define FILES 16 /* inodes run out too */
#define BLOCKS_A_FILE 8

void ballast_set(int layers_fd, bool is_held)
{
    for (int i = 0; i < FILES; i++) {
        char name[32];
        struct stat status;
        snprintf(name, sizeof(name), "ballast-%d", i);
        AUTO_CLOSE int fd =
            is_held ? openat(layers_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
        if (fd >= 0 && fstat(fd, &status) == 0)
            fallocate(fd, 0, 0, BLOCKS_A_FILE * status.st_blksize);
        if (!is_held)
            unlinkat(layers_fd, name, 0);
    }
}
