/* The input is a segment as a crash or a bad disk left it. Whatever it holds, the log opens (unless
 * it names a later version), a second recovery adds nothing, and a new receipt can be read back.
 * It is also taken for an index, for a day's refusals and for a cursor. */
#include "daemon/server/base/background.h"
#include "daemon/server/log/index_build.h"
#include "daemon/server/log/receipt_log.h"
#include "daemon/server/log/refusals.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REFUSAL_LINE_BYTES 128

static char folder[] = "/dev/shm/tooljail-fuzz-XXXXXX";
static char *receipts, *segment;
static struct event_base *base;

/* The event loop never runs here, so the only background work is the reading that we ask for. */
void background_run(background_fn *work, background_fn *done, void *data)
{
    work(data);
    done(data);
}

/* Keeping room on the disk would take most of the time. */
void STAND_IN(reserve_take)(void *reserve UNUSED)
{
}

int STAND_IN(fallocate)(int fd UNUSED, int mode UNUSED, off_t offset UNUSED, off_t size UNUSED)
{
    return 0;
}

static int open_folder(enum log_folder which, struct error *failure)
{
    AUTO_FREE char *path =
        must_printf("%s/%s", folder, which == LOG_RECEIPTS ? "receipts" : "index");

    mkdir(folder, 0700);
    mkdir(path, 0700);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_system(failure, errno, "open %s", path) : fd;
}

static void clean_up(void)
{
    AUTO_FREE char *index = must_printf("%s/index", folder);

    rmdir(index);
    unlink(segment);
    rmdir(receipts);
    rmdir(folder);
}

static void set_up(void)
{
    base = must(event_base_new());
    receipts = must_printf("%s/receipts", (char *)must(mkdtemp(folder)));
    segment = must_printf("%s/00000001-0000000000000000.jsonl", receipts);
    if (mkdir(receipts, 0700) < 0 || atexit(clean_up) != 0)
        abort();
}

static void expect_reply(UNUSED void *data, json_t *reply, UNUSED const struct error *err)
{
    if (!reply)
        abort();
    json_decref(reply);
}

static void add_and_read(struct receipt_log *log)
{
    json_auto_t *receipt = json_pack("{s:s,s:i,s:s}", "id", "new", "callerUid", 0, "tenant", "a");
    json_auto_t *parameters = json_pack("{s:s}", "id", "new");
    struct log_entry *entry = NULL;
    struct error err;

    if (receipt_log_begin(log, receipt, true, &entry, &err) < 0 ||
        receipt_log_end(log, entry, receipt, &err) < 0)
        abort();
    receipt_log_get(log, 0, parameters, expect_reply, NULL);
    receipt_log_read(log, 0, NULL, expect_reply, NULL);
    receipt_log_usage(log, 0, NULL, expect_reply, NULL);
}

/* As the open segment, and then as a complete one. */
static void build_indexes(size_t size)
{
    struct error err;
    AUTO_CLOSE int dir_fd = open_folder(LOG_RECEIPTS, &err);
    struct segment items[] = { { .end = size }, { .start = size, .end = size } };
    struct segment_list list = { .dir_fd = dir_fd, .identity = 1, .items = items };

    for (list.count = 1; list.count <= ARRAY_LEN(items); list.count++)
        index_unref(must(index_build(&list, 0)));
}

static void try_cursor(const char *text)
{
    uint32_t identity = 0;
    uint64_t position = 0;

    if (position_parse(text, "", &identity, &position))
        require(strlen(text) == strlen(position_format(0, 0, "").text));
}

/* It gets the right checksum, without which nothing else would be looked at. */
static void try_index(const uint8_t *data, size_t size)
{
    struct index_head head;
    const struct index_key *keys = NULL;

    if (size < sizeof(head) || data[0] != '\0')
        return;
    memcpy(&head, data, sizeof(head));
    struct index *made = index_new(
        &head, &(struct pack){ (char *)data + sizeof(head), .size = size - sizeof(head) });
    index_save(made, scratch_fd(), "index");
    struct index *loaded = index_load(scratch_fd(), "index");
    if (loaded) {
        size_t count = index_find(loaded, 0, "a", &keys);
        require(keys >= loaded->keys && keys + count <= loaded->keys + head.key_count);
        require((const char *)(loaded->crossings + head.crossing_count) ==
                (const char *)&loaded->head + size);
    }
    index_unref(loaded);
    index_unref(made);
}

static void count_line(void *bytes, const struct refusal_count *refused)
{
    require(refused->count > 0);
    *(uint64_t *)bytes += REFUSAL_LINE_BYTES;
}

/* Each whole line is either sound or damaged. */
static void try_refusals(const uint8_t *data, size_t size)
{
    uint64_t sound = 0, damaged = 0;

    if (size < REFUSAL_LINE_BYTES)
        return;
    scratch_write("refusals-2026-01-31", data, size);
    require(refusals_read(scratch_fd(), 0, 0, count_line, &sound, &damaged) == 0);
    require(sound + damaged == size - size % REFUSAL_LINE_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct config config = { .log_bytes = GIB, .id_window_usec = INT64_MAX / 4 };
    AUTO_FREE char *text = memcpy(must_calloc(size + 1, 1), data, size);
    struct receipt_log *log = NULL;
    struct error err;

    try_cursor(text);
    try_index(data, size);
    try_refusals(data, size);
    if (!base)
        set_up();
    AUTO_CLOSE int fd = open(segment, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (write_all(fd, data, size) < 0)
        abort();
    build_indexes(size);

    int r = receipt_log_open(base, folder, open_folder, &config, NULL, &log, &err);
    if (r == -EPROTONOSUPPORT)
        return 0;
    if (r < 0)
        abort();
    receipt_log_close(log);
    off_t recovered = lseek(fd, 0, SEEK_END);
    if (receipt_log_open(base, folder, open_folder, &config, NULL, &log, &err) < 0 ||
        lseek(fd, 0, SEEK_END) != recovered)
        abort();
    add_and_read(log);
    receipt_log_close(log);
    return 0;
}
