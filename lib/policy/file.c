#include "lib/policy/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static bool trusts_own;

void file_trust_own(void)
{
    trusts_own = true;
}

static int check_trusted(const char *path, const struct stat *status, struct error *err)
{
    if (trusts_own && status->st_uid == geteuid()) {
        mode_t others = status->st_gid == getegid() ? S_IWOTH : S_IWGRP | S_IWOTH;
        return status->st_mode & others
                   ? error_set(err, EPERM, "%s is writable by others (mode %04o): chmod go-w", path,
                               status->st_mode & 07777)
                   : 0;
    }
    if (status->st_uid != 0)
        return error_set(err, EPERM, "%s belongs to uid %u, who could change it: root must own it",
                         path, status->st_uid);
    /* With an access control list, the group bits are its mask, so they cover it too. */
    if (status->st_mode & (S_IWGRP | S_IWOTH))
        return error_set(err, EPERM, "%s is writable by others than root (mode %04o): chmod go-w",
                         path, status->st_mode & 07777);
    return 0;
}

/* A tool can plant one, and nobody need ever write to it. The pipe of <(...) has no name. */
static bool is_named_fifo(int fd, const struct stat *status)
{
    struct statfs system;

    return S_ISFIFO(status->st_mode) && (fstatfs(fd, &system) < 0 || system.f_type != PIPEFS_MAGIC);
}

int file_load(const char *path, size_t max_size, bool trusted, char **ret_text, size_t *ret_size,
              struct error *err)
{
    /* O_NONBLOCK is only for the opening, which a FIFO would hold up. */
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return error_system(err, errno, "cannot read %s", path);
    if (trusted ? !S_ISREG(status.st_mode) : is_named_fifo(fd, &status))
        return error_set(err, EINVAL, "%s is not a regular file", path);
    if (trusted && check_trusted(path, &status, err) < 0)
        return -EPERM;

    AUTO_FREE char *text = must(malloc(max_size + 1));
    size_t size = 0;
    for (ssize_t n = 1; n != 0;) {
        n = read(fd, text + size, max_size + 1 - size);
        if (n < 0 && errno != EINTR)
            return error_system(err, errno, "cannot read %s", path);
        size += n < 0 ? 0 : (size_t)n;
        if (size > max_size)
            return error_set(err, EINVAL, "%s is larger than %zu bytes", path, max_size);
    }
    *ret_text = memcpy(must_calloc(size + 1, 1), text, size);
    *ret_size = size;
    return 0;
}

int file_list(const char *folder, const char *suffix, bool trusted, struct strv *names,
              struct error *err)
{
    struct dirent **entries = NULL;
    struct stat status;

    if (stat(folder, &status) < 0)
        return errno == ENOENT ? 0 : error_system(err, errno, "cannot list %s", folder);
    if (trusted && check_trusted(folder, &status, err) < 0)
        return -EPERM;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return error_system(err, errno, "cannot list %s", folder);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name, *dot = strrchr(name, '.');
        if (name[0] != '.' && dot && str_equal(dot, suffix))
            strv_take(names, must(strndup(name, (size_t)(dot - name))));
        free(entries[i]);
    }
    free((void *)entries);
    return 0;
}
