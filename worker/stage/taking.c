/* Finds and locks the stage that a jail or a chore names, and makes it on its first use. */

#include "proto/platform.h"
#include "worker/init/disk.h"
#include "worker/stage/budget.h"
#include "worker/stage/image.h"
#include "worker/stage/steps.h"
#include "worker/stage/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static char *name_in_store(const struct stage_spec *spec)
{
    return must_printf("%u:%s:%s", spec->owner_uid, spec->tenant, spec->name);
}

/* A diff takes no lock: it may see a tool at work, and harms nothing. */
static int open_locked(const struct stage_spec *spec)
{
    AUTO_FREE char *name = name_in_store(spec);
    bool takes_whole = spec->verb == STAGE_USE || spec->verb == STAGE_DISCARD;
    struct stat named, held;

    for (;;) {
        int r = store_open(name);
        if (r == 0 && takes_whole)
            r = store_lock(stage.folder_fd);
        if (r == 0 && (takes_whole || spec->verb >= STAGE_COMMIT) && stage.data_fd >= 0)
            r = store_lock(stage.data_fd);
        if (r < 0)
            return r;
        if (fstatat(store_fd, name, &named, 0) == 0 && fstat(stage.folder_fd, &held) == 0 &&
            same_file(&named, &held))
            return 0; /* else it was discarded meanwhile */
    }
}

int find_stage(struct jail *jail, struct error *err)
{
    const struct stage_spec *spec = &jail->spec.stage;
    const struct identity *caller = &jail->spec.caller;

    if (spec->verb == STAGE_NONE)
        return 0;
    if (spec->owner_uid != caller->uid && (!caller->acts_as_owner || spec->verb == STAGE_USE))
        return error_set(err, EPERM, "only root, with its capabilities, may name another's stage");
    if (store_enter(jail, err) < 0)
        return -err->code;
    if (!spec->name[0] || spec->verb >= STAGE_LIST)
        return 0;

    int r = open_locked(spec);
    if (r == -ENOENT && spec->verb != STAGE_USE) {
        error_set(err, ESRCH, "the tenant \"%s\" has no stage \"%s\"", spec->tenant, spec->name);
        return error_of_kind(err, ERROR_NO_STAGE);
    }
    if (r < 0)
        return r == -ENOENT ? 0 : error_system(err, -r, "open the stage \"%s\"", spec->name);
    if (spec->verb == STAGE_DISCARD)
        return 0;
    if (store_read_info(err) < 0)
        return -err->code;
    if (spec->verb != STAGE_USE) {
        jail_spec_add_rule(&jail->spec, RULE_WORKSPACE, stage.workspace, "the stage's workspace",
                           0);
        jail->spec.n.workspace_writable = spec->verb == STAGE_COMMIT;
    }
    return 0;
}

/* The info can be large, and this is not billed: it is gone through once. */
static void pack_new_guards(struct pack *pack, const struct strv *guards)
{
    struct unpack info = { .at = stage.info, .left = stage.info_size };
    AUTO_FREE bool *is_noted = must_calloc(guards->count + 1, sizeof(bool));
    AUTO_STRV struct strv sorted = { 0 };

    strv_add_all(&sorted, guards);
    strv_sort(&sorted);
    while (info.left > 0 && !info.bad) {
        char **found = strv_search(&sorted, unpack_string(&info));
        if (found)
            is_noted[found - sorted.items] = true;
    }
    STRV_FOREACH (guard, &sorted) {
        /* Of equal guards, a search finds only one. */
        if (is_noted[guard - sorted.items] || strv_search(&sorted, *guard) != guard)
            continue;
        pack_string(pack, ""); /* ends what a failed write may have left */
        pack_string(pack, *guard);
    }
}

/* Adds the guards that the stage lacks. An older stage must have them on its disk before a tool
 * writes what they guard; a new one is not whole without them. */
