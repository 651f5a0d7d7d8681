#include "worker/stage/store.h"

#include "proto/platform.h"
#include "worker/base/idmap.h"
#include "worker/base/mounts.h"
#include "worker/stage/clerk.h"
#include "worker/stage/image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

int store_fd = -1;
struct stage stage = { .folder_fd = -1,
                       .data_fd = -1,
                       .info_fd = -1,
                       .userns_fd = -1,
                       .notes_tree = -1,
                       .layers_tree = -1 };

int store_enter(const struct jail *jail, struct error *err)
{
    const char *path = jail->stages_path;
    AUTO_FREE char *copy = must_strdup(path);
    struct stat status;

    if (setns(jail->host_mounts_fd, CLONE_NEWNS) < 0)
        return error_system(err, errno, "enter the supervisor's mount namespace");
    if (store_fd >= 0)
        return 0;
    if ((store_fd = open(path, FOLDER_FLAGS)) < 0 && errno == ENOENT) {
        mkdir(dirname(copy), 0700); /* an embedded run may be the first */
        if (mkdir(path, 0700) == 0 || errno == EEXIST)
            store_fd = open(path, FOLDER_FLAGS);
    }
    if (store_fd < 0 || fstat(store_fd, &status) < 0)
        return error_system(err, errno, "open %s", path);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)))
        return error_set(err, EIO, "%s must be %s, with the mode 0700", path,
                         platform.is_rootless ? "your own" : "root's");
    return 0;
}

int store_open(const char *name)
{
    struct stat status;

    store_close();
    snprintf(stage.name, sizeof(stage.name), "%s", name);
    if ((stage.folder_fd = openat(store_fd, name, FOLDER_FLAGS)) < 0)
        return -errno;
    if ((stage.data_fd = openat(stage.folder_fd, STAGE_DATA, FOLDER_FLAGS)) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (fstat(stage.data_fd, &status) < 0)
        return -errno;
    stage.uid = status.st_uid;
    stage.gid = status.st_gid;
    if (fstatat(stage.folder_fd, STAGE_IMAGE, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -errno;
    stage.image_bytes = (uint64_t)status.st_size;
    return 0;
}

void store_close(void)
{
    int *fds[] = { &stage.folder_fd, &stage.data_fd,    &stage.info_fd,
                   &stage.userns_fd, &stage.notes_tree, &stage.layers_tree };

    free(stage.info);
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        fd_close(fds[i]);
    stage.info = NULL;
    stage.workspace = NULL;
    stage.image_bytes = stage.info_size = 0;
}

int store_lock(int fd)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    int r = errno == EWOULDBLOCK
                ? message_send(WORKER_CONTROL_FD, MESSAGE_WAITING, NULL, 0, NULL, 0)
                : -errno;
    if (r == 0 && flock(fd, LOCK_EX) < 0)
        r = -errno;
    return r < 0 ? r : message_send(WORKER_CONTROL_FD, MESSAGE_WAITED, NULL, 0, NULL, 0);
}

void store_choose_unnamed(const char *named, char name[NAME_MAX + 1])
{
    uint64_t number = (uint64_t)arc4random() << 32 | arc4random();

    snprintf(name, NAME_MAX + 1, "%.*s:%c%016" PRIx64, (int)(strrchr(named, ':') - named), named,
             UNNAMED, number);
}

int store_rename(const char *name)
{
    if (renameat2(store_fd, stage.name, store_fd, name, RENAME_NOREPLACE) < 0)
        return -errno;
    snprintf(stage.name, sizeof(stage.name), "%s", name);
    return 0;
}

int store_read_info(struct error *err)
{
    const char *name = strrchr(stage.name, ':') + 1;
    struct stat status = { 0 };

    stage.info_fd = openat(stage.folder_fd, STAGE_INFO, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (stage.info_fd < 0 ? errno != ENOENT : fstat(stage.info_fd, &status) < 0)
        return error_system(err, errno, "open the stage \"%s\"", name);
    stage.info_size = MIN((size_t)status.st_size, STAGE_INFO_MAX);
    stage.info = must_calloc(stage.info_size + sizeof(STAGE_FORMAT) + 1, 1);
    if (stage.info_size > 0 &&
        pread(stage.info_fd, stage.info, stage.info_size, 0) != (ssize_t)stage.info_size)
        return error_system(err, EIO, "read the stage \"%s\"", name);
    if (stage.info[0] && !str_equal(stage.info, STAGE_FORMAT))
        return error_set(
            err, EINVAL,
            "the stage \"%s\" has the format \"%.40s\", which this version cannot read", name,
            stage.info);
    if (stage.data_fd < 0 || !path_is_tidy(stage.info + sizeof(STAGE_FORMAT)))
        return error_set(err, EINVAL,
                         "the stage \"%s\" is not whole, as after a power cut; discard it", name);
    stage.workspace = stage.info + sizeof(STAGE_FORMAT);
    return 0;
}

int store_mount(const struct jail *jail, bool layers, struct error *err)
{
    const uint64_t attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    struct idmap map = { stage.uid, jail->uid, stage.gid, jail->gid, .is_alone = true };

    if (!platform.is_rootless && stage.userns_fd < 0 &&
        (stage.userns_fd = idmap_open(jail->proc_fd, map, err)) < 0)
        return -err->code;
    stage.notes_tree = mounts_clone(stage.data_fd, "", attributes, stage.userns_fd);
    if (stage.notes_tree == -EINVAL || stage.notes_tree == -EPERM)
        return error_set(err, EINVAL,
                         "%s cannot hold stages, since its file system cannot be id-mapped; put "
                         "it on ext4, XFS or Btrfs",
                         jail->stages_path);
    if (stage.notes_tree < 0)
        return error_system(err, -stage.notes_tree, "mount the stage");
    if (layers && stage.image_bytes > 0)
        stage.layers_tree = image_mount(stage.folder_fd, attributes, stage.userns_fd, err);
    else if ((stage.layers_tree = fcntl(stage.notes_tree, F_DUPFD_CLOEXEC, 0)) < 0)
        error_system(err, errno, "mount the stage");
    return stage.layers_tree < 0 ? -err->code : 0;
}

int store_remove(const struct jail *jail, struct error *err)
{
    static const char *const files[] = { STAGE_IMAGE, IMAGE_DEVICE, STAGE_INFO };

    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        unlinkat(stage.folder_fd, files[i], 0);
    if (stage.data_fd >= 0 && clerk_run(jail, "wipe", -1, -1, err) < 0)
        return -err->code;
    unlinkat(stage.folder_fd, STAGE_DATA, AT_REMOVEDIR);
    return unlinkat(store_fd, stage.name, AT_REMOVEDIR) < 0
               ? error_system(err, errno, "remove the stage's files")
               : 0;
}
