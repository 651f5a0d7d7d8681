#include "daemon/server/log/refusals.h"

#include "lib/base/strv.h"
#include "lib/text/timestamp.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "refusals-"
#define DAY_USEC (USEC_PER_SEC * 24 * 3600)
#define ALL_BYTES_MAX (64 * MIB)

/* No line crosses a sector. */
#define LINE_BYTES 128
#define LINE_FORMAT "%016" PRIu64 " %010u %-64s %-16s %017" PRId64 "\n"
#define COUNT_MAX INT64_C(99999999999999999)
enum { AT_UID = 17, AT_TENANT = 28, AT_ERROR = 93, AT_COUNT = 110 };

/* As a day's lines are used up, counts lose their minute, then their tenant, and last their caller.
 * The lines above the last bound are root's, one for each error. */
#define CALLER_MINUTE_LINES 2048
#define CALLER_NAMED_LINES 4096
#define DAY_NAMED_LINES 7168
#define DAY_CALLERS_LINES (8192 - 32)

static char *name_of_day(uint64_t day)
{
    return must_printf(PREFIX "%.10s", timestamp_format(day * DAY_USEC).text);
}

static bool parse_name(const char *name, uint64_t *ret_start_usec)
{
    AUTO_FREE char *midnight =
        str_starts(name, PREFIX) ? must_printf("%sT00:00:00Z", name + strlen(PREFIX)) : NULL;

    return midnight && timestamp_parse(midnight, ret_start_usec);
}

static void format_line(const struct refusal_count *refused, char line[LINE_BYTES + 1])
{
    AUTO_FREE char *text = must_printf(LINE_FORMAT, refused->at_usec, refused->uid, refused->tenant,
                                       refused->error, refused->count);

    snprintf(line, LINE_BYTES + 1, "%s", text);
}

static void take_word(const char *field, char *word, size_t size)
{
    for (size_t i = 0; i + 1 < size && field[i] > ' ' && field[i] <= '~'; i++)
        word[i] = field[i];
}

/* A line is sound if it is what its values would be written as. */
static bool parse_line(const char line[LINE_BYTES + 1], struct refusal_count *ret_count)
{
    struct refusal_count found = { .at_usec = strtoull(line, NULL, 10),
                                   .uid = (uid_t)strtoul(line + AT_UID, NULL, 10),
                                   .count = strtoll(line + AT_COUNT, NULL, 10) };
    char again[LINE_BYTES + 1];

    take_word(line + AT_TENANT, found.tenant, sizeof(found.tenant));
    take_word(line + AT_ERROR, found.error, sizeof(found.error));
    format_line(&found, again);
    *ret_count = found;
    return found.count > 0 && found.tenant[0] && found.error[0] &&
           memcmp(line, again, LINE_BYTES) == 0;
}

/* `visit` gets NULL for a damaged line. A last one that is cut short is left out. */
static int visit_lines(int fd, refusal_visit_fn *visit, void *data)
{
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    AUTO_FCLOSE FILE *file = copy < 0 ? NULL : fdopen(copy, "r");
    char line[LINE_BYTES + 1] = "";
    struct refusal_count found;

    if (!file)
        return -errno;
    fd_take(&copy);
    while (fread(line, LINE_BYTES, 1, file) == 1)
        visit(data, parse_line(line, &found) ? &found : NULL);
    return ferror(file) ? -EIO : 0;
}

static int list_days(int dir_fd, struct strv *names)
{
    AUTO_CLOSEDIR DIR *dir = dir_open_at(dir_fd, ".");
    uint64_t start_usec = 0;

    if (!dir)
        return -errno;
    for (const struct dirent *entry; (errno = 0, entry = readdir(dir));)
        if (parse_name(entry->d_name, &start_usec))
            strv_add(names, entry->d_name);
    if (errno != 0)
        return -errno;
    strv_sort(names);
    return 0;
}

struct reading {
    refusal_visit_fn *visit;
    void *data;
    uint64_t damaged_bytes;
};

static void pass_on(void *data, const struct refusal_count *found)
{
    struct reading *reading = data;

    if (found)
        reading->visit(reading->data, found);
    else
        reading->damaged_bytes += LINE_BYTES;
}

int refusals_read(int dir_fd, uint64_t since_usec, uint64_t until_usec, refusal_visit_fn *visit,
                  void *data, uint64_t *damaged_bytes)
{
    struct reading reading = { visit, .data = data };
    AUTO_STRV struct strv names = { 0 };
    int r = list_days(dir_fd, &names);

    for (size_t i = 0; i < names.count && r == 0; i++) {
        uint64_t start_usec = 0;
        parse_name(names.items[i], &start_usec);
        if (start_usec + DAY_USEC <= since_usec || (until_usec != 0 && start_usec >= until_usec))
            continue;
        AUTO_CLOSE int fd =
            openat(dir_fd, names.items[i], O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0)
            r = visit_lines(fd, pass_on, &reading);
        else if (errno != ENOENT)
            r = -errno;
    }
    *damaged_bytes += reading.damaged_bytes;
    return r;
}

