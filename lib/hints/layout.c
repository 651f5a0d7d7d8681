#include "lib/hints/layout.h"

#include "lib/path/path.h"
#include "lib/wildcard/wildcard.h"

#include <stdlib.h>
#include <string.h>

#define WORK_MAX (2 * MIB) /* bytes compared, for all paths of one call */

void layout_add_rule(struct layout *layout, const char *kind, const char *path, bool is_firm)
{
    bool is_workspace = str_equal(kind, "workspace");
    struct strv *list = is_firm                                          ? &layout->firm
                        : str_equal(kind, "protect")                     ? &layout->protected
                        : str_equal(kind, "hide")                        ? &layout->hidden
                        : str_equal(kind, "read")                        ? &layout->readable
                        : is_workspace && !layout->is_workspace_writable ? &layout->readable
                                                                         : &layout->writable;

    strv_take(list, path[0] == '/' ? path_resolve("/", path) : must_strdup(path));
    if (is_workspace && !layout->workspace)
        layout->workspace = path_resolve("/", path);
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static char *copy_of(const json_t *object, const char *key)
{
    return text_of(object, key) ? must_strdup(text_of(object, key)) : NULL;
}

static void add_planned_rule(struct layout *layout, const json_t *rule,
                             char *(*follow)(const char *path))
{
    const char *path = text_of(rule, "path");
    const char *kind =
        json_is_true(json_object_get(rule, "cache")) ? "write" : text_of(rule, "kind");
    bool is_firm = json_is_true(json_object_get(rule, "firm"));

    if (!path || !kind)
        return;
    layout_add_rule(layout, kind, path, is_firm);

    AUTO_FREE char *real = follow && path[0] == '/' ? follow(path) : NULL;
    if (real && !str_equal(real, path))
        layout_add_rule(layout, kind, real, is_firm);
}

void layout_from_plan(struct layout *layout, const json_t *request, const json_t *plan,
                      char *(*follow)(const char *path))
{
    const json_t *item = NULL;
    size_t i = 0;

    layout->policy = copy_of(plan, "policy");
    layout->cwd = copy_of(request, "cwd");
    layout->workspace_at = copy_of(request, "workspaceAt");
    layout->is_workspace_writable = json_is_true(json_object_get(plan, "workspaceWritable"));
    layout->is_staged = json_is_true(json_object_get(plan, "staged"));
    layout->has_image = text_of(plan, "rootfs") != NULL;
    json_array_foreach (json_object_get(plan, "rules"), i, item)
        add_planned_rule(layout, item, follow);
    json_array_foreach (json_object_get(plan, "view"), i, item)
        if (json_is_string(item))
            strv_add(&layout->view, json_string_value(item));
    json_array_foreach (json_object_get(plan, "hosts"), i, item)
        if (text_of(item, "pattern"))
            strv_add(&layout->hosts, text_of(item, "pattern"));
}

void layout_done(struct layout *layout)
{
    struct strv *lists[] = { &layout->writable, &layout->readable, &layout->protected,
                             &layout->hidden,   &layout->firm,     &layout->view,
                             &layout->hosts };

    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        strv_done(lists[i]);
    free(layout->policy);
    free(layout->workspace);
    free(layout->workspace_at);
    free(layout->cwd);
}

char *layout_resolve(const struct layout *layout, const char *printed)
{
    const char *cwd = layout->cwd ? layout->cwd : ".";
    const char *top = layout->workspace_at ? layout->workspace_at : layout->workspace;

    if (printed[0] != '/' && cwd[0] != '/' && !top)
        return NULL;
    AUTO_FREE char *whole = printed[0] == '/' ? must_strdup(printed)
                            : cwd[0] == '/'   ? must_printf("%s/%s", cwd, printed)
                                              : must_printf("%s/%s/%s", top, cwd, printed);
    AUTO_FREE char *path = path_resolve("/", whole);
    AUTO_FREE char *at = layout->workspace_at ? path_resolve("/", layout->workspace_at) : NULL;

    if (at && layout->workspace && at[1] && path_within(path, at))
        return must_printf("%s%s", layout->workspace, path + strlen(at));
    return must_strdup(path);
}

/* The length of the innermost folder that holds `path`, or 0. */
static size_t innermost(const struct strv *folders, const char *path)
{
    size_t length = 0;

    STRV_FOREACH (folder, folders)
        if (**folder == '/' && path_within(path, *folder))
            length = MAX(length, strlen(*folder));
    return length;
}

/* The length of the shortest part of `path` that `guard` stands for, or 0. */
static size_t match(struct layout *layout, const char *guard, const char *path)
{
    size_t length = strlen(guard);

    layout->work += length;
    if (!wildcard_is_in(guard))
        return str_starts(path, guard) && (!path[length] || path[length] == '/') ? length : 0;
    for (size_t end = 0; path[end] && layout->work < WORK_MAX;) {
        end += 1 + strcspn(path + end + 1, "/");
        AUTO_FREE char *part = must(strndup(path, end));
        layout->work += length * end;
        if (layout->work < WORK_MAX && wildcard_matches(guard, part))
            return end;
    }
    return 0;
}

/* A relative guard holds at the top of the grant, which is the first `grant` bytes of `path`. */
static size_t find_guard(struct layout *layout, const struct strv *guards, const char *path,
                         size_t grant)
{
    STRV_FOREACH (guard, guards) {
        bool is_relative = **guard != '/';
        if (layout->work >= WORK_MAX || (is_relative && (grant == 0 || path[grant] != '/')))
            continue;
        size_t skipped = is_relative ? grant + 1 : 0;
        size_t length = match(layout, *guard, path + skipped);
        if (length > 0)
            return skipped + length;
    }
    return 0;
}

/* Nested repositories and submodules are guarded without a rule of their own. */
static size_t find_nested_guard(const char *path, size_t grant)
{
    static const char *const names[] = { "/hooks", "/config" };
    const char *git = strstr(path + grant, "/.git/");
    const char *inside = git ? git + strlen("/.git") : NULL;

    for (size_t i = 0; inside && i < ARRAY_LEN(names); i++) {
        const char *at = strstr(inside, names[i]);
        size_t end = at ? (size_t)(at - path) + strlen(names[i]) : 0;
        if (at && (at == inside || str_starts(inside, "/modules/")) &&
            (!path[end] || path[end] == '/'))
            return end;
    }
    return 0;
}

/* No one is advised to mix the host's files into these folders of an image. */
static size_t find_system_folder(const char *path)
{
    static const char *const folders[] = { "/usr",   "/bin", "/sbin", "/lib", "/lib32",
                                           "/lib64", "/etc", "/opt",  "/var" };

    for (size_t i = 0; i < ARRAY_LEN(folders); i++)
        if (path_within(path, folders[i]))
            return strlen(folders[i]);
    return 0;
}

static enum place find_ungranted(const struct layout *layout, const char *path, size_t *ret_length)
{
    static const struct {
        const char *folder;
        enum place place;
    } folders[] = {
        { "/tmp", PLACE_SCRATCH }, { "/var/tmp", PLACE_SCRATCH }, { "/jail", PLACE_OWN },
        { "/dev", PLACE_OWN },     { "/proc", PLACE_OWN },        { "/sys", PLACE_OWN },
    };

    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        *ret_length = strlen(folders[i].folder);
        if (path_within(path, folders[i].folder))
            return folders[i].place;
    }
    *ret_length = layout->has_image ? find_system_folder(path) : innermost(&layout->view, path);
    return *ret_length > 0 ? PLACE_SYSTEM : PLACE_OUTSIDE;
}

