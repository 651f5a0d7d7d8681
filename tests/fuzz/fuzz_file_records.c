/* What the helper prints for StatFile and ListFiles, through to the text of a reply; and the frames
 * in which it gets a file, which is written whole or not at all. */
#include "daemon/server/wire/file_records.h"
#include "helper/verbs.h"
#include "tests/fuzz/fuzz.h"

#include <endian.h>

static struct unpack channel;

int STAND_IN(channel_begin)(int fd UNUSED)
{
    return 0;
}

/* In pieces that cut through the frames' heads. */
ssize_t STAND_IN(channel_read)(void *data, size_t size)
{
    size = MIN(MIN(size, channel.left), 1 + channel.left % 61);
    unpack_bytes(&channel, data, size);
    return size > 0 ? (ssize_t)size : -HELPER_BROKEN_OFF;
}

static void try_records(const char *data, size_t size)
{
    ssize_t count = file_records_count(data, size);

    if (count < 0)
        return;
    json_auto_t *files = file_records_describe(data, size, (size_t)count);
    AUTO_FREE char *text = must(json_dumps(files, JSON_COMPACT));
    json_auto_t *again = must(json_loads(text, 0, NULL));
    require(json_array_size(again) == (size_t)count);
}

/* Returns whether the empty frame came, which is the last. */
static bool join_frames(struct unpack frames, struct pack *content)
{
    for (uint32_t length = 0;; frames.at += length, frames.left -= length) {
        unpack_bytes(&frames, &length, sizeof(length));
        length = be32toh(length);
        if (frames.bad || length == 0 || length > MIN(frames.left, HELPER_FRAME_MAX))
            return !frames.bad && length == 0;
        pack_bytes(content, frames.at, length);
    }
}

static void try_frames(struct unpack frames)
{
    AUTO_FREE char *path = must_printf("%s/file", scratch_folder());
    struct pack wanted = { 0 }, written = { 0 };
    bool is_whole = join_frames(frames, &wanted);

    channel = frames;
    require((errand_write(&(struct write_order){ path, -1, .frames = true }) == 0) == is_whole);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    read_available(fd, &written);
    require(is_whole ? same_bytes(wanted.data, wanted.size, written.data, written.size) : fd < 0);
    unlink(path);
    free(wanted.data);
    free(written.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_records((const char *)data, size);
    try_frames((struct unpack){ .at = (const char *)data, .left = size });
    return 0;
}
