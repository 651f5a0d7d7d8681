#include "lib/path/path.h"

#include "lib/base/util.h"

#include <stdlib.h>
#include <string.h>

char *path_join(const char *folder, const char *name)
{
    size_t length = folder[1] ? strlen(folder) : 0;
    char *path = must(malloc(length + strlen(name) + 2));

    stpcpy(stpcpy(mempcpy(path, folder, length), "/"), name);
    return path;
}

char *path_parent(const char *path)
{
    return must(strndup(path, MAX(1, strrchr(path, '/') - path)));
}

char *path_resolve(const char *folder, const char *path)
{
    AUTO_FREE char *whole = path[0] == '/' ? must_strdup(path) : path_join(folder, path);
    char *result = must_calloc(strlen(whole) + 2, 1), *end = result;

    for (char *rest = whole, *name; (name = strtok_r(rest, "/", &rest));) {
        if (str_equal(name, ".."))
            *(end = end > result ? strrchr(result, '/') : result) = '\0';
        else if (!str_equal(name, "."))
            end = stpcpy(stpcpy(end, "/"), name);
    }
    result[0] = '/';
    if (end == result)
        result[1] = '\0';
    return result;
}
