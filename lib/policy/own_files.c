#include "lib/policy/own_files.h"

#include "lib/policy/file.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

/* Adds the file at `path`, and gives the path of the file that it extends, if it extends one. */
static int add_file(struct own_files *files, const char *path, char **ret_next, struct error *err)
{
    AUTO_FREE char *extends = NULL;
    AUTO_FREE char *folder = must_strdup(path);
    char *text = NULL;
    size_t size = 0;

    if (file_load(path, POLICY_FILE_MAX, false, &text, &size, err) < 0)
        return -err->code;
    struct policy_file *file = &files->items[files->count++];
    *file = (struct policy_file){ must_strdup(path), text, size };
    if (policy_file_extends(file, &extends, err) < 0)
        return -err->code;
    if (!extends || !policy_names_file(extends))
        return 0;
    if (extends[0] == '/' || !strchr(path, '/'))
        *ret_next = must_strdup(extends);
    else
        *ret_next = must_printf("%s/%s", dirname(folder), extends);
    return 0;
}

int own_files_load(struct own_files *files, const char *path, struct error *err)
{
    for (char *next = must_strdup(path); next;) {
        AUTO_FREE char *current = next;
        next = NULL;
        if (files->count == POLICY_CHAIN_MAX)
            return error_set(err, EINVAL, "%s: \"extends\" loops, or chains more than %d files",
                             path, POLICY_CHAIN_MAX);
        if (add_file(files, current, &next, err) < 0)
            return -err->code;
    }
    return 0;
}

void own_files_done(struct own_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        free((void *)files->items[i].name);
        free((void *)files->items[i].text);
    }
    files->count = 0;
}
