#include "daemon/server/config/unheld.h"

#include "proto/platform.h"

void budget_find_unheld(const struct budget *budget, const char *name, struct strv *notices)
{
    const struct {
        enum limit limit;
        int64_t value;
    } bounds[] = {
        { LIMIT_MEMORY, budget->memory_bytes },
        { LIMIT_CPU, budget->cpu_percent },
        { LIMIT_TASKS, budget->tasks },
    };

    for (size_t i = 0; i < ARRAY_LEN(bounds); i++) {
        const struct limit_info *info = &limit_infos[bounds[i].limit];
        if (bounds[i].value > 0 && !platform_has(info->controller))
            strv_take(notices,
                      must_printf("%s is not held for %s: the cgroup v2 tree has no %s controller.",
                                  name, info->key, info->controller));
    }
}