static int write_info(const struct jail *jail, struct error *err)
{
    struct pack pack = { 0 };

    if (!stage.info) {
        pack_string(&pack, STAGE_FORMAT);
        pack_string(&pack, jail->plan.layers[0].at.path);
    }
    pack_new_guards(&pack, &jail->plan.stage_guards);
    AUTO_FREE char *bytes = pack.data;
    if (pack.size == 0)
        return 0;
    if (stage.info_size + pack.size > STAGE_INFO_MAX)
        return error_set(err, EINVAL,
                         "the stage's calls have named more than 4 MiB of guarded paths");
    AUTO_CLOSE int fd = openat(stage.folder_fd, STAGE_INFO,
                               O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    int r = fd < 0 ? -errno : write_all(fd, bytes, pack.size);
    if (r == 0 && stage.info && fdatasync(fd) < 0)
        r = -errno;
    return r < 0 ? error_system(err, -r, "note the stage's guards") : 0;
}

/* It gets its name last. After a failure, a sweep removes it. */
static int make_stage(const struct jail *jail, const char *name, struct error *err)
{
    const struct layer *layer = &jail->plan.layers[0];
    char unnamed[NAME_MAX + 1];
    uint64_t bytes = 0;

    if (budget_admit(jail, &bytes, err) < 0)
        return -err->code;
    store_choose_unnamed(name, unnamed);
    AUTO_FREE char *data = must_printf("%s/" STAGE_DATA, unnamed);
    AUTO_FREE char *image = must_printf("%s/%s/" STAGE_IMAGE, jail->stages_path, unnamed);
    if (mkdirat(store_fd, unnamed, 0700) < 0 || mkdirat(store_fd, data, 0700) < 0 ||
        fchownat(store_fd, data, layer->uid, layer->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return error_system(err, errno, "make the stage");
    if (bytes > 0 && !platform.is_rootless &&
        image_make(image, bytes, layer->uid, layer->gid, err) < 0)
        return -err->code;
    int r = store_open(unnamed);
    if (r < 0 || (r = store_lock(stage.folder_fd)) < 0 || (r = store_lock(stage.data_fd)) < 0)
        return error_system(err, -r, "open the new stage");
    if (write_info(jail, err) < 0 || store_read_info(err) < 0)
        return -err->code;
    r = jail->spec.stage.name[0] ? store_rename(name) : 0;
    return r < 0 ? error_system(err, -r, "name the stage") : 0;
}

/* Another call may have made it since find_stage, and have lost it again. */
static int make_unless_made(struct jail *jail, struct error *err)
{
    AUTO_FREE char *name = name_in_store(&jail->spec.stage);
    int r = 0;

    while (r == 0 && !stage.workspace) {
        if (flock(store_fd, LOCK_EX) < 0)
            return error_system(err, errno, "lock %s", jail->stages_path);
        bool is_made = faccessat(store_fd, name, F_OK, 0) == 0;
        r = is_made ? 0 : make_stage(jail, name, err);
        flock(store_fd, LOCK_UN);
        if (is_made)
            r = find_stage(jail, err);
    }
    return r;
}

static int check_size(const struct jail *jail, struct error *err)
{
    uint64_t most = jail->spec.n.disk_bytes;

    if (platform.is_rootless) /* the watchdog holds each call's limit */
        return 0;
    if (stage.image_bytes == 0 && (most > 0 || budget_bounds_disk(&jail->spec.stage)))
        return error_set(
            err, EINVAL,
            "the stage \"%s\" was made without a size, and cannot be given one; commit "
            "and discard it, or name another",
            jail->spec.stage.name);
    if (most > 0 && stage.image_bytes > most)
        return error_set(err, EINVAL,
                         "the stage \"%s\" has a size of %" PRIu64 " MiB, which is more than this "
                         "call's disk limit, and cannot be changed",
                         jail->spec.stage.name, stage.image_bytes >> 20);
    return 0;
}

int take_stage(struct jail *jail, struct error *err)
{
    const struct layer *layer = jail->plan.layers;
    bool is_used = jail->spec.stage.verb == STAGE_USE;

    if (jail->spec.stage.verb == STAGE_NONE)
        return 0;
    if (jail->plan.layer_count == 0 || layer->rule->kind != RULE_WORKSPACE)
        return error_set(err, EINVAL, "a stage needs a workspace");
    if (is_used && platform.is_rootless && budget_bounds_disk(&jail->spec.stage))
        return error_set(err, EPERM,
                         "without root a stage has no size, so no disk budget can be held");
    if (store_enter(jail, err) < 0)
        return -err->code;
    if (is_used && disk_store_is_full(store_fd))
        return error_set(err, EAGAIN, STORE_IS_FULL);
    if (is_used && make_unless_made(jail, err) < 0)
        return -err->code;
    if (!str_equal(stage.workspace, layer->at.path))
        return error_set(err, EINVAL,
                         "the stage \"%s\" belongs to the workspace %s, and this is %s",
                         jail->spec.stage.name, stage.workspace, layer->at.path);
    if (stage.uid != layer->uid)
        return error_set(
            err, EPERM,
            "the stage \"%s\" holds the files of uid %u, and the workspace is now used as uid %u",
            jail->spec.stage.name, stage.uid, layer->uid);
    if (is_used && (check_size(jail, err) < 0 || write_info(jail, err) < 0))
        return -err->code;
    jail->stage_bytes = stage.image_bytes;
    jail->store_fd = stage.folder_fd;
    stage.userns_fd = fd_take(&jail->lowers[0].userns_fd);
    return store_mount(jail, true, err);
}
