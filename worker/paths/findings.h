/* What a survey (helper/survey/) has found in the caller's files. The worker takes it as it would
 * take more of the caller's request: the mount plan opens and checks every path again. */
#pragma once

#include "proto/jail_spec.h"

enum finding_kind {
    FOUND_PROTECTED, /* a tool may not make it */
    /* Git's own files, which a tool may make if they are harmless. */
    FOUND_CONFIG,
    FOUND_HOOKS,
    FOUND_COMMONDIR,
    FOUND_GITDIR, /* where a linked worktree is; `text` is what its copy says */
    FOUND_GITFILE,
    FOUND_HEAD, /* of a bare repository */
    /* Protected for being closed, or named by git's configuration. It is never moved aside. */
    FOUND_NAMED,
    FOUND_HIDDEN,

    FOUND_READ_GRANT, /* the workspace's git folder */
    FOUND_WRITE_GRANT,
    FOUND_REPOSITORY,      /* the one that `gap` speaks of */
    FOUND_PROTECT_PATTERN, /* absolute, and without links */
    FOUND_HIDE_PATTERN,
    FOUND_GLOBAL_HOOKS, /* a core.hooksPath of the caller's that is relative to each checkout */

    /* Only a `text`, for the jail's git. */
    FOUND_SETTINGS,
    FOUND_IGNORES,
    FOUND_ATTRIBUTES,
};

enum hold {
    HOLD_NONE,
    HOLD_LOOSE, /* a tool may remove it, so it has no mount, and is judged after each command */
    HOLD_MOUNT, /* read-only or hidden, if it exists */
    HOLD_COPY,  /* the jail has a private copy in its place */
};

struct finding {
    enum finding_kind kind;
    enum hold hold;
    char *path, *origin, *text; /* "" where there is none */
};

struct findings {
    struct finding *items;
    size_t count;
    struct {
        uint32_t gap;    /* enum repository_gap */
        uint32_t is_cut; /* there were more folders or repositories than are looked at */
    } n;
};

#define AUTO_FINDINGS __attribute__((cleanup(findings_done)))

void findings_add(struct findings *findings, enum finding_kind kind, enum hold hold,
                  const char *path, const char *origin, const char *text);
void findings_done(struct findings *findings);

bool finding_is_guard(
    const struct finding *finding); /* it is to be protected or hidden by a mount */

/* The finding that gives `path` a copy, or NULL. */
const struct finding *findings_copy_of(const struct findings *findings, const char *path);

bool findings_equal(const struct findings *a, const struct findings *b);
void findings_pack(const struct findings *findings, struct pack *pack);
void findings_unpack(struct unpack *from, struct findings *findings);

/* Adds guards, and at most one grant, with no more rights than the workspace has on the host. */
int findings_add_rules(const struct findings *findings, struct jail_spec *spec, struct error *err);
