#include "proto/platform.h"

#include <string.h>

const char *const controller_names[CONTROLLER_COUNT] = { "memory", "cpu", "pids", "io" };

struct platform platform;

bool platform_has(const char *controller)
{
    size_t length = strcspn(controller, ".");

    for (size_t i = 0; i < CONTROLLER_COUNT; i++)
        if (strlen(controller_names[i]) == length && str_starts(controller, controller_names[i]))
            return platform.controllers & 1U << i;
    return false;
}

int platform_switch_controllers(int cgroup_fd, bool on)
{
    char text[64] = "";

    for (size_t i = 0; i < CONTROLLER_COUNT; i++)
        if (platform.controllers & 1U << i)
            snprintf(strchr(text, '\0'), 16, "%c%s ", on ? '+' : '-', controller_names[i]);
    return text[0] ? file_write(cgroup_fd, "cgroup.subtree_control", "%s", text) : 0;
}
