/* A stage's guards and the steps of a commit, as the clerk reads them. The first line is also the
 * name of a folder in the store of stages, and the rest is that stage's info. */

#include "stage/guards/guards.h"
#include "stage/steps.h"
#include "tests/fuzz/fuzz.h"
#include "worker/stage/chores.c" // NOLINT(bugprone-suspicious-include)

#include <stdlib.h>

#define CALLERS_UID 1000

/* So a stage that is waste gets a new name, and nothing is mounted. */
int STAND_IN(store_mount)(const struct jail *jail UNUSED, bool with_layers UNUSED,
                          struct error *err)
{
    return error_set(err, EIO, "no mounts");
}

/* A caller is shown only stages of their own, under the names that their folders have. */
static void try_folder(struct unpack input)
{
    static struct jail jail = { .spec.caller.uid = CALLERS_UID };
    AUTO_FREE char *name = text_of(next_line(&input));
    AUTO_FREE char *data = must_printf("%s/" STAGE_DATA, name);
    AUTO_FREE char *info = must_printf("%s/" STAGE_INFO, name);
    struct stage_entry entry;
    struct error err;

    store_fd = scratch_fd();
    if (strchr(name, '/') || mkdirat(store_fd, name, 0700) < 0)
        return;
    require(mkdirat(store_fd, data, 0700) == 0);
    scratch_write(info, input.at, input.left);

    AUTO_CLOSE int list_fd = memfd_create("stages", MFD_CLOEXEC);
    require(visit_all(&jail, list_fd, &err) == 0);
    if (pread(list_fd, &entry, sizeof(entry), 0) == sizeof(entry)) {
        AUTO_FREE char *tenant = must_printf(":%s:", entry.tenant);
        require(entry.owner_uid == CALLERS_UID && strstr(name, tenant) && strstr(name, entry.name));
        require(entry.name[0] != UNNAMED && (!entry.workspace[0] || entry.workspace[0] == '/'));
    }
    empty_scratch_folder();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_STEPS struct steps steps;
    struct guards guards;

    steps_parse(&steps, (const char *)data, size);
    guards_parse(&guards, (const char *)data, size);
    STRV_FOREACH (path, &guards.hidden)
        if (!guards_hide(&guards, *path))
            abort();
    STRV_FOREACH (path, &guards.firm)
        if (!guards_are_firm(&guards, *path))
            abort();
    STRV_FOREACH (path, &guards.protected)
        if (!guards_protect(&guards, *path, 0, S_IFREG))
            abort();
    guards_done(&guards);
    try_folder((struct unpack){ .at = (const char *)data, .left = size });
    return 0;
}
