/* Mounts the overlays of a plan's layers, in the stagehand's own mount namespace. */
#pragma once

#include "worker/base/jail.h"

#define BACKSTAGE "/tmp"

/* Once, first: older kernels take only attached mounts as layers. */
int overlays_prepare(const struct jail *jail, struct error *err);

/* Leaves the credentials as they were for the mount. Each is then at overlay_path, which the caller
 * frees. */
int overlay_mount(const struct jail *jail, size_t layer, struct error *err);
char *overlay_path(size_t layer);
