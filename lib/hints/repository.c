/* The hints about a repository that git does not find. */
#include "lib/hints/inquiry.h"

#include <stdlib.h>
#include <string.h>

bool inquiry_has_gap(const struct inquiry *inquiry, const char *kind)
{
    return str_equal(text_in(inquiry->evidence->repository_gap, "kind"), kind);
}

const char *inquiry_gap_path(const struct inquiry *inquiry)
{
    return text_in(inquiry->evidence->repository_gap, "path");
}

static void explain_subfolder(struct inquiry *inquiry)
{
    const char *top = inquiry_gap_path(inquiry);
    const struct layout *layout = inquiry_layout(inquiry);
    AUTO_FREE char *start = layout ? layout_resolve(layout, ".") : NULL;
    const char *below = *top == '/' && start && path_within(start, top) ? start + strlen(top) : "";

    below += *below == '/';
    inquiry_say(inquiry, HINT_GIT_SUBFOLDER, *top ? top : "TOP", *below ? below : "SUBFOLDER");
}

/* A linked worktree's git folder can be made to point back. One from --separate-git-dir cannot. */
static void explain_unlinked(struct inquiry *inquiry)
{
    const char *folder = inquiry->git_folder;

    if (folder && !strstr(folder, "/worktrees/") &&
        advice_may_grant(folder, inquiry->evidence->host))
        inquiry_say(inquiry, HINT_GIT_ELSEWHERE, folder, NULL);
    else
        inquiry_say(inquiry, HINT_GIT_UNLINKED, NULL, NULL);
}

static void explain_symbolic_link(struct inquiry *inquiry)
{
    const struct host_files *host = inquiry->evidence->host;
    struct layout *layout = host ? inquiry_layout(inquiry) : NULL;
    size_t length = 0;

    if (!layout || !layout->workspace)
        return;
    AUTO_FREE char *name = must_printf("%s/.git", layout->workspace);
    AUTO_FREE char *folder = host->follow(name);
    enum place place = folder ? layout_find(layout, folder, &length) : PLACE_OWN;

    if ((place == PLACE_OUTSIDE || place == PLACE_SCRATCH) && advice_may_grant(folder, host))
        inquiry_say(inquiry, HINT_GIT_ELSEWHERE, folder, NULL);
}

void inquire_into_repository(struct inquiry *inquiry)
{
    if (inquiry_has_gap(inquiry, "subfolder"))
        explain_subfolder(inquiry);
    else if (inquiry_has_gap(inquiry, "unlinked"))
        explain_unlinked(inquiry);
    else if (inquiry_has_gap(inquiry, "ceiling"))
        inquiry_say(inquiry, HINT_GIT_CEILING, inquiry_gap_path(inquiry), NULL);
    else if (inquiry_has_gap(inquiry, "moved"))
        inquiry_say(inquiry, HINT_GIT_MOVED, NULL, NULL);
    else
        explain_symbolic_link(inquiry);
}
