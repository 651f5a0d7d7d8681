#include "daemon/server/cgroups/io_stat.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOOP_DEVICES "7:"

struct device {
    const char *number; /* MAJOR:MINOR */
    int64_t counted;    /* by the kernel */
    int64_t own;        /* without what came from the devices above it */
};

struct devices {
    struct device *items;
    size_t count;
};

/* By words and not by lines: some kernels leave out the newline after a device without figures. */
static void read_devices(char *text, const char *key, struct devices *devices)
{
    const char *number = NULL;
    size_t length = strlen(key);

    for (char *rest = text, *word; (word = strtok_r(rest, " \n", &rest));) {
        if (strchr(word, ':'))
            number = word;
        if (!number || !str_starts(word, key) || word[length] != '=')
            continue;
        int64_t bytes = strtoll(word + length + 1, NULL, 10);
        if (bytes <= 0)
            continue;
        devices->items =
            must(reallocarray(devices->items, devices->count + 1, sizeof(struct device)));
        devices->items[devices->count++] = (struct device){ number, bytes, bytes };
    }
}

static void subtract_below(struct devices *devices, struct device *upper, const char *sysfs)
{
    AUTO_FREE char *path = must_printf("%s/%s/slaves", sysfs, upper->number);
    AUTO_CLOSEDIR DIR *slaves = opendir(path);

    for (const struct dirent *entry; slaves && (entry = readdir(slaves));) {
        char number[32];
        if (entry->d_name[0] == '.')
            continue;
        /* io.stat counts a partition under its disk. */
        AUTO_CLOSE int slave = openat(dirfd(slaves), entry->d_name, O_PATH | O_CLOEXEC);
        bool is_partition = fstatat(slave, "partition", &(struct stat){ 0 }, 0) == 0;
        file_read(slave, is_partition ? "../dev" : "dev", number, sizeof(number));
        number[strcspn(number, "\n")] = '\0';
        for (size_t i = 0; i < devices->count; i++)
            if (str_equal(devices->items[i].number, number))
                devices->items[i].own -= upper->counted;
    }
}

int64_t io_stat_sum(const char *text, const char *key, const char *sysfs)
{
    AUTO_FREE char *copy = must_strdup(text);
    struct devices devices = { 0 };
    int64_t own = 0, through_loops = 0;

    read_devices(copy, key, &devices);
    for (size_t i = 0; devices.count > 1 && i < devices.count; i++)
        subtract_below(&devices, &devices.items[i], sysfs);
    for (size_t i = 0; i < devices.count; i++) {
        const struct device *device = &devices.items[i];
        own += MAX(device->own, 0);
        if (str_starts(device->number, LOOP_DEVICES))
            through_loops += device->counted;
    }
    free(devices.items);
    /* Which device holds a loop device's file is not known, so it is taken off all together. */
    return MAX(own - through_loops, MIN(own, through_loops));
}
