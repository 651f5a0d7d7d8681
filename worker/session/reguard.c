#include "worker/session/reguard.h"

#include "worker/base/mountinfo.h"
#include "worker/init/guards.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define ROUNDS_MAX 16
#define STEPS_A_GUARD 256
#define MOUNTS_MAX 4096
#define NAMES_MAX 4096
#define AUTO_FOUND __attribute__((cleanup(found_done)))

struct guard {
    char *path;
    bool hides;
    bool was_held;   /* at some time */
    bool has_links;  /* where they lead is guarded too */
    bool has_warned; /* that this cannot be done */
};

/* One look at one guard. */
struct look {
    struct reguard *reguard;
    struct guard *guard;
    bool must_wait, has_mounted;
    struct error *err;
};

int keeper_ask(const struct jail *jail, enum keeper_request request, const int *fds, size_t count,
               struct error *err)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r = message_send(jail->keeper_fd, request, NULL, 0, fds, count);

    if (r == 0)
        r = message_receive_small(jail->keeper_fd, &answer);
    if (r < 0 || !message_read(&answer, err, sizeof(*err)))
        return error_system(err, r < 0 ? -r : EBADMSG, "ask the session's keeper");
    return -err->code;
}

static bool is_hidden(const struct reguard *reguard, const struct found *at)
{
    const struct found *empty = &reguard->hidden[S_ISDIR(at->mode)];

    return at->device == empty->device && at->inode == empty->inode;
}

static bool is_read_only(const struct found *at)
{
    struct statvfs mount;

    return fstatvfs(at->fd, &mount) == 0 && (mount.f_flag & ST_RDONLY);
}

/* Before the path is looked at, so that no change falls between the two. */
static void watch_way(struct reguard *reguard, const char *path)
{
    AUTO_FREE char *way = must_strdup(path);

    for (char *end = strrchr(way, '/'); end > way; end = strrchr(way, '/')) {
        if (reguard->names.count == NAMES_MAX)
            reguard->is_blind = true;
        else if (!strv_contains(&reguard->names, end + 1))
            strv_add(&reguard->names, end + 1);
        *end = '\0';
        if (!mount_plan_find(&reguard->jail->plan, way))
            return;
        if (inotify_add_watch(reguard->folders_fd, way,
                              IN_CREATE | IN_MOVED_TO | IN_ATTRIB | IN_ONLYDIR | IN_DONT_FOLLOW) <
            0)
            reguard->is_blind |= errno != ENOENT && errno != ENOTDIR && errno != EACCES;
    }
}

