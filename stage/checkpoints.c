#include "stage/checkpoints.h"

#include "stage/files.h"
#include "stage/reply.h"
#include "stage/verbs.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define WASTE "waste" /* a layer on its way out */
#define COPY "copy"   /* notes on their way in */

static char *name_notes(int number)
{
    return must_printf(STAGE_SEEN "-%d", number);
}

/* A stage that no overlay has used yet has no layer. Returns the number of the one written to. */
static int open_top(struct error *err)
{
    int r = file_exists(CLERK_NOTES_FD, STAGE_APPLYING);

    if (r < 0)
        return error_system(err, -r, "look for an interrupted commit");
    if (r > 0)
        return error_set(err, EINVAL,
                         "a commit of the stage was interrupted; commit it again to finish that");
    if (mkdirat(CLERK_LAYERS_FD, "0", 0700) < 0 && errno != EEXIST)
        return error_system(err, errno, "make a layer");
    return layers_open(err) < 0 ? -err->code : layers.count - 2;
}

/* A missing source gives an empty file. Notes are only ever replaced, so they can be shared. */
static int copy_notes(const char *from, const char *to)
{
    unlinkat(CLERK_NOTES_FD, COPY, 0);
    if (linkat(CLERK_NOTES_FD, from, CLERK_NOTES_FD, COPY, 0) == 0)
        return renameat(CLERK_NOTES_FD, COPY, CLERK_NOTES_FD, to) < 0 ? -errno : 0;
    return errno == ENOENT ? files_replace(CLERK_NOTES_FD, to, NULL, 0, false) : -errno;
}

int verb_checkpoint(const json_t *request UNUSED, struct error *err)
{
    int top = open_top(err);

    if (top < 0)
        return top;
    if (top == CHECKPOINTS_MAX)
        return error_set(err, EINVAL,
                         "a stage has at most %d checkpoints; roll it back, or commit it",
                         CHECKPOINTS_MAX);
    AUTO_FREE char *layer = must_printf("%d", top + 1);
    AUTO_FREE char *notes = name_notes(top + 1);
    int r = copy_notes(STAGE_SEEN, notes);
    if (r == 0 && mkdirat(CLERK_LAYERS_FD, layer, 0700) < 0) {
        r = -errno;
        unlinkat(CLERK_NOTES_FD, notes, 0);
    }
    return r < 0 ? error_system(err, -r, "make a checkpoint")
                 : reply_send(json_pack("{si}", "checkpoint", top + 1), true, err);
}

/* From the top, and each at one stroke, so that what is left is always a state that the stage had.
 */
int checkpoints_drop(int first)
{
    int r = files_remove(CLERK_LAYERS_FD, WASTE);

    for (int number = layers.count - 1; number >= first && r == 0; number--) {
        AUTO_FREE char *layer = must_printf("%d", number);
        AUTO_FREE char *notes = name_notes(number);
        if (renameat(CLERK_LAYERS_FD, layer, CLERK_LAYERS_FD, WASTE) == 0)
            r = files_remove(CLERK_LAYERS_FD, WASTE);
        else if (errno != ENOENT)
            r = -errno;
        unlinkat(CLERK_NOTES_FD, notes, 0);
    }
    return r;
}

int verb_rollback(const json_t *request, struct error *err)
{
    json_int_t number = json_integer_value(json_object_get(request, "checkpoint"));
    int top = open_top(err);

    if (top < 0)
        return top;
    if (number < 0 || number > top)
        return error_set(err, EINVAL, "the stage has no checkpoint %lld; its last is %d", number,
                         top);
    AUTO_FREE char *layer = must_printf("%lld", number);
    AUTO_FREE char *notes = name_notes((int)number);
    int r = checkpoints_drop((int)number + 1);
    if (r == 0 && (mkdirat(CLERK_LAYERS_FD, WASTE, 0700) < 0 ||
                   renameat2(CLERK_LAYERS_FD, WASTE, CLERK_LAYERS_FD, layer, RENAME_EXCHANGE) < 0))
        r = -errno;
    if (r == 0)
        r = files_remove(CLERK_LAYERS_FD, WASTE);
    if (r == 0)
        r = copy_notes(notes, STAGE_SEEN);
    return r < 0 ? error_system(err, -r, "roll the stage back")
                 : reply_send(json_object(), true, err);
}
