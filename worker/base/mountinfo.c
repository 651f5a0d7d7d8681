#include "worker/base/mountinfo.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

int mountinfo_open(struct mountinfo *mounts, int dir_fd, const char *path)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);

    *mounts = (struct mountinfo){ .file = fd < 0 ? NULL : fdopen(fd, "r") };
    if (!mounts->file)
        return -errno;
    fd_take(&fd);
    return 0;
}

/* The kernel writes a blank, a newline or a backslash as a backslash and three octal digits. */
static void unescape(char *text)
{
    char *to = text;

    for (const char *from = text; *from; to++) {
        if (from[0] == '\\' && from[1] && from[2] && from[3]) {
            *to = (char)((from[1] & 3) << 6 | (from[2] & 7) << 3 | (from[3] & 7));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
}

/* ID PARENT DEVICE ROOT POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS */
int mountinfo_next(struct mountinfo *mounts)
{
    ssize_t length = getline(&mounts->line, &mounts->size, mounts->file);
    char *rest = mounts->line, *word = NULL;

    if (length < 0)
        return feof(mounts->file) && !ferror(mounts->file) ? 0 : -EIO;
    if (rest[length - 1] != '\n')
        return -EIO;
    mounts->id = strtoull(rest, NULL, 10);
    for (int field = 0; field < 5; field++)
        mounts->point = strsep(&rest, " ");
    mounts->unbindable = false;
    while ((word = strsep(&rest, " ")) && !str_equal(word, "-"))
        mounts->unbindable |= str_equal(word, "unbindable");
    mounts->type = strsep(&rest, " ");
    if (!mounts->type || !mounts->point)
        return -EBADMSG;
    unescape(mounts->point);
    return 1;
}

void mountinfo_done(struct mountinfo *mounts)
{
    file_close(&mounts->file);
    free(mounts->line);
    *mounts = (struct mountinfo){ 0 };
}