enum place layout_find(struct layout *layout, const char *path, size_t *ret_length)
{
    size_t writable = innermost(&layout->writable, path);
    size_t readable = innermost(&layout->readable, path), grant = MAX(writable, readable);

    if (grant == 0)
        return find_ungranted(layout, path, ret_length);
    if ((*ret_length = find_guard(layout, &layout->firm, path, grant)))
        return PLACE_FIRM;
    if ((*ret_length = find_guard(layout, &layout->hidden, path, grant)))
        return PLACE_HIDDEN;
    if (readable > writable) {
        bool is_workspace = layout->workspace && strlen(layout->workspace) == readable &&
                            path_within(path, layout->workspace);
        *ret_length = readable;
        return is_workspace ? PLACE_READ_ONLY_WORKSPACE : PLACE_READABLE;
    }
    if ((*ret_length = find_guard(layout, &layout->protected, path, grant)) > grant ||
        (*ret_length = find_nested_guard(path, grant)))
        return PLACE_PROTECTED;
    *ret_length = grant;
    return PLACE_WRITABLE;
}

bool layout_is_beside_grant(const struct layout *layout, const char *path, size_t scratch_length)
{
    if (!path[scratch_length])
        return false;
    size_t length = scratch_length + 1 + strcspn(path + scratch_length + 1, "/");
    AUTO_FREE char *folder = must(strndup(path, length));

    return path_above_any(folder, &layout->writable) || path_above_any(folder, &layout->readable);
}
