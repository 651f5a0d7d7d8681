#include "stage/scan.h"

#include "stage/dating.h"
#include "stage/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *change_source(const struct change *change)
{
    return change->source ? change->source : change->path;
}

struct side side_of(const struct stat *status)
{
    return (struct side){ .mode = status->st_mode,
                          .links = (uint32_t)status->st_nlink,
                          .device = status->st_dev,
                          .inode = status->st_ino,
                          .size = status->st_size,
                          .modified_nsec = nsec_of(status->st_mtim),
                          .changed_nsec = nsec_of(status->st_ctim) };
}

/* Returns 1 if the two files or links, which have one size, differ. */
static int compare_bytes(const struct change *change)
{
    static char pieces[2][64 * KIB];
    int flags = S_ISLNK(change->new.mode) ? O_PATH : O_RDONLY;
    AUTO_CLOSE int old = files_open(CLERK_HOST_FD, change->path, flags);
    AUTO_CLOSE int new = files_open(layers.roots[change->level], change_source(change), flags);
    ssize_t sizes[2] = { 0 };

    if (old < 0 || new < 0)
        return 1; /* whoever needs the bytes meets the error */
    do {
        for (int i = 0; i < 2; i++)
            if ((sizes[i] = flags == O_PATH
                                ? readlinkat(i ? new : old, "", pieces[i], sizeof(pieces[i]))
                                : read(i ? new : old, pieces[i], sizeof(pieces[i]))) < 0)
                return -errno;
        if (sizes[0] != sizes[1] || memcmp(pieces[0], pieces[1], (size_t)sizes[0]) != 0)
            return 1;
    } while (sizes[0] > 0 && flags != O_PATH);
    return 0;
}

/* Returns 1 if the two sides differ. A hidden file's bytes are not compared: a tool could guess at
 * them. */
static int compare(const struct change *change)
{
    const struct side *old = &change->old, *new = &change->new;

    if ((old->mode & S_IFMT) != (new->mode &S_IFMT) ||
        LANDED_MODE(old->mode) != LANDED_MODE(new->mode))
        return 1;
    if (!S_ISREG(new->mode) && !S_ISLNK(new->mode))
        return 0;
    return change->is_secret || old->size != new->size ? 1 : compare_bytes(change);
}

static bool shows_host(const struct node *staged, const char *path)
{
    const struct origin *host = node_on_host(staged);

    return host && S_ISDIR(staged->status.st_mode) && str_equal(host->path, path);
}

/* Sockets and devices never land, so the stage counts as having none. */
static int look_up_staged(const struct scan *scan, const struct folder *parent, const char *name,
                          struct node *node)
{
    int r = S_ISDIR(parent->staged->status.st_mode) ? node_look_up(parent->staged, name, node) : 0;
    const struct origin *host = node_on_host(node);
    mode_t mode = node->status.st_mode;

    if (host && guards_hide(&scan->guards, host->path))
        node_leave_host(node);
    if (mode && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode))
        node_done(node);
    return r;
}

static int add_change(struct scan *scan, const struct folder *parent, const char *path,
                      const struct stat *old, const struct node *staged)
{
    if (scan->count % 1024 == 0)
        scan->items = must(reallocarray(scan->items, scan->count + 1024, sizeof(struct change)));
    struct change *change = &scan->items[scan->count++];

    *change = (struct change){ .path = must_strdup(path),
                               .old = side_of(old),
                               .new = side_of(&staged->status),
                               .end = scan->count,
                               .is_secret = old->st_mode &&guards_hide(&scan->guards, path) };
    if (staged->count > 0) {
        change->level = staged->origins[0].level;
        change->source =
            str_equal(staged->origins[0].path, path) ? NULL : must_strdup(staged->origins[0].path);
    }
    seen_key(path, change->sighting.key);
    const struct sighting *before = seen_find(&scan->seen, change->sighting.key);
    int differs = compare(change);
    if (differs < 0)
        return differs;
    change->is_level = !differs;
    if (differs && !dating_is_mere_copy(change, before) && (change->new.mode || !change->is_secret))
        change->kind = !change->old.mode ? ADDED : change->new.mode ? MODIFIED : DELETED;
    change->is_protected = guards_protect(&scan->guards, path, change->old.mode, change->new.mode);
    change->is_firm = guards_are_firm(&scan->guards, path);
    dating_note(scan, parent, before, shows_host(staged, path), change);
    return 0;
}

/* A folder with a hidden file in it cannot go: the tool has never seen that. */
static void sum_up(struct scan *scan, size_t index)
{
    struct change *change = &scan->items[index];
    bool lists_more = false;

    change->end = scan->count;
    for (size_t i = index + 1; i < change->end; i = scan->items[i].end) {
        const struct change *inner = &scan->items[i];
        change->holds_secret |= inner->is_secret || inner->holds_secret;
        lists_more |= inner->kind != UNCHANGED;
    }
    if ((change->holds_secret || change->is_secret) && S_ISDIR(change->old.mode) &&
        !S_ISDIR(change->new.mode)) {
        if (change->new.mode)
            change->is_protected = change->is_firm = true;
        else if (!lists_more)
            change->kind = UNCHANGED;
    }
    if (change->kind == ADDED && !lists_more && S_ISDIR(change->new.mode) &&
        S_ISDIR(change->sighting.old_mode))
        change->kind = UNCHANGED; /* a mere copy of a folder that the host has removed */
    change->is_listed = change->kind != UNCHANGED &&
                        (change->kind == MODIFIED || change->is_conflict || !lists_more);
    change->sighting.change = (uint8_t)change->kind;
    change->sighting.is_listed = change->is_listed;
    change->sighting.is_protected = change->is_protected;
}

