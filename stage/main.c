/* tooljail-stage, the clerk: all that looks into a stage's layers. A worker starts it with the
 * descriptors of proto/stage.h, under a call's ids, so that on the host it acts as the caller. It
 * confines itself before it reads a byte, and follows no link. */

#include "proto/stage.h"
#include "proto/varlink/varlink.h"
#include "stage/confine.h"
#include "stage/files.h"
#include "stage/reply.h"
#include "stage/verbs.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static int verb_wipe(const json_t *request UNUSED, struct error *err)
{
    int r = files_empty(CLERK_NOTES_FD);

    return r < 0 ? error_system(err, -r, "remove the stage's files") : 0;
}

static const struct verb {
    const char *name;
    verb_fn *run;
    unsigned rights;
    bool has_request, replies;
} verbs[] = {
    { "count", verb_count, .rights = WRITES_NOTES },
    { "wipe", verb_wipe, .rights = WRITES_NOTES | WRITES_LAYERS },
    { "list", verb_list, .replies = true },
    { "diff", verb_diff, 0, true, true },
    { "patch", verb_patch, RUNS_DIFF, true, true },
    { "commit", verb_commit, WRITES_NOTES | WRITES_LAYERS | WRITES_HOST, true, true },
    { "checkpoint", verb_checkpoint, WRITES_NOTES | WRITES_LAYERS, true, true },
    { "rollback", verb_rollback, WRITES_NOTES | WRITES_LAYERS, true, true },
};

static int run(const struct verb *verb, struct error *err)
{
    if (confine(verb->rights, err) < 0)
        return -err->code;
    json_error_t problem;
    json_auto_t *request = verb->has_request ? json_loadf(stdin, 0, &problem) : NULL;

    if (verb->has_request && !request)
        return error_set(err, EIO, "read the request: %s", problem.text);
    reply_streams = json_is_true(json_object_get(request, "more"));
    return verb->run(request, err);
}

int main(int argc, char **argv)
{
    struct error err;

    for (const struct verb *verb = verbs; argc == 2 && verb < verbs + ARRAY_LEN(verbs); verb++) {
        if (!str_equal(argv[1], verb->name) || fcntl(CLERK_HOST_FD, F_GETFD) < 0)
            continue;
        int r = run(verb, &err);
        if (r < 0 && verb->replies)
            reply_fail(&err);
        _exit(r < 0 && !verb->replies);
    }
    fputs("tooljail-stage is started by tooljaild, not by hand\n", stderr);
    return 2;
}
