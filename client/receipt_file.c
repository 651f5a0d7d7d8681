#include "client/receipt_file.h"

#include "client/options.h"
#include "client/pump.h"
#include "proto/resolve.h"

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

static bool lies_in(const char *link, const json_t *grant)
{
    AUTO_FREE char *real = json_is_string(grant) ? realpath(json_string_value(grant), NULL) : NULL;

    return real && path_within(link, real);
}

static bool may_be_planted(const char *link, const json_t *request)
{
    const json_t *grants = json_object_get(request, "write");

    for (size_t i = 0; i < json_array_size(grants); i++)
        if (lies_in(link, json_array_get(grants, i)))
            return true;
    return lies_in(link, json_object_get(request, "workspace")) ||
           lies_in(link, json_object_get(request, "home"));
}

static int open_folder(const struct receipt_file *file, struct error *err)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_FREE char *copy = must_strdup(file->path);
    AUTO_STRV struct strv links = { 0 };
    struct found folder = { .fd = -1 };
    int r = resolve(root, dirname(copy), &folder, &links);
    AUTO_CLOSE int fd = fd_take(&folder.fd);

    found_done(&folder);
    for (size_t i = 0; i < links.count; i += 2)
        if (may_be_planted(links.items[i], file->request))
            return error_set(err, ELOOP, "--receipt %s: %s is a link that a tool could have made",
                             file->path, links.items[i]);
    return r < 0 ? error_system(err, -r, "--receipt %s", file->path) : fd_take(&fd);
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
static int open_empty(const struct receipt_file *file, int folder, struct error *err)
{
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

/* A link where the tool can write is replaced. One elsewhere is somebody's own, and is left. */
static int check_link(const struct receipt_file *file, struct error *err)
{
    AUTO_FREE char *copy = must_strdup(file->path);
    AUTO_FREE char *folder = realpath(dirname(copy), NULL);

    if (folder && may_be_planted(folder, file->request))
        return 0;
    return error_set(err, ELOOP, "--receipt %s is a link; name the file itself", file->path);
}

static int open_path(struct receipt_file *file, struct error *err)
{
    AUTO_CLOSE int folder = open_folder(file, err);
    struct stat status = { .st_mode = S_IFREG };

    if (folder < 0)
        return folder;
    fstatat(folder, name_of(file), &status, AT_SYMLINK_NOFOLLOW);
    if (S_ISLNK(status.st_mode) && check_link(file, err) < 0)
        return -err->code;
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) {
        file->stream = openat(folder, name_of(file), OPEN_FLAGS);
        return file->stream < 0 ? error_system(err, errno, "--receipt %s", file->path) : 0;
    }

    AUTO_CLOSE int fd = open_empty(file, folder, err);
    return MIN(fd, 0);
}

int receipt_file_open(struct receipt_file *file, const char *path, const json_t *request,
                      struct error *err)
{
    *file = (struct receipt_file){ .stream = -1, .request = request };
    if (!path)
        return 0;
    if (named_descriptor(path) >= 0) {
        file->stream = fcntl(named_descriptor(path), F_DUPFD_CLOEXEC, 0);
        return file->stream < 0 ? error_system(err, errno, "--receipt %s", path) : 0;
    }

    file->path = options_absolute_path(path, err);
    int r = file->path ? open_path(file, err) : -err->code;
    if (r < 0 || file->stream >= 0) {
        free(file->path);
        file->path = NULL;
    }
    return r;
}

static int write_receipt(int fd, const json_t *receipt, struct error *err)
{
    AUTO_FREE char *text = must(json_dumps(receipt, JSON_INDENT(2) | JSON_ENSURE_ASCII));
    AUTO_FREE char *line = must_printf("%s\n", text);
    int r = write_waiting(fd, line, strlen(line));

    return r < 0 ? error_system(err, -r, "cannot write the receipt") : 0;
}

/* The name is looked up afresh: the tool may have moved the file or its folder. */
static int replace(const struct receipt_file *file, const json_t *receipt, struct error *err)
{
    AUTO_CLOSE int folder = open_folder(file, err);

    if (folder < 0)
        return folder;
    if (!receipt) {
        clear_name(folder, name_of(file));
        return 0;
    }

    AUTO_CLOSE int fd = open_empty(file, folder, err);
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
    free(file->path);
    file->path = NULL;
    return r;
}

int receipt_file_take(struct receipt_file *file, struct error *err)
{
    if (!file->path)
        return fd_take(&file->stream);

    AUTO_CLOSE int folder = open_folder(file, err);
    int fd = folder < 0 ? folder : open_empty(file, folder, err);

    free(file->path);
    file->path = NULL;
    return fd;
}
