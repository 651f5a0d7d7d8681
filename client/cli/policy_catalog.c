#include "client/cli/policy_catalog.h"

#include "client/base/link.h"
#include "client/base/request_policy.h"
#include "lib/base/layout.h"
#include "lib/policy/syscall_list.h"
#include "lib/text/spelling.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int ask_supervisor(const char *socket, json_t **ret_reply, struct error *err)
{
    struct endpoint *endpoint = NULL;

    if (endpoint_find(socket, &endpoint, err) < 0)
        return -err->code;
    int r = endpoint_connect(endpoint, err);
    if (r >= 0) {
        json_auto_t *nothing = must(json_object());
        struct link *link = link_new(r);
        r = link_call(link, "GetPolicies", nothing, ret_reply, err);
        link_free(link);
    }
    endpoint_close(endpoint);
    return r;
}

static int load_reply(const json_t *reply, struct catalog *catalog, struct error *err)
{
    const json_t *policies = json_object_get(reply, "policies"), *name = NULL;
    AUTO_FREE struct policy_file *files = policy_files_from_json(policies, "path");
    size_t i = 0;

    json_array_foreach (json_object_get(reply, "syscallLists"), i, name)
        if (json_is_string(name))
            strv_add(&catalog->syscall_lists, json_string_value(name));
    return policy_set_from_files(files, json_array_size(policies), &catalog->policies, err);
}

/* A list with a mistake keeps its name here: `tooljaild --check` is what reports it. */
static int add_syscall_lists(const struct strv *folders, struct strv *names, struct error *err)
{
    __attribute__((cleanup(list_sources_done))) struct list_sources sources = { 0 };
    int r = list_sources_load(&sources, folders, false, err);

    for (size_t i = 0; r >= 0 && i < sources.names.count; i++) {
        __attribute__((cleanup(syscall_list_done))) struct syscall_list list = { 0 };
        struct error ignored;
        if (syscall_list_read(&list, &sources, i, &ignored) != 0 && !list.partial)
            strv_add(names, sources.names.items[i]);
    }
    return r;
}

int catalog_load(const char *socket, struct catalog *catalog, struct error *err)
{
    const char *variable = getenv("TOOLJAIL_SOCKET");
    AUTO_STRV struct strv folders = { 0 };
    json_auto_t *reply = NULL;

    *catalog = (struct catalog){ 0 };
    if (ask_supervisor(socket, &reply, err) >= 0)
        return load_reply(reply, catalog, err);
    if (socket || (variable && *variable))
        return -err->code;

    char *shipped = layout_path(LAYOUT_POLICIES);
    if (!shipped)
        return error_set(err, ENOENT, "cannot find this installation's policies");
    strv_take(&folders, shipped);
    strv_add(&folders, DEFAULT_POLICY_DIR);
    if (add_syscall_lists(&folders, &catalog->syscall_lists, err) < 0)
        return -err->code;
    return policy_set_load(&folders, false, &catalog->policies, err);
}

void catalog_done(struct catalog *catalog)
{
    policy_set_done(&catalog->policies);
    strv_done(&catalog->syscall_lists);
}

static struct policy *load_file(const struct catalog *catalog, const char *path, struct error *err)
{
    json_auto_t *request = must(json_object());
    struct policy *policy = NULL;

    if (request_policy_set(request, path, err) >= 0)
        request_policy_fold(request, &catalog->policies, &policy, err);
    return policy;
}

const struct policy *catalog_find(const struct catalog *catalog, const char *name_or_file,
                                  struct policy **ret_owned, struct error *err)
{
    const struct strv *lists = &catalog->syscall_lists;
    const struct policy *policy = NULL;

    if (policy_names_file(name_or_file))
        policy = *ret_owned = load_file(catalog, name_or_file, err);
    else
        policy = policy_set_find(&catalog->policies, name_or_file, err);
    if (!policy || strv_contains(lists, policy->syscalls))
        return policy;
    spelling_refuse(err, "system call list", policy->syscalls, (const char *const *)lists->items,
                    lists->count);
    error_set(err, EINVAL, "%s: %s", policy->syscalls_origin, err->message);
    return NULL;
}
