#include "stage/layers.h"

#include "proto/message.h"
#include "stage/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct layers layers;

int layers_open(struct error *err)
{
    while (layers.count > 1)
        fd_close(&layers.roots[--layers.count]);
    layers.roots[HOST_LEVEL] = CLERK_HOST_FD;
    for (layers.count = 1; layers.count < LEVELS_MAX; layers.count++) {
        AUTO_FREE char *name = must_printf("%d", layers.count - 1);
        int fd = files_open(CLERK_LAYERS_FD, name, O_RDONLY | O_DIRECTORY);
        if (fd < 0)
            return fd == -ENOENT ? 0 : error_system(err, -fd, "open the stage's layer %s", name);
        layers.roots[layers.count] = fd;
    }
    return 0;
}

/* Takes `path` and `fd`. */
static void add_origin(struct node *node, int level, char *path, int fd)
{
    node->origins = must(reallocarray(node->origins, node->count + 1, sizeof(struct origin)));
    node->origins[node->count++] = (struct origin){ level, path, fd };
}

int node_of_root(struct node *ret_node)
{
    *ret_node = (struct node){ .status.st_mode = S_IFDIR };
    for (int level = layers.count - 1; level >= 0; level--) {
        int fd = files_open(layers.roots[level], "", O_PATH);
        if (fd < 0)
            return fd;
        add_origin(ret_node, level, must_strdup(""), fd);
    }
    return 0;
}

/* One lookup, from the top level down. A renamed folder changes what the lower ones are asked. */
struct search {
    char *way;  /* a name in the parent, or after a "/" a path from the root */
    bool stops; /* nothing lower shows */
};

/* `start` and `end` enclose the part of the way that names the folder. Returns the new `end`. */
static ssize_t heed_mark(struct search *search, int folder, size_t start, size_t end)
{
    AUTO_MESSAGE struct message answer = { 0 };
    int r = message_send(CLERK_MARKS_FD, 0, NULL, 0, &folder, 1);

    if (r < 0 || (r = message_receive_small(CLERK_MARKS_FD, &answer)) < 0)
        return r;
    search->stops |= answer.type == MARK_OPAQUE;
    if (answer.type != MARK_RENAMED)
        return answer.type == MARK_UNREADABLE ? -EIO : (ssize_t)end;
    if (answer.body[0] == '/') {
        search->stops = false;
        start = 0;
    }
    AUTO_FREE char *old = search->way;
    search->way =
        must_printf("%.*s%.*s%s", (int)start, old, (int)answer.size, answer.body, old + end);
    return (ssize_t)(strlen(search->way) - strlen(old + end));
}

static bool is_deletion(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

/* Walks the way on one level, and adds what is at its end to `node`. */
static int look_on_level(struct search *search, const struct origin *base, struct node *node)
{
    AUTO_FREE char *path = files_join(base->path, search->way + (search->way[0] == '/'));
    AUTO_CLOSE int folder = -1;
    struct stat status = { 0 };

    for (ssize_t end = 0; search->way[end];) {
        size_t start = (size_t)end + (search->way[end] == '/'),
               length = strcspn(search->way + start, "/");
        AUTO_FREE char *name = must(strndup(search->way + start, length));
        AUTO_CLOSE int above = fd_take(&folder);
        bool is_last = !search->way[start + length];
        if (fstatat(above < 0 ? base->fd : above, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return errno == ENOENT || errno == ENAMETOOLONG ? 0 : -errno;
        if (!S_ISDIR(status.st_mode)) {
            search->stops = true;
            if (is_last && node->count == 0) /* a later mount moves a deletion's time of change */
                node->status.st_ctim = status.st_mtim;
            if (!is_last || is_deletion(&status) || node->count > 0)
                return 0;
            break;
        }
        folder = files_open(above < 0 ? base->fd : above, name,
                            (base->level == HOST_LEVEL ? O_PATH : O_RDONLY) | O_DIRECTORY);
        end = folder < 0                  ? folder
              : base->level == HOST_LEVEL ? (ssize_t)(start + length)
                                          : heed_mark(search, folder, start, start + length);
        if (end < 0)
            return (int)end;
    }
    if (node->count == 0)
        node->status = status;
    add_origin(node, base->level, must_strdup(path), fd_take(&folder));
    return 0;
}

int node_look_up(const struct node *folder, const char *name, struct node *ret_node)
{
    struct search search = { .way = must_strdup(name) };
    size_t next = 0;
    int r = 0;

    *ret_node = (struct node){ 0 };
    for (int level = layers.count - 1; level >= 0 && r == 0 && !search.stops; level--) {
        const struct origin root = { level, "", layers.roots[level] };
        const struct origin *base = next < folder->count && folder->origins[next].level == level
                                        ? &folder->origins[next++]
                                        : NULL;
        if (search.way[0] == '/')
            base = &root;
        if (base)
            r = look_on_level(&search, base, ret_node);
    }
    free(search.way);
    return r;
}

const struct origin *node_on_host(const struct node *node)
{
    const struct origin *last = node->count > 0 ? &node->origins[node->count - 1] : NULL;

    return last && last->level == HOST_LEVEL ? last : NULL;
}

static void drop_last(struct node *node)
{
    struct origin *origin = &node->origins[--node->count];

    free(origin->path);
    fd_close(&origin->fd);
    if (node->count == 0)
        node->status = (struct stat){ 0 };
}

void node_leave_host(struct node *node)
{
    if (node_on_host(node))
        drop_last(node);
}

void node_done(struct node *node)
{
    while (node->count > 0)
        drop_last(node);
    free(node->origins);
    node->origins = NULL;
}
