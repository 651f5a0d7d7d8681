#include "client/base/toolchains_files.h"

#include "worker/paths/resolve.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NAMES_MAX 4096 /* that a wildcard in the middle of a part is tried on */
#define TEXT_MAX (4 * MIB)

/* The usual case, which is worth two system calls of its own: the command starts for every call. */
static bool has_no_links(const char *name)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, AT_FDCWD, name, &how, sizeof(how));

    return fd >= 0;
}

struct way way_find(const char *name)
{
    struct way way = { 0 };
    struct stat status;

    if (name[0] != '/' || lstat(name, &status) < 0)
        return way;
    if (!S_ISLNK(status.st_mode) && path_is_tidy(name) && has_no_links(name))
        return (struct way){ .real = must_strdup(name), .mode = status.st_mode };

    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_FOUND struct found found = { .fd = -1 };
    if (resolve(root, name, &found, &way.links) == 0) {
        way.real = must_strdup(found.path);
        way.mode = found.mode;
    }
    return way;
}

void way_done(struct way *way)
{
    free(way->real);
    strv_done(&way->links);
}

bool is_program(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each wildcard of the part
static void list_part(const char *folder, const char *part, struct strv *paths)
{
    AUTO_FREE char *path = must_printf("%s/%s", folder, part);
    char *pattern = strchr(path + strlen(folder), '*');

    if (!pattern) {
        if (access(path, F_OK) == 0)
            strv_add(paths, path);
        return;
    }
    while (pattern[-1] != '/')
        pattern--;
    pattern[-1] = '\0';

    char *rest = pattern;
    strsep(&rest, "/");

    AUTO_CLOSEDIR DIR *stream = opendir(path);
    const struct dirent *file;
    for (int i = 0; stream && (!rest || i < NAMES_MAX) && (file = readdir(stream)); i++) {
        if ((rest && file->d_type == DT_REG) || fnmatch(pattern, file->d_name, FNM_PERIOD) != 0)
            continue;
        AUTO_FREE char *match = must_printf("%s/%s", path, file->d_name);
        if (rest)
            list_part(match, rest, paths);
        else
            strv_add(paths, match);
    }
}

void list_parts(const char *folder, const char *const *parts, struct strv *paths)
{
    for (; parts && *parts; parts++)
        list_part(folder, *parts, paths);
}

char *read_small_file(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || (uint64_t)status.st_size > TEXT_MAX)
        return NULL;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char *text = must_calloc((size_t)status.st_size + 1, 1);
    if (fd >= 0 && read(fd, text, (size_t)status.st_size) == status.st_size)
        return text;
    free(text);
    return NULL;
}
