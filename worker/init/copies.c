#include "worker/init/copies.h"

#include "helper/git/merge.h"
#include "helper/survey/files.h"
#include "helper/survey/harmless.h"
#include "worker/base/mounts.h"
#include "worker/init/lapses.h"
#include "worker/paths/stamps.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE_USEC (500 * USEC_PER_MSEC) /* for all locks together */
#define RETRY_USEC 2000
#define GROWTH_MAX (64 * KIB) /* pid 1 works on a copy outside the call's limits */

static struct copy {
    char *path;  /* of the real file */
    char *file;  /* of the copy */
    char *host;  /* the text that the copy was made from, with what has been saved since */
    char *seen;  /* the copy's text, as far as its changes have been dealt with */
    int real_fd; /* O_PATH, since an open file would keep every other jail from its lease */
    int64_t changed_nsec;
    bool is_config;
} * copies;
static size_t count;

static void replace(char **field, char *owned)
{
    free(*field);
    *field = owned;
}

static int reopen(const struct jail *jail, int fd, int flags)
{
    AUTO_FREE char *name = must_printf("self/fd/%d", fd);

    return openat(jail->proc_fd, name, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

/* NULL if it has a NUL. */
static char *whole_text(char *text, const size_t *size)
{
    if (text && strlen(text) != *size)
        replace(&text, NULL);
    return text;
}

static char *read_copy(const struct copy *copy)
{
    size_t size = 0;

    return whole_text(read_exact(copy->file, strlen(copy->host) + GROWTH_MAX, &size), &size);
}

static int write_copy(struct copy *copy, const char *text)
{
    AUTO_FREE char *fresh = must_printf("%s.new", copy->file);

    unlink(fresh);
    int r = mounts_make_file(AT_FDCWD, fresh, text);
    if (r == 0 && rename(fresh, copy->file) < 0)
        r = -errno;
    if (r == 0)
        replace(&copy->seen, must_strdup(text));
    return r;
}

/* It waits while another jail has the lease. Returns 1 if the host's text was new. */
static int take_hosts(const struct jail *jail, struct copy *copy)
{
    AUTO_FREE char *name = must_printf("self/fd/%d", copy->real_fd);
    int64_t changed_nsec = stamps_time_of(copy->real_fd);
    size_t size = 0;

    if (copy->host && changed_nsec >= 0 && changed_nsec == copy->changed_nsec)
        return 0;
    AUTO_CLOSE int fd = openat(jail->proc_fd, name, O_RDONLY | O_CLOEXEC);
    AUTO_FREE char *text = whole_text(read_open_file(fd, GIT_CONFIG_MAX, &size), &size);
    AUTO_FREE char *present = copy->host ? read_copy(copy) : NULL;
    if (!text || (present && !str_equal(present, copy->seen)))
        return -EBUSY;
    bool is_new = !copy->host || !str_equal(text, copy->host);
    int r = is_new ? write_copy(copy, text) : 0;
    if (r < 0)
        return r;
    replace(&copy->host, must_strdup(text));
    copy->changed_nsec = changed_nsec;
    return is_new;
}

static struct copy *find_or_add(const char *path)
{
    for (size_t i = 0; i < count; i++)
        if (str_equal(copies[i].path, path))
            return &copies[i];
    copies = must(reallocarray(copies, count + 1, sizeof(*copies)));
    copies[count] =
        (struct copy){ must_strdup(path), must_printf(JAIL_COPIES "/%zu", count), .real_fd = -1 };
    return &copies[count++];
}

int copies_add(const struct jail *jail, const struct finding *finding, const struct found *real)
{
    struct copy *copy = find_or_add(real->path);
    AUTO_FREE char *link = must_printf(JAIL_GIT "/link-%zu", (size_t)(copy - copies));
    int r = 0;

    fd_close(&copy->real_fd);
    copy->is_config = finding->kind == FOUND_CONFIG;
    if (copy->is_config) {
        copy->real_fd = fcntl(real->fd, F_DUPFD_CLOEXEC, 3);
        copy->changed_nsec = -1;
        r = take_hosts(jail, copy);
    } else if (!path_is_tidy(finding->text) || (r = write_copy(copy, finding->text)) < 0) {
        return r < 0 ? r : -EINVAL;
    } else if (path_within(finding->text, JAIL_ELSEWHERE)) {
        r = mounts_make_path(AT_FDCWD, finding->text, false, NULL);
    }
    if (r < 0 && !copy->host)
        return r;
    if (symlink(copy->file, link) < 0 && errno != EEXIST)
        return -errno;
    return open_exact(link, O_PATH);
}

bool copies_refresh(const struct jail *jail)
{
    bool has_changed = false;

    for (struct copy *copy = copies; copy < copies + count; copy++)
        has_changed |= copy->host && take_hosts(jail, copy) > 0;
    return has_changed;
}

void copies_list(struct strv *pairs)
{
    for (const struct copy *copy = copies; copy < copies + count; copy++) {
        if (!copy->host)
            continue;
        strv_add(pairs, copy->path);
        strv_add(pairs, copy->host);
    }
}

void copies_warn(struct exit_report *report, const char *path, const struct strv *held)
{
    char names[sizeof(report->lapses[0].note)] = "";
    size_t length = 0, i = 0;

    for (; i < held->count && length + strlen(held->items[i]) + 32 < sizeof(names); i++)
        length += (size_t)sprintf(names + length, "%s%s", i ? ", " : "", held->items[i]);
    if (i < held->count)
        sprintf(names + length, "%s%zu more", i ? " and " : "", held->count - i);
    if (held->count > 0)
        lapses_add_note(report, LAPSE_HELD_BACK, path, names);
}

static bool wait_more(uint64_t deadline_usec)
{
    return now_usec() < deadline_usec && usleep(RETRY_USEC) == 0;
}

/* The host may have replaced the file, which takes its mount away. */
static int open_real(const struct jail *jail, const struct copy *copy, uint64_t deadline_usec)
{
    AUTO_CLOSE int named = open_exact(copy->path, O_PATH);
    struct stat status;
    int fd;

    if (named < 0 || fstat(named, &status) < 0)
        return -1;
    while ((fd = reopen(jail, S_ISREG(status.st_mode) ? named : copy->real_fd, O_RDWR)) < 0 &&
           errno == EWOULDBLOCK && wait_more(deadline_usec))
        ;
    return fd;
}

/* A new file renamed over the old one would lift the mount in every other jail. So it is written in
 * place, under a lease, which keeps a reader from joining a part of each text. A text that only
 * grows has no such parts. The padding keeps the old end from outlasting a crash. */
static const char *write_in_place(int fd, const char *old, const char *new, uint64_t deadline_usec)
{
    size_t old_size = strlen(old), size = strlen(new), start = str_starts(new, old) ? old_size : 0;
    AUTO_FREE char *padded = memset(must_calloc(MAX(size, old_size), 1), '\n', MAX(size, old_size));

    signal(SIGIO, SIG_IGN);
    while (fcntl(fd, F_SETLEASE, F_WRLCK) < 0 && start != old_size)
        if (errno != EAGAIN || !wait_more(deadline_usec))
            return "it is open elsewhere, or its file system has no leases";
    memcpy(padded, new, size); // NOLINT(bugprone-not-null-terminated-result)
    size_t length = MAX(size, old_size) - start;
    if (size > old_size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) < 0 &&
        errno != EOPNOTSUPP)
        return "its disk is full";
    if (pwrite(fd, padded + start, length, (off_t)start) != (ssize_t)length ||
        ftruncate(fd, (off_t)size) < 0)
        return "it could not be written";
    return NULL;
}

/* Returns why it could not, or NULL. */
static const char *merge(const struct jail *jail, struct copy *copy, const char *after,
                         struct strv *held, uint64_t deadline_usec)
{
    AUTO_CLOSE int fd = open_real(jail, copy, deadline_usec);
    size_t size = 0;
    AUTO_FREE char *old = whole_text(read_open_file(fd, GIT_CONFIG_MAX, &size), &size);
    /* A checkout in use keeps its place, or it would not be found and guarded. */
    AUTO_FREE char *worktree = old ? used_worktree(&jail->plan, copy->path, old) : NULL;
    if (!worktree)
        worktree = harmless_worktree(&jail->plan, copy->path, after);
    AUTO_FREE char *new = old ? git_config_merge(old, copy->seen, after, worktree, held) : NULL;

    if (!new)
        return old ? "git could not read the result" : "it cannot be opened for writing";
    const char *fault = str_equal(old, new) ? NULL : write_in_place(fd, old, new, deadline_usec);
    if (!fault && str_equal(old, copy->host))
        replace(&copy->host, must_strdup(new));
    return fault;
}

static const char *merge_locked(const struct jail *jail, struct copy *copy, const char *after,
                                struct strv *held, uint64_t deadline_usec)
{
    AUTO_FREE char *lock = must_printf("%s.lock", copy->path);

    while (mknod(lock, S_IFREG | 0644, 0) < 0)
        if (errno != EEXIST || !wait_more(deadline_usec))
            return "its lock file is in the way, or cannot be made";
    const char *fault = merge(jail, copy, after, held, deadline_usec);
    unlink(lock);
    return fault;
}

void copies_save(const struct jail *jail, struct exit_report *report)
{
    uint64_t deadline_usec = now_usec() + PATIENCE_USEC;

    for (struct copy *copy = copies; copy < copies + count; copy++) {
        AUTO_STRV struct strv held = { 0 };
        AUTO_FREE char *after = copy->host ? read_copy(copy) : NULL;
        if (!copy->host || (after && str_equal(after, copy->seen)))
            continue;
        const char *fault = after ? merge_locked(jail, copy, after, &held, deadline_usec)
                                  : "it was removed, is no text, or has grown by more than 64 KiB";
        if (fault) {
            lapses_add_note(report, LAPSE_UNSAVED, copy->path, fault);
            write_copy(copy, copy->host);
        } else {
            copies_warn(report, copy->path, &held);
            replace(&copy->seen, must_strdup(after));
        }
    }
}