/* Leaves room for a new day. */
static void remove_old_days(int dir_fd)
{
    AUTO_STRV struct strv names = { 0 };
    uint64_t bytes = MIB;
    struct stat status;

    if (list_days(dir_fd, &names) < 0)
        return;
    for (size_t i = names.count; i > 0; i--) {
        if (fstatat(dir_fd, names.items[i - 1], &status, AT_SYMLINK_NOFOLLOW) == 0)
            bytes += (uint64_t)status.st_size;
        if (bytes > ALL_BYTES_MAX)
            unlinkat(dir_fd, names.items[i - 1], 0);
    }
}

static char *key_of(const struct refusal_count *refused)
{
    return must_printf("%u %s %s", refused->uid, refused->tenant, refused->error);
}

static int64_t lines_of_caller(const struct refusals *refusals, uid_t uid)
{
    AUTO_FREE char *caller = must_printf("%u", uid);

    return json_integer_value(json_object_get(refusals->callers, caller));
}

static void note_line(void *data, const struct refusal_count *found)
{
    struct refusals *refusals = data;

    if (found) {
        AUTO_FREE char *key = key_of(found);
        AUTO_FREE char *caller = must_printf("%u", found->uid);
        json_object_set_new(refusals->newest_lines, key, json_integer(refusals->line_count));
        json_object_set_new(refusals->callers, caller,
                            json_integer(lines_of_caller(refusals, found->uid) + 1));
    }
    refusals->line_count++;
}

/* Reads the file only if it is not the one that was written last, as that was left. */
static int open_day(struct refusals *refusals, int dir_fd, uint64_t day)
{
    AUTO_FREE char *name = name_of_day(day);
    AUTO_CLOSE int fd =
        openat(dir_fd, name, O_RDWR | O_CREAT | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (refusals->callers && refusals->day == day && refusals->inode == status.st_ino &&
        refusals->line_count == status.st_size / LINE_BYTES)
        return fd_take(&fd);
    if (status.st_size == 0)
        remove_old_days(dir_fd);
    refusals_done(refusals);
    *refusals =
        (struct refusals){ day, status.st_ino, 0, must(json_object()), must(json_object()) };
    int r = visit_lines(fd, note_line, refusals);
    return r < 0 ? r : fd_take(&fd);
}

static int write_line(int fd, int64_t number, const struct refusal_count *refused)
{
    char line[LINE_BYTES + 1];

    format_line(refused, line);
    errno = ENOSPC;
    return pwrite(fd, line, LINE_BYTES, number * LINE_BYTES) == LINE_BYTES ? 0 : -errno;
}

/* The number of the newest line for the same caller, tenant and error; or -1. */
static int64_t find_line(const struct refusals *refusals, int fd,
                         const struct refusal_count *refused, struct refusal_count *ret_found)
{
    AUTO_FREE char *key = key_of(refused);
    const json_t *number = json_object_get(refusals->newest_lines, key);
    char line[LINE_BYTES + 1] = "";

    if (!number ||
        pread(fd, line, LINE_BYTES, json_integer_value(number) * LINE_BYTES) != LINE_BYTES ||
        !parse_line(line, ret_found))
        return -1;
    return json_integer_value(number);
}

static bool has_room(const struct refusals *refusals, const struct refusal_count *refused)
{
    if (str_equal(refused->tenant, OTHER_TENANTS))
        return refused->uid == 0 || refusals->line_count < DAY_CALLERS_LINES;
    return refusals->line_count < DAY_NAMED_LINES &&
           lines_of_caller(refusals, refused->uid) < CALLER_NAMED_LINES;
}

static int add_count(struct refusals *refusals, int fd, struct refusal_count more)
{
    bool keeps_minutes = refusals->line_count < DAY_NAMED_LINES &&
                         lines_of_caller(refusals, more.uid) < CALLER_MINUTE_LINES;
    struct refusal_count found;

    for (;;) {
        int64_t number = find_line(refusals, fd, &more, &found);
        if (number >= 0 && (!keeps_minutes || found.at_usec / REFUSAL_MINUTE_USEC ==
                                                  more.at_usec / REFUSAL_MINUTE_USEC)) {
            found.count = MIN(found.count + more.count, COUNT_MAX);
            return write_line(fd, number, &found);
        }
        if (has_room(refusals, &more))
            break;
        if (str_equal(more.tenant, OTHER_TENANTS))
            more.uid = 0;
        snprintf(more.tenant, sizeof(more.tenant), OTHER_TENANTS);
    }
    int r = write_line(fd, refusals->line_count, &more);
    if (r == 0)
        note_line(refusals, &more);
    return r;
}

int refusals_write(struct refusals *refusals, int dir_fd, const struct refusal_count *counts,
                   size_t count)
{
    AUTO_CLOSE int fd = -1;
    int r = 0;

    for (size_t i = 0; i < count && r == 0; i++) {
        uint64_t day = counts[i].at_usec / DAY_USEC;
        if (fd < 0 || day != refusals->day) {
            fd_close(&fd);
            fd = open_day(refusals, dir_fd, day);
        }
        r = fd < 0 ? fd : add_count(refusals, fd, counts[i]);
    }
    return r;
}

void refusals_done(struct refusals *refusals)
{
    json_decref(refusals->newest_lines);
    json_decref(refusals->callers);
    *refusals = (struct refusals){ 0 };
}
