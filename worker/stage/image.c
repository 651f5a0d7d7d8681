#include "worker/stage/image.h"

#include "proto/stage.h"
#include "worker/base/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/loop.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MKE2FS "/sbin/mke2fs"
#define JOURNALED_LEAST (8 * MIB)
#define PAUSE_USEC 1000

/* The file is sparse, and so reads as the zeros that mke2fs is told not to write. */
int image_make(const char *path, uint64_t bytes, uid_t uid, gid_t gid, struct error *err)
{
    char features[] = "none,ext_attr,dir_index,filetype,extent,64bit,flex_bg,sparse_super,"
                      "sparse_super2,large_file,huge_file,dir_nlink,extra_isize,uninit_bg";
    bool is_small = bytes < 64 * MIB, has_journal = bytes >= JOURNALED_LEAST;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    AUTO_FREE char *journal =
        must_printf("-Jsize=%" PRIu64, is_small ? 1 : MIN(4 + bytes / (128 * MIB), 128));
    AUTO_FREE char *extended = must_printf(
        "-Eroot_owner=%u:%u,lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0", uid,
        gid);
    char *argv[] = { "mke2fs",
                     "-qF",
                     "-m0",
                     "-I256",
                     "-i8192",
                     is_small ? "-b1024" : "-b4096",
                     "-O",
                     features,
                     extended,
                     (char *)path,
                     has_journal ? journal : NULL,
                     NULL };
    posix_spawn_file_actions_t files;
    int status = 0;
    pid_t pid = 0;

    if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0)
        return error_system(err, errno, "make the stage's image");
    posix_spawn_file_actions_init(&files);
    int code = posix_spawn_file_actions_addclosefrom_np(&files, 3);
    if (code == 0)
        code = posix_spawn(&pid, MKE2FS, &files, NULL, argv, (char *[]){ NULL });
    posix_spawn_file_actions_destroy(&files);
    if (code != 0)
        return error_system(err, code, "a stage with a size needs " MKE2FS ", of e2fsprogs");
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        return error_set(err, EIO, MKE2FS " could not make the stage's image");
    return 0;
}

/* These two return a device, or EBUSY if it is worth another try. */

static int attach(int folder_fd, int image_fd, char *path, size_t size)
{
    AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    int number = control < 0 ? -1 : ioctl(control, LOOP_CTL_GET_FREE);
    struct loop_config config = { .fd = (uint32_t)image_fd, .info.lo_flags = LO_FLAGS_AUTOCLEAR };

    if (number < 0)
        return -errno;
    snprintf(path, size, "/dev/loop%d", number);
    AUTO_CLOSE int device = open(path, O_RDWR | O_CLOEXEC);
    if (device < 0 || ioctl(device, LOOP_CONFIGURE, &config) < 0)
        return errno == ENXIO ? -EBUSY : -errno;
    unlinkat(folder_fd, IMAGE_DEVICE, 0);
    if (symlinkat(path, folder_fd, IMAGE_DEVICE) < 0 && errno != ENOSPC) /* then others wait */
        return -errno;
    return fd_take(&device);
}

static int share(int folder_fd, int image_fd, char *path, size_t size)
{
    ssize_t length = readlinkat(folder_fd, IMAGE_DEVICE, path, size - 1);
    struct loop_info64 info;
    struct stat image;

    path[MAX(length, 0)] = '\0';
    AUTO_CLOSE int device = open(path, O_RDWR | O_CLOEXEC);
    bool is_ours = device >= 0 && ioctl(device, LOOP_GET_STATUS64, &info) == 0 &&
                   fstat(image_fd, &image) == 0 && info.lo_device == image.st_dev &&
                   info.lo_inode == image.st_ino;
    return is_ours ? fd_take(&device) : -EBUSY;
}

/* A loop device keeps the open file that it was given, and with it the lock: while that is held,
 * a second device would corrupt the image. The server's deadline ends the wait. */
static int open_device(int folder_fd, char *path, size_t size)
{
    AUTO_CLOSE int image = openat(folder_fd, STAGE_IMAGE, O_RDWR | O_NOFOLLOW | O_CLOEXEC);

    for (; image >= 0; usleep(PAUSE_USEC)) {
        int device = flock(image, LOCK_EX | LOCK_NB) == 0 ? attach(folder_fd, image, path, size)
                                                          : share(folder_fd, image, path, size);
        if (device != -EBUSY)
            return device;
    }
    return -errno;
}

int image_mount(int folder_fd, uint64_t attributes, int userns_fd, struct error *err)
{
    char path[32];
    AUTO_CLOSE int device = open_device(folder_fd, path, sizeof(path));
    struct mount_attr map = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)userns_fd };
    AUTO_CLOSE int tree = -1;

    if (device < 0)
        return error_system(err, -device, "a stage with a size needs a loop device");
    AUTO_CLOSE int context = fsopen("ext4", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", path, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "discard", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "noinit_itable", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "errors", "remount-ro", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
        (tree = fsmount(context, FSMOUNT_CLOEXEC, (unsigned)attributes)) < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH, &map, sizeof(map)) < 0)
        return error_system(err, errno, "mount the stage's image");
    return fd_take(&tree);
}
