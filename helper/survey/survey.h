/* Finds what a list of paths cannot name: the matches of wildcards, git's folders and what their
 * configuration names, and the caller's settings for git. It reads files that a tool may have
 * written, and changes none. It never runs as root: before a call it runs in a confined process of
 * its own (worker/scout.c), and after a command in the jail's pid 1. */
#pragma once

#include "worker/paths/findings.h"
#include "worker/paths/mount_plan.h"

/* Among the caller's files. Fails as mount_plan_make does. */
int survey_host(const struct jail_spec *spec, struct findings *findings, struct pack *stamps,
                struct error *err);

/* What a survey inside a jail cannot see for itself. */
struct inside {
    const struct findings *of_host;
    const struct strv *covered; /* pairs of a configuration file that has a copy, and its text */
    bool blames_tool;           /* what has no mount may be a command's work */
    bool with_hidden_layers;    /* it looks for hidden paths in stages and caches too */
    /* Is asked to open a folder that a tool has closed, and says whether it did. */
    bool (*open_up)(const void *data, const char *path);
    const void *data;
};

/* In a jail, and by its paths. Fails with EINVAL if the wildcards take too long. */
int survey_jail(const struct jail_spec *spec, const struct mount_plan *plan,
                const struct inside *inside, struct findings *findings, struct pack *stamps,
                struct error *err);
