/* What an image makes of a path, for `tooljail why`. */
#pragma once

#include "worker/paths/mount_plan.h"

enum in_image {
    IMAGE_UNCONCERNED, /* there is none, or the path is a grant's or the jail's own */
    IMAGE_HAS,
    IMAGE_LACKS,
    IMAGE_HIDES,
};

/* `ret_found` is what the image has there, or the last thing on the way. */
enum in_image why_rootfs(const struct mount_plan *plan, const char *path, struct found *ret_found);
