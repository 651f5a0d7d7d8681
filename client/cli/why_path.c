/* Takes the mount plan that the worker would take for a jail spec, and reads an answer off it. */
#include "client/cli/why.h"

#include "client/cli/why_layer.h"
#include "client/cli/why_rootfs.h"
#include "helper/survey/survey.h"
#include "lib/base/layout.h"
#include "lib/text/text.h"
#include "lib/wildcard/wildcard.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534
#define SCRATCH "which starts empty, is writable and ends with the call"
#define MADE_UP "which is made for the call and is read-only"

static const struct own_path {
    const char *path, *description;
} own_paths[] = {
    { "/tmp", SCRATCH },
    { "/var/tmp", SCRATCH },
    { "/dev/shm", SCRATCH },
    { JAIL_HOME, SCRATCH },
    { JAIL_GIT, "which has your settings for git, and its private copies" },
    { "/dev", "which has only the basic devices" },
    { "/proc", "which shows only the call's processes" },
    { "/sys/fs/cgroup", "which shows only the call's cgroup, read-only" },
    { "/etc/passwd", MADE_UP },
    { "/etc/group", MADE_UP },
    { "/etc/gitconfig", MADE_UP },
    { "/etc/mailname", MADE_UP },
    { "/etc/hosts", MADE_UP },
    { "/etc/hostname", MADE_UP },
    { "/etc/resolv.conf", MADE_UP },
    { "/etc/nsswitch.conf", MADE_UP },
    { "/etc/mtab", MADE_UP },
};

struct inquiry {
    const json_t *request, *explained;
    int root_fd;
    struct jail_spec spec;
    struct findings findings;
    struct mount_plan plan;
    bool moved;        /* the jail has nothing at the workspace's host path */
    struct found at;   /* the file, or the last folder on the way to it */
    struct strv links; /* on the way: pairs of path and target */
};

static void inquiry_done(struct inquiry *inquiry)
{
    found_done(&inquiry->at);
    strv_done(&inquiry->links);
    mount_plan_done(&inquiry->plan);
    jail_spec_done(&inquiry->spec);
    findings_done(&inquiry->findings);
}

static void add_strings(struct strv *list, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_string(json_array_get(array, i)))
            strv_add(list, json_string_value(json_array_get(array, i)));
}

static unsigned flags_of(const json_t *rule)
{
    return (json_is_true(json_object_get(rule, "optional")) ? RULE_OPTIONAL : 0) |
           (json_is_true(json_object_get(rule, "firm")) ? RULE_FIRM : 0) |
           (json_is_true(json_object_get(rule, "outsideWorkspace")) ? RULE_OUTSIDE_WORKSPACE : 0);
}

static void spec_from_reply(const json_t *explained, struct jail_spec *spec)
{
    const json_t *rule = NULL;
    size_t i = 0;

    spec->caller.uid = geteuid();
    spec->caller.gid = getegid();
    spec->caller.acts_as_owner = json_is_true(json_object_get(explained, "actsAsOwner"));
    spec->n.workspace_writable = json_is_true(json_object_get(explained, "workspaceWritable"));
    spec->n.any_path = !json_is_array(json_object_get(explained, "readRoots")) &&
                       !json_is_array(json_object_get(explained, "writeRoots"));
    spec->socket = must_strdup(why_text(explained, "socket"));
    add_strings(&spec->read_roots, json_object_get(explained, "readRoots"));
    add_strings(&spec->write_roots, json_object_get(explained, "writeRoots"));
    json_array_foreach (json_object_get(explained, "rules"), i, rule)
        for (enum rule_kind kind = 0; kind < RULE_KINDS; kind++)
            if (str_equal(why_text(rule, "kind"), rule_kind_names[kind]))
                jail_spec_add_rule(spec, kind, why_text(rule, "path"), why_text(rule, "origin"),
                                   flags_of(rule));
    if (*why_text(explained, "rootfs"))
        jail_spec_add_rule(spec, RULE_READ, why_text(explained, "rootfs"), "rootfs", RULE_ROOTFS);
}

/* As the worker does it, with a survey first. */
static int make_plan(struct inquiry *inquiry, struct error *err)
{
    struct jail_spec *spec = &inquiry->spec;
    struct pack stamps = { 0 };

    spec->caller_home = must_strdup(why_text(inquiry->request, "callerHome"));
    spec->config_home = must_strdup(why_text(inquiry->request, "callerConfigHome"));
    spec->git_config = must_strdup(why_text(inquiry->request, "callerGitConfig"));
    spec->stage.verb =
        json_is_true(json_object_get(inquiry->explained, "staged")) ? STAGE_USE : STAGE_NONE;
    int r = survey_host(spec, &inquiry->findings, &stamps, err);
    free(stamps.data);
    if (r == 0)
        r = findings_add_rules(&inquiry->findings, spec, err);
    spec->stage.verb = STAGE_NONE; /* why_layer.c answers for a stage */
    return r < 0 ? r : mount_plan_make(spec, inquiry->root_fd, &inquiry->plan, err);
}

