#include "client/shell/reach.h"

#include "client/base/options.h"
#include "worker/paths/resolve.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

/* The rule's path if it is of that kind, or NULL. */
static const char *path_of(const json_t *rule, const char *kind)
{
    const char *actual = json_string_value(json_object_get(rule, "kind"));

    return actual && str_equal(actual, kind) ? json_string_value(json_object_get(rule, "path"))
                                             : NULL;
}

static const char *grant_of(const json_t *rule)
{
    const char *path = path_of(rule, "write");

    return path ? path : path_of(rule, "home");
}

/* Where the path leads, or would if it existed. The caller frees it. */
static char *follow(const char *path, struct strv *links)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_FOUND struct found found = { .fd = -1 };

    if (resolve(root, path, &found, links) == 0)
        return must_strdup(found.path);
    return found.missing ? must_strdup(found.missing) : NULL;
}

static char *real_path(const char *path)
{
    AUTO_STRV struct strv links = { 0 };
    char *real = follow(path, &links);

    return real ? real : must_strdup(path);
}

/* A read-only or staged workspace counts, since another call could write it. */
static const char *find_holder(const json_t *plan, const char *place)
{
    const json_t *rule;
    size_t i;

    json_array_foreach (json_object_get(plan, "rules"), i, rule) {
        const char *folder = grant_of(rule) ? grant_of(rule) : path_of(rule, "workspace");
        AUTO_FREE char *real = folder ? real_path(folder) : NULL;
        if (real && path_within(place, real))
            return folder;
    }
    return NULL;
}

int reach_refuse(const json_t *plan, const char *path, const char *guarded, const char *what,
                 const char *advice, struct error *err)
{
    AUTO_FREE char *absolute = options_absolute_path(path, err);
    AUTO_STRV struct strv way = { 0 }; /* each link and its target, then the end */

    if (!absolute)
        return -err->code;

    char *end = follow(absolute, &way);
    if (!end)
        return error_set(err, EPERM, "cannot tell where %s %s leads; %s", what, absolute, advice);
    strv_take(&way, end);
    for (size_t i = 0; i < way.count; i += 2) {
        const char *holder = find_holder(plan, way.items[i]);
        if (holder && !(guarded && path_within(way.items[i], guarded)))
            return error_set(err, EPERM, "%s %s is within reach of tools, which can write %s; %s",
                             what, absolute, holder, advice);
    }
    return 0;
}

const char *reach_grant_within(const json_t *plan, const char *folder)
{
    AUTO_FREE char *top = real_path(folder);
    const json_t *rule;
    size_t i;

    json_array_foreach (json_object_get(plan, "rules"), i, rule) {
        AUTO_FREE char *real = grant_of(rule) ? real_path(grant_of(rule)) : NULL;
        if (real && path_within(real, top))
            return grant_of(rule);
    }
    return NULL;
}

bool reach_protects(const json_t *plan, const char *workspace, const char *name)
{
    AUTO_FREE char *absolute = must_printf("%s/%s", workspace, name);
    const json_t *rule;
    size_t i;

    json_array_foreach (json_object_get(plan, "rules"), i, rule) {
        const char *path = path_of(rule, "protect");
        if (path && (str_equal(path, name) || str_equal(path, absolute)))
            return true;
    }
    return false;
}

bool reach_changes_workspace(const json_t *plan)
{
    return json_is_true(json_object_get(plan, "workspaceWritable")) &&
           !json_is_true(json_object_get(plan, "staged"));
}
