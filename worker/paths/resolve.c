#include "worker/paths/resolve.h"

#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LINKS_MAX 40           /* as in the kernel */
#define WAY_MAX (2 * PATH_MAX) /* of what is left to walk, with the targets of links put in */
#define STEPS_A_LINK 4         /* each may become a mount */
#define PATH_BYTES_A_STEP 128
#define TARGET_BYTES_A_STEP 1024

int resolve_exact(int root_fd, const char *path, struct found *ret_found)
{
    struct open_how how = { .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
                            .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS };
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
    struct statx status;

    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &status) < 0)
        return -errno;
    *ret_found = (struct found){
        .fd = fd_take(&fd),
        .path = must_strdup(path),
        .mode = status.stx_mode,
        .uid = status.stx_uid,
        .gid = status.stx_gid,
        .device = makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .mount_id = status.stx_mnt_id,
    };
    return 0;
}

void found_done(struct found *found)
{
    if (found->path)
        fd_close(&found->fd);
    free(found->path);
    free(found->missing);
    free(found->unseen);
    *found = (struct found){ .fd = -1 };
}

struct walk {
    int root_fd;
    const struct walk_rules *rules;
    struct found *at;
    struct strv *links;
    int followed;
    bool fenced[FENCES_MAX]; /* a link behind that fence has been followed */
    char *unseen;
    char *text, *rest; /* what is left of the way, in its buffer */
};

/* A long path or target is more work for the kernel, and counts as several steps. */
static int spend(const struct walk *walk, size_t steps)
{
    int64_t *left = walk->rules->steps_left;

    if (!left || walk->followed == 0)
        return 0;
    *left -= (int64_t)steps;
    return *left < 0 ? -E2BIG : 0;
}

static bool is_outside(const struct walk *walk, const struct fence *fence, const char *path)
{
    const struct strv *known = walk->rules->known_links;

    return !path_within_any(path, fence->folders) && !path_above_any(path, fence->folders) &&
           !(known && path_above_any(path, known)) && !path_within("/dev/null", path) &&
           !path_within(path, "/dev/null");
}

/* Whether `path`, just outside, is the host's other name for something inside or above, as /home is
 * for /var/home. Only root can have made it, so it is no tenant's secret. */
static bool is_alias(const struct walk *walk, const struct fence *fence, const char *path)
{
    AUTO_FOUND struct found link = { .fd = -1 };
    const struct found *folder = walk->at;
    char target[PATH_MAX] = "";

    if (folder->uid != 0 || (folder->mode & (S_IWGRP | S_IWOTH)) ||
        resolve_exact(walk->root_fd, path, &link) < 0 || link.uid != 0 ||
        readlinkat(link.fd, "", target, sizeof(target) - 1) <= 0)
        return false;
    if (target[strlen(target) - 1] == '/')
        target[strlen(target) - 1] = '\0';
    AUTO_FREE char *end = target[0] == '/'
                              ? must_strdup(target)
                              : must_printf("%s/%s", folder->path[1] ? folder->path : "", target);
    return path_is_tidy(end) && !is_outside(walk, fence, end);
}

/* The walk is about to enter a folder. If ".." takes it out of there again, goes on from there. */
static bool skip_detour(struct walk *walk)
{
    char *at = walk->rest;
    int depth = 1;

    while (depth > 0 && *(at += strspn(at, "/"))) {
        size_t length = strcspn(at, "/");
        if (length == 2 && str_starts(at, ".."))
            depth--;
        else if (length != 1 || at[0] != '.')
            depth++;
        at += length;
    }
    if (depth == 0)
        walk->rest = at;
    return depth == 0;
}

/* Returns 1 if `path` was on a detour, and is not to be looked up. */
static int check_fences(struct walk *walk, const char *path)
{
    bool outside[FENCES_MAX], any = false;

    for (size_t i = 0; i < FENCES_MAX; i++)
        any |= outside[i] = walk->fenced[i] && is_outside(walk, &walk->rules->fences[i], path);
    if (any && skip_detour(walk))
        return 1;
    for (size_t i = 0; i < FENCES_MAX; i++) {
        const struct fence *fence = &walk->rules->fences[i];
        if (outside[i] && fence->closed && !is_alias(walk, fence, path))
            return -EXDEV;
    }
    return 0;
}

bool resolve_owner_is_unknown(uid_t uid)
{
    return platform.is_rootless && uid != geteuid();
}

/* A link of /proc would be the reader's and not the caller's. */
static int check_link(const struct walk *walk, const struct found *link)
{
    const struct found *folder = walk->at;
    bool shared = (folder->mode & (S_ISVTX | S_IWOTH)) == (S_ISVTX | S_IWOTH);
    bool strangers =
        resolve_owner_is_unknown(link->uid) || (link->uid != geteuid() && link->uid != folder->uid);
    struct statfs system;

    if (fstatfs(link->fd, &system) < 0)
        return -errno;
    if (system.f_type == PROC_SUPER_MAGIC || (shared && strangers && !walk->rules->follows_any))
        return -EPERM;
    return 0;
}

