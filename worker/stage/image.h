/* The ext4 image of a stage that has a size. Only root can open the file, so the kernel mounts
 * nothing that a tool has written but through the kernel. */
#pragma once

#include "lib/base/error.h"

#define IMAGE_DEVICE "device" /* beside it: a link to the loop device that it was last given */

int image_make(const char *path, uint64_t bytes, uid_t uid, gid_t gid, struct error *err);

/* Returns a detached, id-mapped mount of the image in that folder. All who mount it at one time
 * share one device, which goes away with the last of them. */
int image_mount(int folder_fd, uint64_t attributes, int userns_fd, struct error *err);
