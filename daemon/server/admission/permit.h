/* Holds a request against the caller's ceiling, and turns it into a jail spec. No path is touched
 * here: the worker checks what it really opens against the spec's roots. */
#pragma once

#include "daemon/server/admission/caller.h"
#include "daemon/server/admission/request.h"
#include "daemon/server/config/settings.h"
#include "proto/jail_spec.h"

/* What one request was allowed. Its command and its jail share it. */
struct permit {
    unsigned references;
    struct caller *caller;
    struct account *tenant;
    char tenant_name[REQUEST_TENANT_MAX + 1];
    struct settings *settings;
    const struct ceiling *ceiling;
    const struct policy *policy;
    struct policy *own_policy; /* `policy`, if it came with the request */
    bool is_own_policy;
    const struct policy *base; /* what that extends, if the ceiling holds it to that */
    const struct filter *filter;
    struct limits limits;
    struct traced_list hosts;
    struct jail_spec spec;
    struct pack packed_spec;
    struct permit *session; /* of the session that its command runs in */
};

/* The entry of the present configuration, or NULL with EPERM. */
const struct ceiling *permit_find_ceiling(const struct caller *caller, struct error *err);

/* Fails with EPERM or EINVAL. */
int permit_new(struct caller *caller, const struct request *request, struct permit **ret_permit,
               struct error *err);

/* For a command in the session whose permit that is. Its limits lie within the session's, and
 * within the ceiling that the session's owner has now. */
int permit_in_session(struct permit *session, const struct request *request,
                      struct permit **ret_permit, struct error *err);

/* The same with nothing checked, and the session's limits. `ceiling` may then be NULL. */
struct permit *permit_inherit(struct permit *session);

/* Whether the present configuration still lets the session's owner use its tenant. */
int permit_check_owner(const struct permit *session, struct error *err);

struct permit *permit_ref(struct permit *permit);
void permit_unref(struct permit *permit); /* accepts NULL */

/* Gives the caller's and the tenant's accounts the budgets of its ceiling. */
void permit_apply_budgets(const struct permit *permit);

/* Whether a jail made for one serves for the other, if their callers see the same mounts. */
bool permit_same_jail(const struct permit *a, const struct permit *b);
