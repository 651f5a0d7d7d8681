/* What pid 1 does about the protected paths that a command has made. No mount can guard a path that
 * does not exist, so it looks afterwards: what is harmless stays, and the rest is moved aside. */
#pragma once

#include "worker/base/jail.h"

struct settle {
    const struct jail *jail;
    /* Whether a mount guards the path, or did until the host replaced it. */
    bool (*was_guarded)(const struct settle *settle, const char *path);
    void *data;

    struct findings findings; /* of the last survey inside the jail */
    struct pack stamps;
    size_t times_held;
    int watch_fd;
    uint64_t surveyed_usec;
    bool has_surveyed; /* until then, the scout's stamps count */
    bool has_gaps;     /* the survey before did not see everything */
    bool is_fresh;     /* it has surveyed on this occasion */
    bool has_warned;   /* of a limit */
    struct strv harmless;
    bool
        is_untouched; /* no name in the workspace's top folder has changed since the scout's look */
};

void settle_init(struct settle *settle, const struct jail *jail);

/* Surveys the jail if anything has changed. With `blames_tool`, it deals with what is new, and
 * saves the copies. Returns 1 if `findings` are new, and EINVAL if the survey could not be
 * finished. */
int settle_all(struct settle *settle, bool blames_tool, struct exit_report *report,
               struct error *err);

enum settled {
    SETTLED_SAFE, /* it is missing, or moved aside */
    SETTLED_HARMLESS,
    SETTLED_NOT
};

/* The same for one of the mount plan's protected paths, which was missing. */
enum settled settle_path(struct settle *settle, const char *path, struct exit_report *report);

/* Ends an occasion. */
void settle_rest(struct settle *settle);

void settle_tell_gap(const struct jail *jail, struct exit_report *report);
