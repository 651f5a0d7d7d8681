/* The permits of a session's commands, which come from its own. */
#pragma once

#include "daemon/server/admission/permit.h"

/* For a command in the session whose permit that is. Its limits lie within the session's, and
 * within the ceiling that the session's owner has now. */
int permit_in_session(struct permit *session, const struct request *request,
                      struct permit **ret_permit, struct error *err);

/* The same with nothing checked, and the session's limits. `ceiling` may then be NULL. */
struct permit *permit_inherit(struct permit *session);

/* Whether the present configuration would still allow what the session was opened with. */
int permit_check_owner(const struct permit *session, struct error *err);
