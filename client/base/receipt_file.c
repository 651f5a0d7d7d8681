#include "client/base/receipt_file.h"

#include "client/base/complain.h"
#include "client/base/options.h"
#include "client/base/pump.h"
#include "client/base/writable.h"
#include "worker/paths/resolve.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FLAGS (O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/* These names are links too, so they are understood rather than followed. -1 for other names. */
static int named_descriptor(const char *path)
{
    const char *number = strrchr(path, '/');
    char *end = NULL;

    if (str_equal(path, "/dev/stdout") || str_equal(path, "-"))
        return STDOUT_FILENO;
    if (str_equal(path, "/dev/stderr"))
        return STDERR_FILENO;
    if (!str_starts(path, "/dev/fd/") && !str_starts(path, "/proc/self/fd/"))
        return -1;

    long fd = strtol(number + 1, &end, 10);
    return end == number + 1 || *end || fd > INT_MAX ? -1 : (int)fd;
}

static const char *name_of(const struct receipt_file *file)
{
    return strrchr(file->path, '/') + 1;
}

static bool is_plain(const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_nlink == 1;
}

/* A folder that a tool made in the receipt's place is kept, under another name. */
static void clear_name(int folder, const char *name)
{
    if (unlinkat(folder, name, 0) < 0 && errno == EISDIR) {
        AUTO_FREE char *aside = must_printf("displaced-%llu", (unsigned long long)realtime_usec());
        renameat2(folder, name, folder, aside, RENAME_NOREPLACE);
    }
}

/* An empty regular file with no other name. One that is there is kept: its reader may hold it. */
static int open_empty(const struct receipt_file *file, struct error *err)
{
    int folder = file->folder;
    const char *name = name_of(file);
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        !(is_plain(&status) && (status.st_mode & S_IWUSR)))
        clear_name(folder, name);

    AUTO_CLOSE int fd = openat(folder, name, OPEN_FLAGS | O_CREAT, 0666);
    if (fd >= 0 && (fstat(fd, &status) < 0 || !is_plain(&status)))
        return error_set(err, EEXIST, "--receipt %s: something else has its place", file->path);
    if (fd < 0 || ftruncate(fd, 0) < 0)
        return error_system(err, errno, "--receipt %s", file->path);
    return fd_take(&fd);
}

/* What is not a regular file is replaced where a tool could have planted it. Elsewhere it is
 * somebody's own: a stream is used, and a link is left alone. */
static int open_name(struct receipt_file *file, const char *folder, struct link *link,
                     const json_t *requests, struct error *err)
{
    struct stat status = { .st_mode = S_IFREG };

    fstatat(file->folder, name_of(file), &status, AT_SYMLINK_NOFOLLOW);
    int replaceable = S_ISREG(status.st_mode) ? 1 : writable_holds(link, requests, folder, err);
    if (replaceable < 0)
        return replaceable;
    if (replaceable) {
        AUTO_CLOSE int fd = open_empty(file, err);
        if (fd >= 0 && S_ISDIR(status.st_mode))
            complain("--receipt %s was a folder, which is now displaced-* beside it", file->path);
        return MIN(fd, 0);
    }
    if (S_ISLNK(status.st_mode))
        return error_set(err, ELOOP, "--receipt %s is a link; name the file itself", file->path);
    file->stream = openat(file->folder, name_of(file), OPEN_FLAGS);
    return file->stream < 0 ? error_system(err, errno, "--receipt %s", file->path) : 0;
}

static int open_path(struct receipt_file *file, struct link *link, const json_t *requests,
                     struct error *err)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_FREE char *copy = must_strdup(file->path);
    AUTO_STRV struct strv links = { 0 };
    AUTO_FOUND struct found folder = { .fd = -1 };
    int r = resolve(root, dirname(copy), &folder, &links);

    if (writable_check_links(link, requests, &links, file->path, err) < 0)
        return -err->code;
    if (r < 0)
        return error_system(err, -r, "--receipt %s", file->path);
    file->folder = fd_take(&folder.fd);
    return open_name(file, folder.path, link, requests, err);
}

static void forget_path(struct receipt_file *file)
{
    if (file->path)
        fd_close(&file->folder);
    free(file->path);
    file->path = NULL;
}

int receipt_file_open(struct receipt_file *file, const char *path, struct link *link,
                      const json_t *requests, struct error *err)
{
    *file = (struct receipt_file){ .folder = -1, .stream = -1 };
    if (!path)
        return 0;
    if (named_descriptor(path) >= 0) {
        file->stream = fcntl(named_descriptor(path), F_DUPFD_CLOEXEC, 0);
        return file->stream < 0 ? error_system(err, errno, "--receipt %s", path) : 0;
    }

    file->path = options_absolute_path(path, err);
    int r = file->path ? open_path(file, link, requests, err) : -err->code;
    if (r < 0 || file->stream >= 0)
        forget_path(file);
    return r;
}

static int write_receipt(int fd, const json_t *receipt, struct error *err)
{
    AUTO_FREE char *text = must(json_dumps(receipt, JSON_INDENT(2) | JSON_ENSURE_ASCII));
    AUTO_FREE char *line = must_printf("%s\n", text);
    int r = write_waiting(fd, line, strlen(line));

    return r < 0 ? error_system(err, -r, "cannot write the receipt") : 0;
}

static bool folder_is_in_place(const struct receipt_file *file)
{
    AUTO_FREE char *copy = must_strdup(file->path);
    struct stat held, named;

    return fstat(file->folder, &held) == 0 && stat(dirname(copy), &named) == 0 &&
           same_file(&held, &named);
}

/* Only through the folder that was opened before the call: a tool may have redirected the path. */
static int replace(const struct receipt_file *file, const json_t *receipt, struct error *err)
{
    if (!folder_is_in_place(file))
        return error_set(err, ESTALE, "--receipt %s: its folder was moved or replaced", file->path);
    if (!receipt) {
        clear_name(file->folder, name_of(file));
        return 0;
    }

    AUTO_CLOSE int fd = open_empty(file, err);
    return fd < 0 ? fd : write_receipt(fd, receipt, err);
}

int receipt_file_close(struct receipt_file *file, const json_t *receipt, struct error *err)
{
    int r = 0;

    if (file->path)
        r = replace(file, receipt, err);
    else if (file->stream >= 0 && receipt)
        r = write_receipt(file->stream, receipt, err);
    fd_close(&file->stream);
    forget_path(file);
    return r;
}

int receipt_file_take(struct receipt_file *file, struct error *err)
{
    int fd = file->path ? open_empty(file, err) : fd_take(&file->stream);

    forget_path(file);
    return fd;
}
