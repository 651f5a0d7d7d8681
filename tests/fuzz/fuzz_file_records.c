/* What the helper prints for StatFile and ListFiles, through to the text of a reply; and the frames
 * in which it gets a file, which is written whole or not at all.
 *
 * `tooljail cp` copies the listed folders and links out, and no link leads out of the copy. Last,
 * the input is a path and a tree (tree.h), in which `cp` follows only links in the root folder. */
#include "client/cli/cp.h"
#include "daemon/server/wire/file_records.h"
#include "helper/verbs.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/tree.h"

#include <endian.h>
#include <errno.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#define FOLDER_ENTRIES 3

static struct unpack channel;
static json_t *unlisted;
static bool has_link_in_root;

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

/* Each folder has the next few of the records. */
int STAND_IN(ask_call)(struct ask *ask, const char *method)
{
    json_t *files = must(json_array());

    while (str_equal(method, "ListFiles") && json_array_size(files) < FOLDER_ENTRIES &&
           json_array_append(files, json_array_get(unlisted, 0)) == 0)
        json_array_remove(unlisted, 0);
    json_decref(ask->reply);
    ask->reply = must(json_pack("{so s{ss}}", "files", files, "file", "kind", "folder"));
    return 0;
}

int STAND_IN(link_open)(const char *socket UNUSED, struct link **ret_link UNUSED, struct error *err)
{
    return error_set(err, ENOENT, "the file has gone");
}

int STAND_IN(complain)(const char *format UNUSED, ...)
{
    return 1;
}

static int open_path(int folder, const char *path, uint64_t resolve)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = resolve };

    return (int)syscall(SYS_openat2, folder, path, &how, sizeof(how));
}

static int check_copied(const char *path, const struct stat *status UNUSED, int kind,
                        struct FTW *where)
{
    require(where->level == 0 || str_equal(path, "./copy") || str_starts(path, "./copy/"));
    if (kind != FTW_SL)
        return 0;

    AUTO_CLOSE int top = open("copy", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int fd = open_path(top, path + strlen("./copy/"), RESOLVE_BENEATH);
    require(fd >= 0 || errno != EXDEV);
    return 0;
}

static void try_copy(json_t *files)
{
    struct copy copy = { .ask.parameters = must(json_object()) };

    unlisted = files;
    tree_enter((const uint8_t *)"", 0);
    require(copy_out(&copy, "/source", "/copy") == 0);
    nftw(".", check_copied, 8, FTW_PHYS); /* it stops at a path that is too long */
    tree_leave();
    ask_done(&copy.ask);
}

static int note_link(const char *path UNUSED, const struct stat *status UNUSED, int kind,
                     struct FTW *where)
{
    has_link_in_root |= kind == FTW_SL && where->level == 1;
    return 0;
}

static void try_local_path(const uint8_t *data, size_t size)
{
    struct unpack start = tree_enter(data, size);
    AUTO_FREE char *path = text_of(next_line(&start));
    struct copy copy = { 0 };
    AUTO_CLOSE int found = copy_resolve(&copy, path);

    has_link_in_root = false;
    if (found >= 0 && nftw(".", note_link, 8, FTW_PHYS) == 0 && !has_link_in_root) {
        AUTO_CLOSE int plain = open_path(AT_FDCWD, path, RESOLVE_NO_SYMLINKS);
        require(plain >= 0 || errno != ELOOP);
    }
    tree_leave();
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
    try_copy(files);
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
    try_local_path(data, size);
    return 0;
}