static int scan_folder(struct scan *scan, const struct folder *folder, struct error *err);

// NOLINTNEXTLINE(misc-no-recursion): a path has at most CHANGE_PATH_MAX bytes
static int scan_name(struct scan *scan, const struct folder *parent, const char *name,
                     struct error *err)
{
    AUTO_FREE char *path = files_join(parent->path, name);
    AUTO_NODE struct node staged = { 0 };
    AUTO_CLOSE int host = -1;
    struct stat old = { 0 };
    size_t index = scan->count;

    if (strlen(path) > CHANGE_PATH_MAX)
        return error_set(err, EINVAL,
                         "the stage has a path of more than %d bytes, at %.200s; remove it in a "
                         "staged call, or roll back",
                         CHANGE_PATH_MAX, path);
    if (scan->count == CHANGES_MAX)
        return error_set(
            err, EINVAL,
            "the stage has more than %d paths; remove some in a staged call, or roll back",
            CHANGES_MAX);
    int r = look_up_staged(scan, parent, name, &staged);
    if (r == 0 && parent->host_fd >= 0 &&
        fstatat(parent->host_fd, name, &old, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        r = -errno;
    if (r == 0 && parent->is_new && !staged.status.st_mode)
        return 0; /* both sides have made the folder, and the host's files stay */
    if (r == 0)
        r = add_change(scan, parent, path, &old, &staged);
    bool enters_host = r == 0 && S_ISDIR(old.st_mode) &&
                       (!scan->items[index].is_secret || S_ISDIR(staged.status.st_mode));
    if (enters_host && (host = files_open(parent->host_fd, name, O_PATH | O_DIRECTORY)) < 0)
        r = host;
    if (r < 0)
        return error_system(err, -r, "compare %.800s", path);
    if (enters_host || S_ISDIR(staged.status.st_mode)) {
        const struct change *change = &scan->items[index];
        struct folder inner = { path,
                                &staged,
                                host,
                                change->sighting.covers_nsec,
                                change->sighting.is_new,
                                dating_is_moved_in(scan, parent, change) };
        if (scan_folder(scan, &inner, err) < 0)
            return -err->code;
    }
    sum_up(scan, index);
    return 0;
}

/* Where the host's folder shows through, only the names in the layers can differ. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static int scan_folder(struct scan *scan, const struct folder *folder, struct error *err)
{
    const struct node *staged = folder->staged;
    bool is_clear = shows_host(staged, folder->path);
    AUTO_STRV struct strv names = { 0 };
    int r = !is_clear && folder->host_fd >= 0 ? files_list(folder->host_fd, &names) : 0;

    for (size_t i = 0; S_ISDIR(staged->status.st_mode) && i < staged->count && r == 0; i++)
        if (!is_clear || staged->origins[i].level != HOST_LEVEL)
            r = files_list(staged->origins[i].fd, &names);
    if (r < 0)
        return error_system(err, -r, "list %.800s/", folder->path);
    strv_sort(&names);
    for (size_t i = 0; i < names.count && r == 0; i++)
        if (i == 0 || !str_equal(names.items[i], names.items[i - 1]))
            r = scan_name(scan, folder, names.items[i], err);
    return r;
}

static int load_guards(struct guards *guards, struct error *err)
{
    AUTO_FREE char *info = must(malloc(STAGE_INFO_MAX));
    ssize_t size = pread(CLERK_INFO_FD, info, STAGE_INFO_MAX, 0);

    if (size < 0)
        return error_system(err, errno, "read the stage's guards");
    guards_parse(guards, info, (size_t)size);
    return 0;
}

int scan_make(struct scan *scan, struct error *err)
{
    AUTO_NODE struct node root = { 0 };

    *scan = (struct scan){ 0 };
    if (layers_open(err) < 0 || load_guards(&scan->guards, err) < 0 ||
        seen_load(&scan->seen, err) < 0)
        return -err->code;
    int r = node_of_root(&root);
    if (r < 0)
        return error_system(err, -r, "open the stage");
    return scan_folder(scan, &(struct folder){ "", &root, CLERK_HOST_FD, .covers_nsec = NEVER },
                       err);
}

int scan_save(const struct scan *scan, struct error *err)
{
    AUTO_FREE struct sighting *items = must_calloc(scan->count, sizeof(*items));

    for (size_t i = 0; i < scan->count; i++)
        items[i] = scan->items[i].sighting;
    return seen_save(&(struct seen){ items, .count = scan->count }, err);
}

void scan_done(struct scan *scan)
{
    for (size_t i = 0; i < scan->count; i++) {
        free(scan->items[i].path);
        free(scan->items[i].source);
    }
    free(scan->items);
    free(scan->seen.items);
    guards_done(&scan->guards);
    *scan = (struct scan){ 0 };
}