static int follow(struct walk *walk, const struct found *link)
{
    char target[PATH_MAX] = "";
    int r = check_link(walk, link);

    if (r < 0)
        return r;
    if (readlinkat(link->fd, "", target, sizeof(target) - 1) < 0)
        return -errno;
    strv_add(walk->links, link->path);
    strv_add(walk->links, target);
    if (walk->followed++ == LINKS_MAX)
        return -ELOOP;
    for (size_t i = 0; i < FENCES_MAX; i++) {
        const struct strv *folders = walk->rules->fences[i].folders;
        walk->fenced[i] |= folders && path_within_any(link->path, folders);
    }

    char *way = must_printf("%s%s%s", target, walk->rest[0] ? "/" : "", walk->rest);
    free(walk->text);
    walk->rest = walk->text = way;
    if (strlen(walk->text) > WAY_MAX)
        return -ENAMETOOLONG;
    r = spend(walk, STEPS_A_LINK + strlen(walk->text) / TARGET_BYTES_A_STEP);
    if (r < 0 || target[0] != '/')
        return r;
    found_done(walk->at);
    return resolve_exact(walk->root_fd, "/", walk->at);
}

/* Every lookup starts again at the root, so a folder that is renamed meanwhile cannot make the path
 * and the descriptor disagree. */
static int look_up(struct walk *walk, const char *path)
{
    AUTO_FOUND struct found next = { .fd = -1 };
    int r = resolve_exact(walk->root_fd, path, &next);

    if (r == -ELOOP)
        return -EAGAIN;
    if (r == -ENAMETOOLONG && strlen(path) < PATH_MAX)
        return -ENOENT; /* no file can ever have that name */
    if (r == -ENOENT || r == -ENOTDIR || r == -EACCES)
        walk->at->missing = must_printf("%s%s%s", path, walk->rest[0] ? "/" : "", walk->rest);
    if (r < 0)
        return r;
    if (S_ISLNK(next.mode))
        return follow(walk, &next);
    found_done(walk->at);
    *walk->at = next;
    next = (struct found){ .fd = -1 };
    return 0;
}

static int step(struct walk *walk, const char *name)
{
    const char *here = walk->at->path;
    bool up = str_equal(name, "..");

    if (!S_ISDIR(walk->at->mode) && (up || str_equal(name, ".")))
        return -ENOTDIR;
    if (str_equal(name, "."))
        return 0;

    AUTO_FREE char *path = up ? must(strndup(here, MAX(1, strrchr(here, '/') - here)))
                              : must_printf("%s/%s", here[1] ? here : "", name);
    int r = spend(walk, 1 + strlen(path) / PATH_BYTES_A_STEP);
    if (up && walk->rules->left && !strv_contains(walk->rules->left, here))
        strv_add(walk->rules->left, here);
    if (r == 0 && !up)
        r = check_fences(walk, path);
    if ((r == 1 || r == -EXDEV) && !walk->unseen)
        walk->unseen = must_strdup(path);
    return r == 0 ? look_up(walk, path) : MIN(r, 0);
}

int resolve_within(int root_fd, const char *path, const struct walk_rules *rules,
                   struct found *ret_found, struct strv *links)
{
    struct walk walk = { .root_fd = root_fd, .rules = rules, .at = ret_found, .links = links };

    *ret_found = (struct found){ .fd = -1 };
    if (path_is_tidy(path) && resolve_exact(root_fd, path, ret_found) == 0 &&
        !S_ISLNK(ret_found->mode))
        return 0; /* the usual case, in one lookup */
    found_done(ret_found);

    int r = resolve_exact(root_fd, "/", ret_found);
    walk.text = walk.rest = must_strdup(path);
    for (char *name; r == 0 && (name = strtok_r(walk.rest, "/", &walk.rest));)
        r = step(&walk, name);
    free(walk.text);
    ret_found->unseen = walk.unseen;
    return r;
}

int resolve(int root_fd, const char *path, struct found *ret_found, struct strv *links)
{
    return resolve_within(root_fd, path, &(struct walk_rules){ 0 }, ret_found, links);
}

/* Goes on only in the caller's own folders, which it could open to itself. */
static bool stays_inside(const struct found *closed)
{
    AUTO_FREE char *way = must_strdup(closed->missing + strlen(closed->path));
    AUTO_CLOSE int at = fcntl(closed->fd, F_DUPFD_CLOEXEC, 0);
    struct stat status = { .st_mode = closed->mode, .st_uid = closed->uid };

    for (char *rest = way, *name; S_ISDIR(status.st_mode) && (name = strtok_r(rest, "/", &rest));) {
        if (status.st_uid != geteuid() || str_equal(name, ".."))
            return false;
        int next = openat(at, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (next < 0)
            return errno == ENOENT;
        fd_close(&at);
        at = next;
        if (fstat(at, &status) < 0)
            return false;
    }
    return !S_ISLNK(status.st_mode);
}

bool resolve_stays_inside(const struct found *closed)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct usual[_LINUX_CAPABILITY_U32S_3], raised[ARRAY_LEN(usual)];

    /* After ".." it can lie above, if a folder was closed during the walk. */
    if (!closed->missing || !path_within(closed->missing, closed->path) ||
        syscall(SYS_capget, &header, usual) < 0)
        return false;
    if (usual[0].permitted == 0)
        return true;
    memcpy(raised, usual, sizeof(raised));
    raised[0].effective |=
        usual[0].permitted & (CAP_TO_MASK(CAP_DAC_READ_SEARCH) | CAP_TO_MASK(CAP_DAC_OVERRIDE));
    bool inside = syscall(SYS_capset, &header, raised) == 0 && stays_inside(closed);
    if (syscall(SYS_capset, &header, usual) < 0)
        abort();
    return inside;
}

bool found_equal(const struct found *a, const struct found *b)
{
    return a->device == b->device && a->inode == b->inode && a->mount_id == b->mount_id &&
           str_equal(a->path, b->path);
}
