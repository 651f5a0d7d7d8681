/* Writes a stage's changes as a patch for `git apply`. That has no place for a .git, an empty
 * folder or a FIFO; and a hidden file's bytes are left out, since a model may be shown the patch.
 */

#include "proto/varlink/varlink.h"
#include "stage/files.h"
#include "stage/patch_text.h"
#include "stage/reply.h"
#include "stage/verbs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FILE_MAX (256 * MIB)
#define PIECE_BYTES (32 * KIB)

/* One side of an entry, as git sees it. Its mode is 0 if there is none. */
struct blob {
    unsigned mode;
    struct pack bytes;
};

static void blob_done(struct blob *blob)
{
    free(blob->bytes.data);
}

static int load(struct blob *blob, const struct side *side, int root, const char *path,
                struct error *err)
{
    blob->mode = S_ISLNK(side->mode)    ? 0120000
                 : !S_ISREG(side->mode) ? 0
                 : side->mode & S_IXUSR ? 0100755
                                        : 0100644;
    int r = !blob->mode                      ? 0
            : side->size > (int64_t)FILE_MAX ? -EFBIG
                                             : files_read(root, path, FILE_MAX, &blob->bytes);

    if (r == -EFBIG)
        return error_set(err, EINVAL, "%.800s has more than 256 MiB, which is too much for a patch",
                         path);
    return r < 0 ? error_system(err, -r, "read %.800s", path) : 0;
}

static bool is_binary(const struct pack *bytes, bool is_raw)
{
    return bytes && bytes->size > 0 &&
           (is_raw ? memchr(bytes->data, '\0', bytes->size) != NULL : patch_has_controls(bytes));
}

static int add_entry(struct pack *patch, const char *path, const struct blob *from,
                     const struct blob *to, bool is_raw, struct error *err)
{
    const struct pack *old = from->mode ? &from->bytes : NULL, *new = to->mode ? &to->bytes : NULL;
    bool has_same_bytes =
        from->bytes.size == to->bytes.size &&
        (to->bytes.size == 0 || memcmp(from->bytes.data, to->bytes.data, to->bytes.size) == 0);
    AUTO_FREE char *old_name = patch_quote("a/", path);
    AUTO_FREE char *new_name = patch_quote("b/", path);

    if (has_same_bytes && from->mode == to->mode)
        return 0;
    patch_add(patch, "diff --git %s %s\n", old_name, new_name);
    if (!old || !new)
        patch_add(patch, "%s file mode %o\n", new ? "new" : "deleted", from->mode | to->mode);
    else if (from->mode != to->mode)
        patch_add(patch, "old mode %o\nnew mode %o\n", from->mode, to->mode);
    if (has_same_bytes)
        return 0;
    if (is_binary(old, is_raw) || is_binary(new, is_raw)) {
        patch_add_binary(patch, old, new);
        return 0;
    }
    patch_add(patch, "--- %s\n+++ %s\n", old ? old_name : "/dev/null",
              new ? new_name : "/dev/null");
    return patch_add_hunks(patch, old, new, err);
}

/* Git takes a file that becomes a link, or back, as two entries. */
static int add_change(struct pack *patch, const struct change *change, bool is_raw,
                      struct error *err)
{
    __attribute__((cleanup(blob_done))) struct blob old = { 0 };
    __attribute__((cleanup(blob_done))) struct blob new = { 0 };
    const struct blob none = { 0 };

    if (load(&old, &change->old, CLERK_HOST_FD, change->path, err) < 0 ||
        load(&new, &change->new, layers.roots[change->level], change_source(change), err) < 0)
        return -err->code;
    if (!old.mode || !new.mode || S_ISLNK(old.mode) == S_ISLNK(new.mode))
        return add_entry(patch, change->path, &old, &new, is_raw, err);
    return add_entry(patch, change->path, &old, &none, is_raw, err) < 0
               ? -err->code
               : add_entry(patch, change->path, &none, &new, is_raw, err);
}

/* Git refuses a whole patch for one name that some file system would take for its own. */
static bool is_gits_own(const struct change *change)
{
    AUTO_FREE char *copy = must_strdup(change->path);

    for (char *rest = copy, *name; (name = strtok_r(rest, "/\\", &rest));) {
        size_t length = strcspn(name, ":");
        while (length > 0 && strchr(". ", name[length - 1]))
            length--;
        name[length] = '\0';
        if (strcasecmp(name, ".git") == 0 || strcasecmp(name, "git~1") == 0 ||
            (S_ISLNK(change->new.mode) && strcasecmp(name, ".gitmodules") == 0))
            return true;
    }
    return false;
}

/* A patch for reading lacks only what is of no interest in a real .git. */
static bool belongs(const struct change *change, bool is_raw)
{
    if (!change->is_listed || change->is_secret)
        return false;
    if (!is_raw)
        return !is_gits_own(change);
    return change->is_protected ||
           !(str_starts(change->path, ".git/") || strstr(change->path, "/.git/"));
}

static int send_bytes(const char *bytes, size_t size, bool is_last, struct error *err)
{
    json_t *piece = must(json_object());

    varlink_set_bytes(piece, bytes, size);
    return reply_send(piece, is_last, err);
}

static int send_pieces(struct pack *patch, struct error *err)
{
    int r = 0;

    if (!reply_streams)
        return patch->size > CLERK_REPLY_MAX ? reply_refuse_size(err) : 0;
    if (patch->size < PIECE_BYTES)
        return 0;
    for (size_t at = 0; at < patch->size && r == 0; at += PIECE_BYTES)
        r = send_bytes(patch->data + at, MIN(patch->size - at, PIECE_BYTES), false, err);
    patch->size = 0;
    return r;
}

int verb_patch(const json_t *request, struct error *err)
{
    bool is_raw = json_is_true(json_object_get(request, "raw"));
    struct pack patch = { 0 };
    AUTO_SCAN struct scan scan;
    int r = scan_make(&scan, err);

    for (const struct change *change = scan.items; r == 0 && change < scan.items + scan.count;
         change++)
        if (belongs(change, is_raw))
            r = add_change(&patch, change, is_raw, err) < 0 ? -err->code : send_pieces(&patch, err);
    if (r == 0)
        r = send_bytes(patch.data, patch.size, true, err);
    free(patch.data);
    return r;
}
