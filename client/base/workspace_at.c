#include "client/base/workspace_at.h"

#include "lib/base/util.h"

#include <stdlib.h>
#include <string.h>

static int length_without_slashes(const char *folder)
{
    int length = (int)strlen(folder);

    while (length > 0 && folder[length - 1] == '/')
        length--;
    return length;
}

/* NULL unless `path` is `from` or lies below it. */
static char *move(const char *path, const char *from, const char *to)
{
    if (!from || !to)
        return NULL;

    int length = length_without_slashes(from);
    if (strncmp(path, from, (size_t)length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return must_printf("%.*s%s", length_without_slashes(to), to, path + length);
}

char *path_in_jail(const json_t *request, const char *path)
{
    const char *workspace = json_string_value(json_object_get(request, "workspace"));
    const char *at = json_string_value(json_object_get(request, "workspaceAt"));
    AUTO_FREE char *real = at && workspace ? realpath(workspace, NULL) : NULL;
    char *moved = move(path, workspace, at);

    if (!moved)
        moved = move(path, real, at);
    return moved ? moved : must_strdup(path);
}

char *path_on_host(const json_t *request, const char *path)
{
    char *moved = move(path, json_string_value(json_object_get(request, "workspaceAt")),
                       json_string_value(json_object_get(request, "workspace")));

    return moved ? moved : must_strdup(path);
}
