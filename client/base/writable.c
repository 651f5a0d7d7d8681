#include "client/base/writable.h"

#include "client/base/options.h"
#include "worker/paths/resolve.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

static int request_holds(struct link *link, json_t *request, const char *path, struct error *err)
{
    json_auto_t *bare = must(json_copy(request));
    json_auto_t *plan = NULL;
    json_t *rule;
    size_t i;

    /* Neither bears on the answer, and either could get the question refused. */
    json_object_del(bare, "read");
    json_object_del(bare, "pipes");
    if (!link)
        return error_set(err, ENOTCONN, "no supervisor to ask about %s", path);
    if (link_explain(link, bare, &plan, err) < 0)
        return -err->code;
    json_array_foreach (json_object_get(plan, "rules"), i, rule) {
        const char *kind, *folder;
        if (json_unpack(rule, "{ss ss}", "kind", &kind, "path", &folder) < 0)
            return error_set(err, EPROTO, "the supervisor gave a rule without a kind or a path");
        if (!str_equal(kind, "workspace") && !str_equal(kind, "home") && !str_equal(kind, "write"))
            continue;

        AUTO_FREE char *real = realpath(folder, NULL);
        if (real && path_within(path, real))
            return 1;
    }
    return 0;
}

int writable_holds(struct link *link, const json_t *requests, const char *path, struct error *err)
{
    int r = 0;

    for (size_t i = 0; r == 0 && i < json_array_size(requests); i++)
        r = request_holds(link, json_array_get(requests, i), path, err);
    return r;
}

int writable_check_links(struct link *link, const json_t *requests, const struct strv *links,
                         const char *path, struct error *err)
{
    for (size_t i = 0; i < links->count; i += 2) {
        int r = writable_holds(link, requests, links->items[i], err);
        if (r < 0)
            return r;
        if (r > 0)
            return error_set(err, ELOOP,
                             "%s goes through the link %s, which a tool could have planted; name "
                             "the real path if you trust it",
                             path, links->items[i]);
    }
    return 0;
}

static int check_way(struct link *link, const json_t *requests, const char *path, struct error *err)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_FREE char *absolute = options_absolute_path(path, err);
    AUTO_STRV struct strv links = { 0 };
    struct found found = { .fd = -1 };

    if (!absolute)
        return -err->code;

    int r = resolve(root, absolute, &found, &links);
    bool is_descriptor = found.path && path_within(found.path, "/proc"); /* as from <(...) */
    found_done(&found);
    if (r < 0 && !is_descriptor)
        return error_system(err, -r, "cannot read %s", path);
    return writable_check_links(link, requests, &links, path, err);
}

int writable_protect(struct link *link, json_t *requests, const char *path, struct error *err)
{
    AUTO_FREE char *real = realpath(path, NULL);
    int r = check_way(link, requests, path, err);

    for (size_t i = 0; r >= 0 && real && i < json_array_size(requests); i++) {
        json_t *request = json_array_get(requests, i);
        r = request_holds(link, request, real, err);
        if (r <= 0)
            continue;

        json_t *grants = options_member(request, "read", json_array);
        json_auto_t *grant = json_string(real);
        size_t at = 0;
        while (at < json_array_size(grants) && !json_equal(json_array_get(grants, at), grant))
            at++;
        if (at == json_array_size(grants) && json_array_append(grants, grant) < 0)
            return error_set(err, EINVAL, "\"%s\" is not UTF-8", real);
    }
    return MIN(r, 0);
}

int writable_protect_policy(struct link *link, json_t *requests, const json_t *owner,
                            struct error *err)
{
    const json_t *file;
    size_t i;

    json_array_foreach (json_object_get(owner, "policyFiles"), i, file)
        if (writable_protect(link, requests, json_string_value(json_object_get(file, "name")),
                             err) < 0)
            return -err->code;
    return 0;
}
