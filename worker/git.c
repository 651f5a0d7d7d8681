/* What the jail's git gets: the caller's settings, and private copies of a repository's files. The
 * bytes are only copied here; init/copies.c brings changes back. */

#include "worker/base/mounts.h"
#include "worker/init/copies.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

int write_git_settings(struct jail *jail, struct error *err)
{
    static const char *const folders[] = { JAIL_GIT, JAIL_COPIES };
    static const char *const files[] = { JAIL_GIT_SETTINGS, JAIL_GIT_IGNORES, JAIL_GIT_ATTRIBUTES };

    for (size_t i = 0; i < ARRAY_LEN(folders); i++)
        if (mkdir(folders[i], 0755) < 0 || chown(folders[i], jail->uid, jail->gid) < 0)
            return error_system(err, errno, "make %s", folders[i]);
    for (size_t i = 0; i < jail->findings.count; i++) {
        const struct finding *file = &jail->findings.items[i];
        int r = file->kind < FOUND_SETTINGS
                    ? 0
                    : mounts_make_file(AT_FDCWD, files[file->kind - FOUND_SETTINGS], file->text);
        if (r < 0)
            return error_system(err, -r, "write git's settings");
    }
    return 0;
}

void choose_copies(struct jail *jail)
{
    for (struct place *place = jail->plan.places; place < jail->plan.places + jail->plan.count;
         place++) {
        const struct finding *finding = findings_copy_of(&jail->findings, place->at.path);
        if (finding && place->access == ACCESS_READ && place->nested && S_ISREG(place->at.mode) &&
            place->rule->kind == RULE_PROTECT && !(place->rule->flags & RULE_FIRM))
            place->copy = (size_t)(finding - jail->findings.items) + 1;
    }
}

/* Git replaces a file by renaming, which a mount point refuses, but it follows a link first. A file
 * that cannot be copied is read-only. */
static int attach_copy(struct jail *jail, int root, const struct place *place, struct error *err)
{
    struct credentials tool = jail_credentials(jail);
    AUTO_FOUND struct found real = { .fd = -1 };

    if (credentials_become(&tool, err) < 0)
        return -err->code;
    bool is_reached = resolve_exact(root, place->at.path, &real) == 0;
    AUTO_CLOSE int link =
        is_reached ? copies_add(jail, &jail->findings.items[place->copy - 1], &real) : -1;

    tool.capabilities = CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_DAC_READ_SEARCH);
    if (credentials_become(&tool, err) < 0)
        return -err->code;
    int r = is_reached ? 0 : resolve_exact(root, place->at.path, &real);
    if (r == 0 && (real.device != place->at.device || real.inode != place->at.inode))
        r = -ESTALE;
    AUTO_CLOSE int tree =
        r < 0 ? r : mounts_clone(link >= 0 ? link : real.fd, "", MOUNT_ATTR_RDONLY, -1);
    r = tree < 0 ? tree : mounts_attach(tree, real.fd, "");
    return r < 0 ? error_system(err, -r, "mount %s", place->at.path) : 0;
}

int attach_copies(struct jail *jail, struct error *err)
{
    AUTO_CLOSE int root = -1;

    for (size_t i = 0; i < jail->plan.count; i++) {
        if (!jail->plan.places[i].copy)
            continue;
        if (root < 0 && (root = open("/", O_PATH | O_CLOEXEC)) < 0)
            return error_system(err, errno, "open the jail's root");
        if (attach_copy(jail, root, &jail->plan.places[i], err) < 0)
            return -err->code;
    }
    return root < 0 ? 0 : credentials_become_root(err);
}

/* Another call may have saved its changes since this jail was made. */
int refresh_copies(struct jail *jail, struct error *err UNUSED)
{
    copies_refresh(jail);
    return 0;
}
