/* tooljail cp. cp.c reads the operands, cp_out.c copies out of a session and cp_in.c into one. */
#pragma once

#include "client/cli/ask.h"
#include "client/cli/conduit.h"

#define CP_DEPTH_MAX 128

struct copy {
    struct ask ask; /* its parameters name the session */
    struct conduit conduit;
    const char *top; /* the path of the folder that is being copied to */
    int top_fd;      /* the same, if it is the host's */
    bool skipped;    /* something in a folder could not be copied */
};

/* A name on the host, which is only ever used below `folder` and never followed. */
struct local {
    int folder;
    const char *name;
    const char *shown; /* its path, for messages */
};

/* `local` is an operand, and may be "-". Both leave a failure in `ask.err`. */
int copy_out(struct copy *copy, const char *path, const char *local);
int copy_in(struct copy *copy, const char *local, const char *path);

/* Calls a file method about `path`; the reply is in `ask.reply`. */
int copy_ask(struct copy *copy, const char *method, const char *path);

/* Starts a transfer on a new connection, which the caller frees even after a failure. A negative
 * `mode` is left out. */
int copy_upgrade(struct copy *copy, const char *method, const char *path, int mode,
                 struct link **ret_link);

/* The last reply of a transfer. */
int copy_conclude(struct copy *copy, struct link *link);

/* Takes the result `r` for one entry of a folder. As with cp, a failure is told and the rest is
 * still copied, unless the session can no longer be used. */
int copy_go_on(struct copy *copy, int r);

/* Opens the host's `path` with O_PATH, unless a tool could have redirected it. */
int copy_resolve(struct copy *copy, const char *path);

/* The caller frees both results. The name that a copy of `path` gets in a folder is "." for "/",
 * "." and "..", whose contents are copied. */
char *copy_name(const char *path);
char *copy_join(const char *folder, const char *name);

/* A name for a temporary file, which the caller frees. */
char *copy_draft_name(void);

/* The workspace is on both sides, so a folder in the source can be the target itself, and copying
 * it would never end. One of the same name is a suspect. The two sides share no inode numbers, so a
 * mark that is made in the target for a moment decides. */
bool copy_suspects(const struct copy *copy, const char *folder);
int copy_refuse_itself(struct copy *copy, const char *folder);

bool copy_ends_in_slash(const char *path);
