#include "helper/channel.h"
#include "helper/lookup.h"
#include "helper/verbs.h"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

struct frame {
    uint32_t length;
    char bytes[CHANNEL_CHUNK];
};

static int send_frame(struct frame *frame, size_t size)
{
    frame->length = htobe32((uint32_t)size);
    return channel_write(frame, sizeof(frame->length) + size);
}

/* Stops at the size that the file had when it was found, however it grows. */
static int send_content(int fd, uint64_t size, struct frame *frame, bool frames)
{
    for (uint64_t done = 0; size == 0 || done < size;) {
        ssize_t n = read(fd, frame->bytes, size ? MIN(size - done, CHANNEL_CHUNK) : CHANNEL_CHUNK);
        if (n <= 0)
            return n < 0 ? -errno : 0;
        done += (uint64_t)n;
        if (size == 0 && done > HELPER_SIZELESS_MAX)
            return -HELPER_SIZELESS_TOO_LARGE;
        int r = frames ? send_frame(frame, (size_t)n) : channel_write(frame->bytes, (size_t)n);
        if (r < 0)
            return r;
    }
    return 0;
}

int errand_read(const char *path, int64_t most, bool frames)
{
    struct stat status = { 0 };
    AUTO_CLOSE int found = lookup_find_file(AT_FDCWD, path, 0, &status);
    AUTO_CLOSE int fd = found < 0 ? found : lookup_open(found, O_RDONLY);

    if (fd < 0)
        return fd;
    if (most >= 0 && status.st_size > most)
        return -HELPER_TOO_LARGE;
    int r = frames ? channel_begin(-1) : 0;
    if (r < 0)
        return r;
    AUTO_FREE struct frame *frame = must_calloc(1, sizeof(*frame));
    r = send_content(fd, (uint64_t)status.st_size, frame, frames);
    int ended = frames ? send_frame(frame, 0) : 0;
    return r < 0 ? r : ended;
}
