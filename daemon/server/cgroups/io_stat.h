/* Adds up a cgroup's io.stat, which has a line for each device. */
#pragma once

#include "lib/base/util.h"

#define SYSFS_BLOCK_DEVICES "/sys/dev/block"

/* The sum of the figure `key`, such as "wbytes". A volume and the disks below it all count the same
 * bytes, so what a device passed down is taken off the devices that `sysfs` lists below it. */
int64_t io_stat_sum(const char *text, const char *key, const char *sysfs);
