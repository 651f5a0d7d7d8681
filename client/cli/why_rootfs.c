#include "client/cli/why_rootfs.h"

#include <errno.h>

static enum in_image classify(const struct mount_plan *plan, const char *path)
{
    const struct place *place = mount_plan_find(plan, path);

    if ((place && (place->nested || place->access != ACCESS_NONE)) ||
        path_within_any(path, &plan->rootfs.taken))
        return IMAGE_UNCONCERNED;
    return path_within_any(path, &plan->rootfs.hidden) ? IMAGE_HIDES : IMAGE_HAS;
}

enum in_image why_rootfs(const struct mount_plan *plan, const char *path, struct found *ret_found)
{
    AUTO_STRV struct strv links = { 0 };

    if (!plan->rootfs.rule)
        return IMAGE_UNCONCERNED;
    int r = resolve(plan->rootfs.at.fd, path, ret_found, &links);
    enum in_image found = ret_found->path ? IMAGE_HAS : IMAGE_LACKS;

    for (size_t i = 0; i < links.count && found == IMAGE_HAS; i += 2)
        found = classify(plan, links.items[i]);
    if (found == IMAGE_HAS)
        found = classify(plan, ret_found->missing ? ret_found->missing : ret_found->path);
    return found == IMAGE_HAS && r < 0 && r != -EACCES ? IMAGE_LACKS : found;
}
