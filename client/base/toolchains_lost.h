/* Says which of the caller's programs the jail lacks, or has another of. */
#pragma once

#include "client/base/toolchains_survey.h"

struct search {
    struct survey *survey;
    struct strv entries; /* of the caller's PATH */
    struct strv kept;    /* of the jail's, by the host's names */
    struct strv linking; /* real folders whose links are still to be followed */
    struct strv lost;    /* programs that the jail may not reach */
};

/* Leaves a notice of those that `command` may run. */
void lost_tell(const struct search *search, char *const *command);