/* The entry of the view that holds `path`, or NULL. */
static const char *view_find(const struct inquiry *inquiry, const char *path)
{
    const json_t *entry = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(inquiry->explained, "view"), i, entry)
        if (json_is_string(entry) && path_within(path, json_string_value(entry)))
            return json_string_value(entry);
    return NULL;
}

static const struct own_path *own_find(const char *path)
{
    for (size_t i = 0; i < ARRAY_LEN(own_paths); i++)
        if (path_within(path, own_paths[i].path))
            return &own_paths[i];
    return NULL;
}

/* The first link on the way that the jail does not have, or NULL. */
static const char *missing_link(const struct inquiry *inquiry)
{
    for (size_t i = 0; i < inquiry->links.count; i += 2) {
        const char *link = inquiry->links.items[i];
        const struct place *place = mount_plan_find(&inquiry->plan, link);
        if (place ? place->access == ACCESS_NONE
                  : !view_find(inquiry, link) && !strv_contains(&inquiry->plan.links, link))
            return link;
    }
    return NULL;
}

/* The first link in a moved workspace that counts on its old place, or NULL. */
static const char *stranded_link(const struct inquiry *inquiry)
{
    const char *workspace = inquiry->plan.workspace;

    for (size_t i = 0; inquiry->moved && i < inquiry->links.count; i += 2) {
        const char *link = inquiry->links.items[i], *target = inquiry->links.items[i + 1];
        const char *next =
            i + 2 < inquiry->links.count ? inquiry->links.items[i + 2] : inquiry->at.path;
        if (path_within(link, workspace) && (target[0] == '/') == path_within(next, workspace))
            return link;
    }
    return NULL;
}

/* Asks the kernel about `path` below `place` (NULL: the view). Root's calls have no capabilities
 * and act as the owner of the grant, so a child takes on that identity to ask. */
