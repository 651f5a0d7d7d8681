/* Each line of the input is a letter, a path and perhaps a link's target, with spaces between:
 *
 *   d f l         a folder, a file or a link in the caller's tree
 *   W w r p h     the workspace, and a write, read, protect or hide rule
 *   c             a root of the ceiling
 *   a             where the workspace is moved
 *
 * Unless the mount plan refuses, every place lies in the roots, and whatever the kernel reaches by
 * a guarded path is guarded or has been reported as not followed. A move changes the rights of no
 * place. */
#include "worker/paths/mount_plan.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LINES_MAX 48
#define LINE_BYTES_MAX 100

static char top[] = "/dev/shm/tooljail-fuzz-XXXXXX";
static int root = -1;

static int remove_below_top(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                            struct FTW *walk)
{
    return walk->level == 0 ? 0 : remove(path);
}

static void clean_up(void)
{
    rmdir(top);
}

static int kernel_open(const char *path)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };

    return (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
}

/* An entry that cannot be made is left out. */
static int make_entry(char kind, char *path, const char *target)
{
    char *name = strrchr(path, '/');

    *name++ = '\0';
    AUTO_CLOSE int parent = kernel_open(path[0] ? path : "/");
    if (kind == 'd')
        return mkdirat(parent, name, 0755);
    return kind == 'f' ? mknodat(parent, name, S_IFREG | 0644, 0) : symlinkat(target, parent, name);
}

static void take_line(struct jail_spec *spec, char *line)
{
    static const char letters[] = "Wwrph";
    static const enum rule_kind kinds[] = { RULE_WORKSPACE, RULE_WRITE, RULE_READ, RULE_PROTECT,
                                            RULE_HIDE };
    const char *verb = strtok_r(line, " ", &line);
    char *path = strtok_r(NULL, " ", &line);

    if (!path || (path[0] != '/' && !strchr("ph", verb[0])))
        return;
    const char *letter = strchr(letters, verb[0]);
    if (letter) {
        jail_spec_add_rule(spec, kinds[letter - letters], path, "rule", 0);
    } else if (verb[0] == 'c' && path_is_tidy(path)) {
        spec->n.any_path = false;
        strv_add(&spec->write_roots, path);
    } else if (verb[0] == 'a' && !spec->workspace_at) {
        spec->workspace_at = must_strdup(path);
    } else if (strchr("dfl", verb[0])) {
        make_entry(verb[0], path, line);
    }
}

/* Where the kernel gets to by `path`, in the caller's tree; or NULL. */
static char *kernel_path(const char *path)
{
    AUTO_CLOSE int fd = kernel_open(path);
    AUTO_FREE char *link = must_printf("/proc/self/fd/%d", fd);
    char real[PATH_MAX] = "";

    if (fd < 0 || readlink(link, real, sizeof(real) - 1) < 0)
        return NULL;
    return must_strdup(real[strlen(top)] ? real + strlen(top) : "/");
}

static bool is_granted_to_write(const struct jail_spec *spec, const char *real)
{
    bool granted = false;

    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++) {
        AUTO_FREE char *grant = rule->kind < RULE_READ ? kernel_path(rule->path) : NULL;
        granted |= grant && str_equal(grant, real);
    }
    return granted;
}

static void check_guard(const struct jail_spec *spec, const struct mount_plan *plan,
                        const struct rule *rule)
{
    AUTO_FREE char *path = rule->path[0] == '/' ? must_strdup(rule->path)
                           : plan->workspace    ? must_printf("%s/%s", plan->workspace, rule->path)
                                                : NULL;
    AUTO_FREE char *real = path ? kernel_path(path) : NULL;
    const struct place *place = real ? mount_plan_find(plan, real) : NULL;

    if (!place || plan->unfollowed.count > 0)
        return;
    if (rule->kind == RULE_HIDE ? place->access != ACCESS_NONE
                                : place->access == ACCESS_WRITE && !is_granted_to_write(spec, real))
        abort();
}

static void check_plan(const struct jail_spec *spec, const struct mount_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        const struct place *place = &plan->places[i];
        const char *real = place->at.path;
        if ((i > 0 && strcmp(place[-1].at.path, real) > 0) ||
            (!spec->n.any_path && place->access != ACCESS_NONE &&
             !path_within_any(real, &spec->write_roots)))
            abort();
    }
    for (size_t i = 0; i < spec->rule_count; i++)
        if (spec->rules[i].kind >= RULE_PROTECT)
            check_guard(spec, plan, &spec->rules[i]);
}

static void check_move(const struct jail_spec *spec, const struct mount_plan *before)
{
    struct mount_plan plan;
    struct error err;
    bool is_moved = spec->workspace_at && mount_plan_make(spec, root, &plan, &err) == 0 &&
                    mount_plan_move(&plan, spec->workspace_at, &err) == 0;

    for (size_t i = 0; is_moved && i < before->count; i++) {
        const char *old = before->places[i].at.path;
        AUTO_FREE char *path =
            path_within(old, before->workspace)
                ? must_printf("%s%s", plan.workspace, old + strlen(before->workspace))
                : must_strdup(old);
        const struct place *now = mount_plan_find(&plan, path), *left = mount_plan_find(&plan, old);
        enum access access = before->places[i].access;
        if (!now || now->access != access ||
            (left && !path_within(old, plan.workspace) && left->access != access))
            abort();
    }
    if (spec->workspace_at)
        mount_plan_done(&plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = memcpy(must_calloc(size + 1, 1), data, size);
    struct jail_spec spec = { .n = { .any_path = true, .workspace_writable = true },
                              .socket = must_strdup("") };
    struct mount_plan plan;
    struct error err;
    char *rest = text, *line = NULL;

    if (root < 0 &&
        ((root = open(must(mkdtemp(top)), O_PATH | O_CLOEXEC)) < 0 || atexit(clean_up) != 0))
        abort();
    for (int i = 0; i < LINES_MAX && (line = strtok_r(rest, "\n", &rest)); i++)
        if (strlen(line) <= LINE_BYTES_MAX)
            take_line(&spec, line);
    if (mount_plan_make(&spec, root, &plan, &err) == 0) {
        check_plan(&spec, &plan);
        check_move(&spec, &plan);
    }
    mount_plan_done(&plan);
    jail_spec_done(&spec);
    if (nftw(top, remove_below_top, 16, FTW_DEPTH | FTW_PHYS) < 0)
        abort();
    return 0;
}
