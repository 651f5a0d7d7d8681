#include "worker/stage/budget.h"

#include "worker/init/disk.h"
#include "worker/stage/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#define UNASKED_MAX (16 * GIB)

static const char *const owners[BUDGET_LEVELS] = { "tenant", "caller", "host" };

bool budget_bounds_disk(const struct stage_spec *spec)
{
    return spec->budgets[0].disk_bytes > 0 || spec->budgets[1].disk_bytes > 0 ||
           spec->budgets[2].disk_bytes > 0;
}

static int add_up(const struct stage_spec *spec, struct stage_budget used[BUDGET_LEVELS])
{
    AUTO_CLOSEDIR DIR *store = fdopendir(openat(store_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    AUTO_FREE char *of_tenant = must_printf("%u:%s:", spec->owner_uid, spec->tenant);
    AUTO_FREE char *of_caller = must_printf("%u:", spec->owner_uid);
    const char *const prefixes[BUDGET_LEVELS] = { of_tenant, of_caller, "" };

    for (const struct dirent *entry; store && (errno = 0, entry = readdir(store));) {
        char image[sizeof(entry->d_name) + sizeof(STAGE_IMAGE) + 1];
        struct stat status = { 0 };
        snprintf(image, sizeof(image), "%s/" STAGE_IMAGE, entry->d_name);
        if (entry->d_name[0] == '.')
            continue;
        if (budget_bounds_disk(spec) && fstatat(store_fd, image, &status, 0) < 0 &&
            errno != ENOENT && errno != ENOTDIR)
            break;
        for (size_t level = 0; level < BUDGET_LEVELS; level++) {
            bool counts = str_starts(entry->d_name, prefixes[level]);
            used[level].stages += counts;
            used[level].disk_bytes += counts ? status.st_size : 0;
        }
    }
    return -errno;
}

/* Under a budget for the disk, a stage that asks for no size gets its share of what is left. */
static uint64_t choose_size(const struct stage_spec *spec, const struct stage_budget *used)
{
    int64_t bytes = (int64_t)MIN(UNASKED_MAX, disk_store_room(store_fd));

    for (size_t level = 0; level < BUDGET_LEVELS; level++) {
        const struct stage_budget *budget = &spec->budgets[level];
        if (budget->disk_bytes > 0)
            bytes = MIN(bytes, budget->disk_bytes - used[level].disk_bytes);
        if (budget->disk_bytes > 0 && budget->stages > 0 && level == 0)
            bytes = MIN(bytes, budget->disk_bytes / budget->stages);
    }
    return (uint64_t)MAX(bytes, (int64_t)MIB);
}

int budget_admit(const struct jail *jail, uint64_t *ret_bytes, struct error *err)
{
    const struct stage_spec *spec = &jail->spec.stage;
    struct stage_budget used[BUDGET_LEVELS] = { 0 };
    int r = add_up(spec, used);

    if (r < 0)
        return error_system(err, -r, "count the stages");
    uint64_t bytes = jail->spec.n.disk_bytes;
    if (bytes == 0 && budget_bounds_disk(spec))
        bytes = choose_size(spec, used);
    for (size_t level = 0; level < BUDGET_LEVELS; level++) {
        const struct stage_budget *budget = &spec->budgets[level];
        int64_t left = MAX(budget->disk_bytes - used[level].disk_bytes, 0);
        if (budget->stages > 0 && used[level].stages >= budget->stages)
            return error_set(err, EAGAIN,
                             "the %s's budget of %" PRId64 " stages is used up; discard one",
                             owners[level], budget->stages);
        if (budget->disk_bytes > 0 && bytes > (uint64_t)left)
            return error_set(err, bytes > (uint64_t)budget->disk_bytes ? EPERM : EAGAIN,
                             "the %s's disk budget of %" PRId64 " MiB has %" PRId64
                             " MiB left, and the stage needs "
                             "%" PRIu64 " MiB; ask for less, or discard a stage",
                             owners[level], budget->disk_bytes >> 20, left >> 20, bytes >> 20);
    }
    if (bytes > disk_store_room(store_fd))
        return error_set(err, EAGAIN,
                         "the host's disk has no room for a stage of %" PRIu64 " MiB; ask for less",
                         bytes >> 20);
    *ret_bytes = bytes;
    return 0;
}
