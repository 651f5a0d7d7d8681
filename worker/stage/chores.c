/* What a worker does for a stage's methods. All but the names and locks is the clerk's work. */

#include "proto/platform.h"
#include "worker/base/idmap.h"
#include "worker/stage/ballast.h"
#include "worker/stage/clerk.h"
#include "worker/stage/steps.h"
#include "worker/stage/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

static uint64_t used_usec(void)
{
    struct stat status;

    if (fstat(stage.folder_fd, &status) < 0)
        return realtime_usec(); /* it must not seem to have expired */
    return (uint64_t)status.st_mtim.tv_sec * USEC_PER_SEC + (uint64_t)status.st_mtim.tv_nsec / 1000;
}

static int discard(const struct jail *jail, struct error *err)
{
    char unnamed[NAME_MAX + 1];

    store_choose_unnamed(stage.name, unnamed);
    int r = store_rename(unnamed);
    if (r < 0 && r != -ENOSPC) /* on a full disk it keeps its name to the end */
        return error_system(err, -r, "discard the stage");
    return stage.data_fd >= 0 && store_mount(jail, false, err) < 0 ? -err->code
                                                                   : store_remove(jail, err);
}

/* The store's lock keeps it from taking one that is just being made. */
static bool lock_if_unused(void)
{
    bool is_unused = flock(store_fd, LOCK_EX) == 0 &&
                     flock(stage.folder_fd, LOCK_EX | LOCK_NB) == 0 &&
                     (stage.data_fd < 0 || flock(stage.data_fd, LOCK_EX | LOCK_NB) == 0);

    flock(store_fd, LOCK_UN);
    return is_unused;
}

static bool is_waste(const struct jail *jail)
{
    uint64_t expiry_usec = jail->stage_expiry_usec;

    return strrchr(stage.name, ':')[1] == UNNAMED ||
           (expiry_usec > 0 && used_usec() + expiry_usec < realtime_usec());
}

static int describe(struct stage_entry *entry, int list_fd)
{
    struct error ignored; /* one that cannot be read is listed, so that it can be discarded */

    entry->used_usec = used_usec();
    entry->disk_bytes = stage.image_bytes;
    entry->is_in_use = flock(stage.folder_fd, LOCK_SH | LOCK_NB) < 0;
    if (store_read_info(&ignored) == 0)
        snprintf(entry->workspace, sizeof(entry->workspace), "%s", stage.workspace);
    for (char name[32]; entry->checkpoints < CHECKPOINTS_MAX; entry->checkpoints++) {
        snprintf(name, sizeof(name), STAGE_SEEN "-%u", entry->checkpoints + 1);
        if (faccessat(stage.data_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            break;
    }
    return write_all(list_fd, entry, sizeof(*entry));
}

/* Removes it if it is waste, and else adds it to a list that is the caller's to see. A list leaves
 * others' waste alone, since the caller pays for it. */
static int visit(const struct jail *jail, const char *name, int list_fd, struct error *err)
{
    const struct stage_spec *spec = &jail->spec.stage;
    struct stage_entry entry = { 0 };
    char *rest = NULL;

    entry.owner_uid = (uint32_t)strtoul(name, &rest, 10);
    if (sscanf(rest, ":%64[^:]:%64s", entry.tenant, entry.name) != 2 ||
        (list_fd >= 0 && entry.owner_uid != jail->spec.caller.uid &&
         !jail->spec.caller.acts_as_owner) ||
        (spec->tenant[0] && !str_equal(spec->tenant, entry.tenant)))
        return 0;
    int r = store_open(name);
    if (r == 0 && is_waste(jail) && lock_if_unused() && is_waste(jail))
        discard(jail, err); /* after a failure, the next sweep tries again */
    else if (r == 0 && list_fd >= 0 && entry.name[0] != UNNAMED)
        r = describe(&entry, list_fd);
    store_close();
    return r < 0 && r != -ENOENT ? error_system(err, -r, "look at the stage %s", name) : 0;
}

static int visit_all(const struct jail *jail, int list_fd, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandirat(store_fd, ".", &entries, NULL, NULL), r = 0;

    if (count < 0)
        return error_system(err, errno, "list %s", jail->stages_path);
    for (int i = 0; i < count; i++) {
        if (r == 0)
            r = visit(jail, entries[i]->d_name, list_fd, err);
        free(entries[i]);
    }
    free(entries);
    return r;
}

static int list(const struct jail *jail, int output, struct error *err)
{
    AUTO_CLOSE int list_fd = memfd_create("stages", MFD_CLOEXEC);
    struct idmap own = { jail->uid, jail->uid, jail->gid, jail->gid, .is_alone = true };

    if (list_fd < 0)
        return error_system(err, errno, "make room for the list");
    if (visit_all(jail, list_fd, err) < 0 ||
        (!platform.is_rootless && (stage.userns_fd = idmap_open(jail->proc_fd, own, err)) < 0))
        return -err->code;
    lseek(list_fd, 0, SEEK_SET);
    return clerk_run(jail, "list", list_fd, output, err);
}

/* The next overlay takes the ballast up again. */
static int drop_ballast(const struct jail *jail, struct error *err)
{
    struct credentials owner = jail_credentials(jail);

    if (credentials_become(&owner, err) < 0)
        return -err->code;
    ballast_set(stage.layers_tree, false);
    return credentials_become_root(err);
}

static int work_on_layers(const struct jail *jail, int output, struct error *err)
{
    static const char *const verbs[STAGE_VERBS] = {
        [STAGE_DIFF] = "diff",         [STAGE_PATCH] = "patch",
        [STAGE_COMMIT] = "commit",     [STAGE_CHECKPOINT] = "checkpoint",
        [STAGE_ROLLBACK] = "rollback",
    };
    enum stage_verb verb = jail->spec.stage.verb;
    AUTO_CLOSE int request = sealed_memfd("request", jail->start.body, jail->start.size);

    if (request < 0)
        return error_system(err, -request, "pass the request on");
    if (stage.notes_tree < 0 && store_mount(jail, true, err) < 0)
        return -err->code;
    if (stage.image_bytes > 0 && (verb == STAGE_COMMIT || verb == STAGE_ROLLBACK) &&
        drop_ballast(jail, err) < 0)
        return -err->code;
    futimens(stage.folder_fd, NULL);
    return clerk_run(jail, verbs[verb], request, output, err);
}

int run_chore(struct jail *jail, struct error *err)
{
    enum stage_verb verb = jail->spec.stage.verb;
    int output = jail->start.fds[STDOUT_FILENO];
    int r = message_send(WORKER_CONTROL_FD, MESSAGE_STARTED, NULL, 0, NULL, 0);

    if (r < 0)
        return error_system(err, -r, "announce the start");
    if (!jail->lowers) {
        jail->uid = jail->own_uid;
        jail->gid = jail->own_gid;
    }
    if (verb == STAGE_SWEEP || verb == STAGE_LIST)
        r = verb == STAGE_SWEEP ? visit_all(jail, -1, err) : list(jail, output, err);
    else
        r = verb == STAGE_DISCARD ? discard(jail, err) : work_on_layers(jail, output, err);
    store_close(); /* whoever hears the answer finds the stage free */
    return r;
}
