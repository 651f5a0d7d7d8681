/* What a jail was given, and what that makes of a path. It goes by names alone and opens nothing.
 * All paths are the host's, unless a function says otherwise. */
#pragma once

#include "lib/base/strv.h"

#include <jansson.h>

struct layout {
    char *policy;
    char *workspace, *workspace_at, *cwd; /* each may be NULL; `cwd` is as the request has it */
    bool is_workspace_writable, is_staged, has_image;
    struct strv writable, readable, protected, hidden, firm, view, hosts;
    size_t work; /* done so far; past a bound, no more guards match */
};

enum place {
    PLACE_OUTSIDE,
    PLACE_SCRATCH, /* the jail has a fresh folder of that name */
    PLACE_OWN,     /* the jail's own, and no grant changes that */
    PLACE_SYSTEM,
    PLACE_READ_ONLY_WORKSPACE,
    PLACE_READABLE,
    PLACE_WRITABLE,
    PLACE_PROTECTED,
    PLACE_HIDDEN,
    PLACE_FIRM,
};

/* `kind` is spelt as in Explain's reply. */
void layout_add_rule(struct layout *layout, const char *kind, const char *path, bool is_firm);
/* From Run's parameters and Explain's reply. `follow`, unless NULL, gives a path without its links:
 * a grant that is named through a link is in the jail under both names. */
void layout_from_plan(struct layout *layout, const json_t *request, const json_t *plan,
                      char *(*follow)(const char *path));
void layout_done(struct layout *layout);

/* The tidy path for one that a tool has printed, which the caller frees; NULL if it has none. */
char *layout_resolve(const struct layout *layout, const char *printed);

/* `*ret_length` is that of the part of `path` that names the grant, guard or system folder. */
enum place layout_find(struct layout *layout, const char *path, size_t *ret_length);

/* Whether a path in scratch space shares a folder there with a grant, and so is the host's. */
bool layout_is_beside_grant(const struct layout *layout, const char *path, size_t scratch_length);
