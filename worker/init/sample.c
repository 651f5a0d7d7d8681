#include "worker/init/sample.h"

#include "worker/base/jail.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static uint64_t kib_field(const char *text, const char *key)
{
    int64_t value = keyed_number(text, key);

    return value < 0 ? 0 : (uint64_t)value * KIB;
}

/* Returns false if the process does not let pid 1 see its descriptors. */
static bool add_memfds(int process, struct sample *sample)
{
    AUTO_CLOSE int fd = openat(process, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool denied = fd < 0 && errno == EACCES;
    AUTO_CLOSEDIR DIR *fds = fd < 0 ? NULL : fdopendir(fd_take(&fd));

    for (const struct dirent *entry; fds && (entry = readdir(fds));) {
        char start[8] = "";
        struct stat status;
        size_t seen = 0;
        if (readlinkat(dirfd(fds), entry->d_name, start, sizeof(start) - 1) < 0)
            denied |= errno == EACCES;
        if (!str_equal(start, "/memfd:") || fstatat(dirfd(fds), entry->d_name, &status, 0) < 0)
            continue;
        while (seen < sample->memfd_count && sample->memfds[seen] != status.st_ino)
            seen++;
        if (seen < sample->memfd_count)
            continue;
        if (seen < MEMFDS_MAX)
            sample->memfds[sample->memfd_count++] = status.st_ino;
        sample->memfd_bytes += (uint64_t)status.st_blocks * 512;
    }
    return !denied;
}

/* A process whose first thread has ended shows its memory only under the others. */
static int open_live_thread(int process, char *status, size_t size)
{
    AUTO_CLOSE int fd = openat(process, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *threads = fd < 0 ? NULL : fdopendir(fd_take(&fd));

    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        AUTO_CLOSE int thread = openat(dirfd(threads), entry->d_name, O_PATH | O_CLOEXEC);
        if (file_read(thread, "status", status, size) > 0 && keyed_number(status, "RssAnon:") >= 0)
            return fd_take(&thread);
    }
    return -1;
}

void sample_add_process(struct sample *sample, int proc_fd, const char *pid, bool exact)
{
    AUTO_CLOSE int folder = openat(proc_fd, pid, O_PATH | O_CLOEXEC);
    int process = folder;
    char status[16 * KIB], rollup[2 * KIB];
    AUTO_CLOSE int thread = -1;

    if (file_read(process, "status", status, sizeof(status)) <= 0)
        return;
    int64_t threads = MAX(keyed_number(status, "Threads:"), 1);
    sample->processes++;
    sample->tasks += threads;
    if (threads > 1 && keyed_number(status, "RssAnon:") < 0) {
        thread = open_live_thread(process, status, sizeof(status));
        process = thread;
    }

    exact = exact && file_read(process, "smaps_rollup", rollup, sizeof(rollup)) > 0;
    sample->private_bytes +=
        kib_field(status, "VmPTE:") + kib_field(status, "VmSwap:") +
        (exact ? kib_field(rollup, "Pss_Anon:") : kib_field(status, "RssAnon:"));
    sample->mapped_shared_bytes +=
        exact ? kib_field(rollup, "Pss_Shmem:") : kib_field(status, "RssShmem:");

    /* A process is also closed for a moment while it starts and while it ends. */
    bool started = keyed_number(status, "VmExe:") > 0;
    if (!add_memfds(process, sample) && started &&
        file_read(process, "status", status, sizeof(status)) > 0)
        sample->unwatchable |= keyed_number(status, "RssAnon:") >= 0;
}

uint64_t sample_stored_bytes(void)
{
    struct statvfs scratch;
    struct shm_info segments = { 0 };

    shmctl(0, SHM_INFO, (struct shmid_ds *)&segments);
    uint64_t bytes = segments.shm_rss * (uint64_t)getpagesize();
    if (statvfs(SCRATCH, &scratch) == 0)
        bytes += (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize +
                 (scratch.f_files - scratch.f_ffree) * KIB;
    return bytes;
}

/* Mapped shared memory is mostly stored memory seen again. */
uint64_t sample_bytes(const struct sample *sample, uint64_t stored_bytes)
{
    return sample->private_bytes +
           MAX(sample->mapped_shared_bytes, stored_bytes + sample->memfd_bytes);
}