/* A mount point cannot be renamed. */
static int pin_parents(struct look *look, const char *path)
{
    const struct reguard *reguard = look->reguard;
    AUTO_FREE char *way = must_strdup(path);
    int r = 0;

    for (char *end = way; r == 0 && (end = strchr(end + 1, '/')); *end = '/') {
        AUTO_FOUND struct found folder = { .fd = -1 };
        struct statx status;
        *end = '\0';
        if (mount_plan_find(&reguard->jail->plan, way) &&
            resolve_exact(reguard->root_fd, way, &folder) == 0 && !is_read_only(&folder) &&
            statx(folder.fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
            !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
            r = keeper_ask(reguard->jail, KEEPER_PIN, &folder.fd, 1, look->err);
    }
    return r;
}

/* Guards what is at `path`, which has no link but perhaps its last part. */
static int narrow(struct look *look, const char *path, bool hides)
{
    struct reguard *reguard = look->reguard;
    AUTO_FOUND struct found at = { .fd = -1 };

    if (resolve_exact(reguard->root_fd, path, &at) < 0) {
        reguard->has_changed = true;
        return 0;
    }
    if (hides ? is_hidden(reguard, &at) : is_read_only(&at)) {
        look->guard->was_held |= !look->has_mounted;
        return 0;
    }
    if (look->must_wait) {
        reguard->has_waiting = true;
        return 0;
    }
    /* The guard comes first: it is the more urgent, and a pin takes it along. */
    look->has_mounted = reguard->has_changed = true;
    int r = keeper_ask(reguard->jail, hides ? KEEPER_HIDE : KEEPER_PROTECT, &at.fd, 1, look->err);
    if (r == 0)
        r = pin_parents(look, path);
    return r == -ENOENT ? 0 : r; /* replaced once more: the next round sees to it */
}

/* Links may lead to what is in no grant, or to a whole one, which has to stay as it is. */
static bool can_guard_target(const struct mount_plan *plan, const char *path, bool hides)
{
    for (const struct place *place = plan->places; place < plan->places + plan->count; place++)
        if (place->rule->kind < RULE_PROTECT && !place->nested && path_within(place->at.path, path))
            return false;
    return mount_plan_find(plan, path) &&
           !(plan->workspace && path_within(plan->workspace, path)) &&
           (hides || !plan->home || !path_within(plan->home, path));
}

static int follow(struct look *look)
{
    struct reguard *reguard = look->reguard;
    const struct mount_plan *plan = &reguard->jail->plan;
    struct guard *guard = look->guard;
    int64_t steps_left = STEPS_A_GUARD;
    const struct walk_rules rules = { .follows_any = true, .steps_left = &steps_left };
    AUTO_FOUND struct found at = { .fd = -1 };
    AUTO_STRV struct strv links = { 0 };
    int result = resolve_within(reguard->root_fd, guard->path, &rules, &at, &links), r = 0;
    const char *end = at.missing ? at.missing : at.path;

    guard->has_links |= links.count > 0;
    for (size_t i = 0; i < links.count && r == 0; i += 2) {
        watch_way(reguard, links.items[i]);
        if (mount_plan_find(plan, links.items[i]))
            r = narrow(look, links.items[i], false);
    }
    if (r < 0 || (at.path && is_hidden(reguard, &at)))
        return r;
    reguard->is_blind |= result == -EACCES || result == -EAGAIN;
    if (links.count > 0 && (!end || result == -E2BIG || result == -EPERM ||
                            !can_guard_target(plan, end, guard->hides))) {
        if (!guard->has_warned && !str_equal(end ? end : "", "/dev/null"))
            guards_add_lapse(&reguard->lapses, LAPSE_UNFOLLOWED, guard->path);
        guard->has_warned = true;
        return 0;
    }
    if (links.count > 0)
        watch_way(reguard, end);
    if (result == 0 || (result == -ENOTDIR && !guard->hides && at.path))
        return narrow(look, at.path, guard->hides);
    return 0;
}

static int hold(struct look *look)
{
    struct guard *guard = look->guard;
    AUTO_FOUND struct found at = { .fd = -1 };

    watch_way(look->reguard, guard->path);
    int r = resolve_exact(look->reguard->root_fd, guard->path, &at);
    if (r == -ENOENT)
        return 0;
    if (r == -EMFILE || r == -ENFILE || r == -ENOMEM)
        return error_system(look->err, -r, "look at it");
    /* The plan has followed the links that it froze, and has guards of their own for the targets.
     */
    if (r == 0 && (!S_ISLNK(at.mode) || (!guard->hides && !guard->has_links && is_read_only(&at))))
        return narrow(look, guard->path, guard->hides);
    return follow(look);
}

/* A new mount copies those below it, and a tool chooses where its links lead. */
static int check_mount_count(const struct jail *jail, struct error *err)
{
    AUTO_MOUNTINFO struct mountinfo mounts = { 0 };
    int r = mountinfo_open(&mounts, jail->proc_fd, "self/mountinfo");
    size_t count = 0;

    while (r >= 0 && (r = mountinfo_next(&mounts)) > 0)
        count++;
    if (r < 0 || count > MOUNTS_MAX)
        return error_system(err, r < 0 ? -r : ENOSPC, "keep the jail within %d mounts", MOUNTS_MAX);
    return 0;
}

static int take_round(struct reguard *reguard, struct occasion occasion, struct error *err)
{
    reguard->has_changed = reguard->has_waiting = false;
    reguard->is_blind = reguard->jail->callers_uid; /* as on NFS, which reports nothing */
    for (struct guard *guard = reguard->guards; guard < reguard->guards + reguard->count; guard++) {
        bool was_held = guard->was_held;
        struct look look = { .reguard = reguard,
                             .guard = guard,
                             .must_wait = !guard->hides && !was_held && occasion.has_command &&
                                          !occasion.is_boundary,
                             .err = err };
        if (hold(&look) < 0 || (look.has_mounted && check_mount_count(reguard->jail, err) < 0))
            return error_set(err, EIO, "guard %s again: %s", guard->path, err->message);
        if (look.has_mounted && occasion.has_processes)
            guards_add_lapse(&reguard->lapses,
                             was_held       ? LAPSE_LIFTED
                             : guard->hides ? LAPSE_HIDDEN
                                            : LAPSE_PROTECTED,
                             guard->path);
    }
    return 0;
}

static void add_guard(struct reguard *reguard, const char *path, bool hides)
{
    if (reguard->count % 64 == 0)
        reguard->guards =
            must(reallocarray(reguard->guards, reguard->count + 64, sizeof(struct guard)));
    reguard->guards[reguard->count++] = (struct guard){ .path = must_strdup(path), .hides = hides };
}

/* The plan names where such a link led, and the host may put the secret itself in its place. */
static void add_if_linked(struct reguard *reguard, const char *path)
{
    AUTO_FOUND struct found at = { .fd = -1 };
    int r = path_is_tidy(path) && mount_plan_find(&reguard->jail->plan, path)
                ? resolve_exact(reguard->root_fd, path, &at)
                : -ENOENT;

    if (r == -ELOOP || (r == 0 && S_ISLNK(at.mode)))
        add_guard(reguard, path, true);
}

static void list_guards(struct reguard *reguard)
{
    const struct mount_plan *plan = &reguard->jail->plan;
    const struct jail_spec *spec = &reguard->jail->spec;
    const struct place *places_end = plan->places + plan->count;

    STRV_FOREACH (path, &plan->watched_hidden)
        add_guard(reguard, *path, true);
    STRV_FOREACH (path, &plan->watched_protected)
        add_guard(reguard, *path, false);
    for (const struct place *place = plan->places; place < places_end; place++) {
        bool hides = place->access == ACCESS_NONE;
        if ((hides || (place->access == ACCESS_READ && place->nested)) &&
            !strv_contains(hides ? &plan->watched_hidden : &plan->watched_protected,
                           place->at.path))
            add_guard(reguard, place->at.path, hides);
    }
    for (const struct rule *rule = spec->rules; rule < spec->rules + spec->rule_count; rule++) {
        if (rule->kind == RULE_HIDE && rule->path[0] == '/')
            add_if_linked(reguard, rule->path);
        if (rule->kind == RULE_HIDE && plan->moved_from &&
            path_within(rule->path, plan->moved_from)) {
            AUTO_FREE char *moved =
                must_printf("%s%s", plan->workspace, rule->path + strlen(plan->moved_from));
            add_if_linked(reguard, moved);
        }
        for (const struct place *in = plan->places;
             rule->kind == RULE_HIDE && rule->path[0] != '/' && in < places_end; in++) {
            AUTO_FREE char *path = must_printf("%s/%s", in->at.path, rule->path);
            if (in->rule->kind < RULE_PROTECT && in->rule->kind != RULE_HOME &&
                (!in->nested || in->access != ACCESS_WRITE))
                add_if_linked(reguard, path);
        }
    }
}

int reguard_init(struct reguard *reguard, const struct jail *jail, struct error *err)
{
    *reguard = (struct reguard){
        .jail = jail,
        .root_fd = open("/", O_PATH | O_CLOEXEC),
        .mounts_fd = openat(jail->proc_fd, "self/mountinfo", O_RDONLY | O_CLOEXEC),
        .folders_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK), /* without it, it is blind */
        .has_changed = true,
    };
    if (reguard->root_fd < 0 || reguard->mounts_fd < 0 ||
        resolve_exact(reguard->root_fd, HIDDEN_FILE, &reguard->hidden[0]) < 0 ||
        resolve_exact(reguard->root_fd, HIDDEN_FOLDER, &reguard->hidden[1]) < 0)
        return error_system(err, errno, "watch the jail's guards");
    list_guards(reguard);
    int r = reguard_check(reguard, (struct occasion){ .is_boundary = true }, err);
    reguard->lapses.lapse_count = 0;
    STRV_FOREACH (path, &jail->plan.unfollowed)
        guards_add_lapse(&reguard->lapses, LAPSE_UNFOLLOWED, *path);
    return r;
}

int reguard_prepare_poll(const struct reguard *reguard, struct pollfd *events)
{
    uint64_t now = now_usec();

    events[0] = (struct pollfd){ .fd = reguard->mounts_fd, .events = POLLPRI };
    events[1] =
        (struct pollfd){ .fd = reguard->has_changed ? -1 : reguard->folders_fd, .events = POLLIN };
    if (!reguard->has_changed)
        return -1;
    return (int)howmany(MAX(reguard->rests_until, now) - now, USEC_PER_MSEC);
}

/* Reads what was there at first, and no more: a tool can keep the queue from ever being empty. */
static void read_folder_events(struct reguard *reguard)
{
    char buffer[4 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
    int left = 0;

    ioctl(reguard->folders_fd, FIONREAD, &left);
    for (ssize_t size; left > 0 && (size = read(reguard->folders_fd, buffer, sizeof(buffer))) > 0;
         left -= (int)size) {
        for (const char *at = buffer; at < buffer + size;) {
            const struct inotify_event *event = (const void *)at;
            reguard->has_changed |= event->len == 0 || strv_contains(&reguard->names, event->name);
            at += sizeof(*event) + event->len;
        }
    }
}

void reguard_note_events(struct reguard *reguard, const struct pollfd *events)
{
    reguard->has_changed |= events[0].revents != 0;
    if (events[1].revents)
        read_folder_events(reguard);
}

/* The kernel queues a change before the call that made it returns. */
static void catch_up(struct reguard *reguard)
{
    struct pollfd events[2];

    reguard_prepare_poll(reguard, events);
    events[1].fd = reguard->folders_fd;
    if (poll(events, ARRAY_LEN(events), 0) != 0)
        reguard_note_events(reguard, events);
}

int reguard_check(struct reguard *reguard, struct occasion occasion, struct error *err)
{
    uint64_t begin = now_usec();
    int rounds = 0;

    if (occasion.is_boundary) {
        catch_up(reguard);
        reguard->has_changed |= reguard->has_waiting || reguard->is_blind;
    } else if (begin < reguard->rests_until) {
        return 0;
    }
    for (; reguard->has_changed && rounds < ROUNDS_MAX; rounds++) {
        catch_up(reguard);
        if (take_round(reguard, occasion, err) < 0)
            return -err->code;
    }
    /* A tool can cause needless looks, which get at most a twentieth of a core. */
    if (!occasion.is_boundary && (rounds == 1 || reguard->has_changed))
        reguard->rests_until = begin + 20 * (now_usec() - begin);
    if (reguard->has_changed)
        return error_set(err, EAGAIN, "a protected or hidden path keeps being replaced");
    return 0;
}

void reguard_take_lapses(struct reguard *reguard, struct exit_report *report)
{
    report->lapse_count = reguard->lapses.lapse_count;
    memcpy(report->lapses, reguard->lapses.lapses, sizeof(report->lapses));
    reguard->lapses.lapse_count = 0;
}