static bool is_permitted(const struct jail_spec *spec, const struct place *place, const char *path,
                         int mode)
{
    const char *below = place ? path + strlen(place->at.path) : path;
    int fd = place ? place->at.fd : AT_FDCWD, status = 1;
    uid_t uid = place ? place->uid : NOBODY;
    gid_t gid = place ? place->gid : NOBODY;
    pid_t child = fork();

    if (child == 0) {
        struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
        struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
        if (spec->caller.acts_as_owner &&
            (setgroups(0, NULL) < 0 || setgid(gid) < 0 || setuid(uid) < 0 ||
             syscall(SYS_capset, &header, none) < 0))
            _exit(1);
        _exit(faccessat(fd, below + (place && *below), mode, AT_EACCESS | AT_EMPTY_PATH) < 0);
    }
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* The same, with the way through each place around this one. */
static bool is_usable(const struct inquiry *inquiry, const char *path, int mode)
{
    const struct place *place = mount_plan_find(&inquiry->plan, path);
    bool usable = is_permitted(&inquiry->spec, place, path, mode);

    while (usable && place && place->nested) {
        AUTO_FREE char *parent = must_strdup(place->at.path);
        place = mount_plan_find(&inquiry->plan, dirname(parent));
        usable = is_permitted(&inquiry->spec, place, parent, X_OK);
    }
    return usable;
}

/* A link inside a grant is read with the call's permissions. */
static bool can_follow_links(const struct inquiry *inquiry)
{
    for (size_t i = 0; i < inquiry->links.count; i += 2) {
        AUTO_FREE char *link = must_strdup(inquiry->links.items[i]);
        const char *folder = dirname(link);
        if (mount_plan_find(&inquiry->plan, folder) && !is_usable(inquiry, folder, X_OK))
            return false;
    }
    return true;
}

/* Tries the grant out, so that it is suggested only if it would be accepted and would help. */
static char *suggest_grant(const struct inquiry *inquiry, enum rule_kind kind)
{
    __attribute__((cleanup(inquiry_done))) struct inquiry trial = { inquiry->request,
                                                                    inquiry->explained,
                                                                    .root_fd = inquiry->root_fd };
    const char *path = inquiry->at.path, *name = rule_kind_names[kind];
    AUTO_FREE char *word = text_shell_word(path);
    struct error err;

    spec_from_reply(inquiry->explained, &trial.spec);
    jail_spec_add_rule(&trial.spec, kind, path, "no grant can change that", 0);
    if (make_plan(&trial, &err) < 0)
        return must_strdup(err.message);

    const struct place *place = mount_plan_find(&trial.plan, path);
    if (place && place->access == ACCESS_NONE)
        return must_printf("no grant can change that: it is hidden by %s", place->rule->origin);
    if (place && kind == RULE_WRITE && (place->rule->flags & RULE_FIRM))
        return must_printf("no grant can change that: it is among %s", place->rule->origin);
    if (!place || !is_permitted(&trial.spec, place, path, kind == RULE_WRITE ? W_OK : R_OK))
        return must_printf("no grant would let it %s: the file's permissions forbid that", name);
    return must_printf("to %s it, add --%s %s, or list it under \"%s\" in a policy", name, name,
                       word, name);
}

static bool is_watched(const struct inquiry *inquiry, const char *path)
{
    for (size_t i = 0; i < inquiry->findings.count; i++) {
        const struct finding *finding = &inquiry->findings.items[i];
        if (finding->kind == FOUND_PROTECT_PATTERN
                ? wildcard_matches(finding->path, path)
                : finding->kind < FOUND_HEAD && path_within(path, finding->path))
            return !strv_contains(&inquiry->plan.lifted, path);
    }
    return path_within_any(path, &inquiry->plan.watched_protected) ||
           path_within_any(path, &inquiry->plan.watched_hidden);
}

static bool has_copy(const struct inquiry *inquiry, const struct place *place)
{
    const struct finding *finding =
        place ? findings_copy_of(&inquiry->findings, place->at.path) : NULL;

    return finding && finding->kind == FOUND_CONFIG && place->rule->kind == RULE_PROTECT;
}

static const char *describe_place(const struct place *place)
{
    static const char *const phrases[RULE_KINDS] = {
        [RULE_WORKSPACE] = "the workspace is writable",
        [RULE_HOME] = "the lasting home is writable",
        [RULE_WRITE] = "it is granted for writing",
        [RULE_READ] = "it is granted for reading",
        [RULE_PROTECT] = "it is protected",
        [RULE_HIDE] = "it is hidden",
    };
    enum rule_kind kind = place->rule->kind;

    if (kind == RULE_WORKSPACE && place->access == ACCESS_READ)
        return "the workspace is read-only";
    /* The way to a hidden file is held in place. */
    return kind == RULE_HIDE && place->access != ACCESS_NONE ? phrases[RULE_PROTECT]
                                                             : phrases[kind];
}

/* For a path in a place or, without one, in the view. */
static void answer_inside(const struct inquiry *inquiry, const struct place *place,
                          struct answer *answer)
{
    int search = S_ISDIR(inquiry->at.mode) ? X_OK : 0;
    const char *path = inquiry->at.missing ? inquiry->at.missing : inquiry->at.path;
    struct layer_query query = { inquiry->request, inquiry->explained, &inquiry->plan, place,
                                 path };
    bool layered = place && why_layer(&query, answer);
    bool writable = layered || (place && place->access == ACCESS_WRITE);
    AUTO_FREE char *of_layer = answer->reason;
    const char *basis = place ? describe_place(place) : "every jail sees it, read-only";
    const char *but = "";

    if (can_follow_links(inquiry)) {
        answer->read = is_usable(inquiry, inquiry->at.path, answer->exists ? R_OK : X_OK);
        answer->write = writable && is_usable(inquiry, inquiry->at.path, W_OK | search);
    }
    if (!answer->read || answer->write != writable)
        but = ", but file permissions stand in the way, and a call has no privilege";
    else if (writable && !layered && !answer->exists && is_watched(inquiry, answer->target))
        but = "; this path is protected once it exists, and is moved aside if a call makes it";
    else if (!writable && has_copy(inquiry, place))
        but = ": git changes a private copy, and only harmless keys reach this file";
    answer->reason = must_printf("%s%s", layered ? of_layer : basis, but);
    if (!writable && answer->read)
        answer->change = suggest_grant(inquiry, RULE_WRITE);
    else if (writable && !layered && answer->exists && !str_equal(inquiry->at.path, place->at.path))
        answer->change = must_strdup("to keep it from the call, use --hide or --read, or list it "
                                     "under \"hide\" or \"protect\" in a policy");
}

static void answer_outside(const struct inquiry *inquiry, const char *link, struct answer *answer)
{
    const struct own_path *own = own_find(link ? link : inquiry->at.path);
    const char *path = inquiry->at.path;

    if (!own && !answer->exists)
        own = own_find(answer->target);
    answer->own = own != NULL;
    if (own)
        answer->reason = must_printf("the jail has its own %s, %s", own->path, own->description);
    else if (link)
        answer->reason = must_printf("the way leads through the link %s, which is not there", link);
    else
        answer->reason = must_strdup("nothing grants it, so it is not in the jail");
    if (link && (mount_plan_find(&inquiry->plan, path) || view_find(inquiry, path)))
        answer->change = must_printf("ask about its real path, %s", path);
    else if (answer->exists && (!own || str_equal(own->description, SCRATCH)))
        answer->change = suggest_grant(inquiry, RULE_READ);
}

static void answer_found(const struct inquiry *inquiry, struct answer *answer)
{
    const char *link = missing_link(inquiry);
    const struct place *place = mount_plan_find(&inquiry->plan, link ? link : inquiry->at.path);
    const char *entry = link ? NULL : view_find(inquiry, inquiry->at.path);

    if (place) {
        const struct rule *rule = place->rule;
        answer_set_rule(answer, rule_kind_names[rule->kind], rule->path,
                        rule->kind == RULE_WORKSPACE
                            ? why_text(inquiry->explained, "workspaceOrigin")
                            : rule->origin);
    } else if (entry) {
        answer_set_rule(answer, "view", entry, "view.list or the configuration");
    }
    if (place && place->access == ACCESS_NONE) {
        answer->reason = must_strdup(describe_place(place));
        answer->change = must_strdup("hiding beats every grant: only dropping that rule helps");
    } else if (place || entry) {
        answer_inside(inquiry, place, answer);
    } else {
        answer_outside(inquiry, link, answer);
    }
}

/* Returns false if the answer lies with the host's file. */
static bool answer_image(const struct inquiry *inquiry, const char *path, struct answer *answer)
{
    const struct rootfs *rootfs = &inquiry->plan.rootfs;
    const struct place top = { .at = { .fd = rootfs->at.fd, .path = "" },
                               .uid = rootfs->uid,
                               .gid = rootfs->gid };
    AUTO_FOUND struct found at = { .fd = -1 };
    enum in_image found = why_rootfs(&inquiry->plan, path, &at);

    if (found == IMAGE_UNCONCERNED ||
        (found == IMAGE_LACKS && mount_plan_find(&inquiry->plan, inquiry->at.path) &&
         !missing_link(inquiry)))
        return false;
    answer_set_rule(answer, "rootfs", rootfs->rule->path, "rootfs");
    if (found == IMAGE_LACKS) {
        answer->reason = must_strdup("the image has no such file, and nothing grants the host's");
        if (answer->exists && inquiry->links.count == 0)
            answer->change = suggest_grant(inquiry, RULE_READ);
        return true;
    }
    answer->exists = !at.missing;
    answer->read =
        found == IMAGE_HAS && !at.missing && is_permitted(&inquiry->spec, &top, at.path, R_OK);
    answer->reason = must_strdup(
        found == IMAGE_HIDES ? "it is left out of the image, as what is hidden or writable is"
        : answer->read
            ? "it is in the image, which is read-only"
            : "file permissions in the image stand in the way, and a call has no privilege");
    return true;
}

/* On a plan of its own, since the answer is read off one with the host's paths. */
static int try_move(struct inquiry *inquiry, const char *workspace_at, struct error *err)
{
    __attribute__((cleanup(inquiry_done))) struct inquiry trial = { 0 };

    spec_from_reply(inquiry->explained, &trial.spec);
    trial.spec.workspace_at = must_strdup(workspace_at);
    if (mount_plan_make(&trial.spec, inquiry->root_fd, &trial.plan, err) < 0 ||
        mount_plan_move(&trial.plan, workspace_at, err) < 0)
        return -err->code;
    inquiry->moved = !mount_plan_find(&trial.plan, inquiry->plan.workspace);
    return 0;
}

int why_path(const json_t *request, const json_t *explained, const char *path,
             struct answer *answer, struct error *err)
{
    const char *workspace_at = why_text(request, "workspaceAt");
    AUTO_CLOSE int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    __attribute__((cleanup(inquiry_done))) struct inquiry inquiry = { request, explained,
                                                                      .root_fd = root_fd };

    if (root_fd < 0)
        return error_system(err, errno, "open /");
    spec_from_reply(explained, &inquiry.spec);
    if (make_plan(&inquiry, err) < 0 ||
        (*workspace_at && try_move(&inquiry, workspace_at, err) < 0))
        return -err->code;

    int r = resolve(root_fd, path, &inquiry.at, &inquiry.links);
    if (!inquiry.at.path)
        return error_system(err, -r, "open %s", path);
    answer->target = must_strdup(path);
    answer->exists = r == 0;
    if (answer_image(&inquiry, path, answer))
        return 0;
    const char *stranded = stranded_link(&inquiry);
    if (stranded)
        answer->reason = must_printf(
            "the link %s leads nowhere once --workspace-at has moved the workspace", stranded);
    else if (r == 0 || r == -ENOENT || path_within(inquiry.at.path, "/proc"))
        answer_found(&inquiry, answer);
    else
        answer->reason = must_printf("you cannot open it yourself (%s), so neither can a call",
                                     strerrordesc_np(-r));
    return 0;
}
