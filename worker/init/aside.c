#include "worker/init/aside.h"

#include "helper/git/merge.h"
#include "helper/survey/files.h"
#include "helper/survey/harmless.h"
#include "worker/base/mounts.h"
#include "worker/init/copies.h"
#include "worker/init/lapses.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPENED_MAX 256

static struct {
    int fd;
    mode_t mode;
} opened[OPENED_MAX];
static size_t opened_count;

static bool set_mode(const struct jail *jail, int fd, mode_t mode)
{
    AUTO_FREE char *name = must_printf("self/fd/%d", fd);

    return fchmodat(jail->proc_fd, name, mode & ALLPERMS, 0) == 0;
}

/* Past the limit it stays open, so that no number of closed folders can keep one unseen. */
bool aside_open_up(const struct jail *jail, const char *folder)
{
    AUTO_CLOSE int fd = open_exact(folder, O_PATH | O_DIRECTORY);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    if ((status.st_mode & S_IRWXU) == S_IRWXU)
        return true;
    if (!set_mode(jail, fd, status.st_mode | S_IRWXU))
        return false;
    if (opened_count < OPENED_MAX) {
        opened[opened_count].fd = fd_take(&fd);
        opened[opened_count++].mode = status.st_mode;
    }
    return true;
}

void aside_close_again(const struct jail *jail)
{
    for (; opened_count > 0; fd_close(&opened[--opened_count].fd))
        set_mode(jail, opened[opened_count - 1].fd, opened[opened_count - 1].mode);
}

void aside_open_scratch(const struct jail *jail)
{
    static const char *const shared[] = { SCRATCH "/tmp", SCRATCH "/var-tmp", SCRATCH "/shm" };

    if (!jail_owns_scratch(jail))
        return;
    chmod(SCRATCH, 0755);
    for (size_t i = 0; i < ARRAY_LEN(shared); i++)
        chmod(shared[i], 01777);
}

/* A repository that was copied inside the jail has a link to the first one's private copy. */
static bool read_own_link(const char *path, char target[PATH_MAX])
{
    ssize_t length = readlink(path, target, PATH_MAX - 1);

    target[MAX(length, 0)] = '\0';
    return path_is_tidy(target) && path_within(target, JAIL_COPIES);
}

static char *sift(const struct jail *jail, const char *path, const char *source, struct strv *held)
{
    size_t size = 0;
    AUTO_FREE char *text = read_exact(source, GIT_CONFIG_MAX, &size);
    AUTO_FREE char *worktree = text ? harmless_worktree(&jail->plan, path, text) : NULL;
    char *sifted = text ? git_config_sift(text, size, worktree, held) : NULL;

    return sifted || !text ? sifted : must_strdup(text);
}

bool aside_move(const struct jail *jail, enum finding_kind kind, const char *path,
                struct exit_report *report)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_STRV struct strv held = { 0 };
    const char *name = strrchr(path, '/') + 1;
    /* A pattern that matched the old name by its start or its end does not match this one. */
    AUTO_FREE char *aside = must_printf("tooljail-aside.%.200s.%08x", name, arc4random());
    char target[PATH_MAX];

    aside_open_up(jail, parent);
    bool is_own_link = kind == FOUND_CONFIG && read_own_link(path, target);
    AUTO_FREE char *kept = kind == FOUND_CONFIG && is_git_folder(parent)
                               ? sift(jail, path, is_own_link ? target : path, &held)
                               : NULL;
    AUTO_CLOSE int folder = open_exact(parent, O_PATH | O_DIRECTORY);
    if (folder < 0 ||
        (is_own_link ? unlinkat(folder, name, 0) : renameat(folder, name, folder, aside)) < 0)
        return false;
    if (!is_own_link)
        lapses_add_note(report, LAPSE_ASIDE, path, aside);
    if (kept)
        mounts_make_file(folder, name, kept);
    copies_warn(report, path, &held);
    return true;
}
