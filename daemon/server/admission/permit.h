/* Holds a request against the caller's ceiling, and turns it into a jail spec. No path is touched
 * here: the worker checks what it really opens against the spec's roots. */
#pragma once

#include "daemon/server/admission/caller.h"
#include "daemon/server/admission/request.h"
#include "daemon/server/config/settings.h"
#include "lib/policy/plans.h"
#include "proto/jail_spec.h"

/* What one request was allowed. Its command and its jail share it. */
struct permit {
    unsigned references;
    struct caller *caller;
    struct account *tenant;
    char tenant_name[REQUEST_TENANT_MAX + 1];
    struct settings *settings;
    const struct ceiling *ceiling; /* the caller's entry, as the tenant's plan has narrowed it */
    const struct policy *policy;
    struct policy *own_policy; /* `policy`, if it came with the request */
    bool is_own_policy;
    bool needs_any_policy;     /* its own was not held to one that a ceiling lists */
    const struct policy *base; /* what that extends, if the ceiling holds it to that */
    const struct filter *filter;
    struct limits limits;
    struct grants grants;
    struct traced_list hosts;    /* all that those reach */
    struct strv request_origins; /* of each of their request rules */
    struct jail_spec spec;
    struct pack packed_spec;
    struct permit *session; /* of the session that its command runs in */
};

/* Whether it is the user of "metrics", which has no ceiling, whatever "callers" says. */
bool permit_is_for_metrics(const struct caller *caller);

/* The entry of the present configuration, or NULL with EPERM. */
const struct ceiling *permit_find_ceiling(const struct caller *caller, struct error *err);

/* The same for one tenant, under its plan. */
const struct ceiling *permit_tenants_ceiling(const struct caller *caller, const char *tenant,
                                             struct error *err);

/* Fails with EPERM or EINVAL. */
int permit_new(struct caller *caller, const struct request *request, struct permit **ret_permit,
               struct error *err);
/* It has no policy. The worker finds the workspace in the stage. */
int permit_for_chore(struct caller *caller, const struct stage_spec *stage,
                     struct permit **ret_permit, struct error *err);
struct permit *permit_ref(struct permit *permit);
void permit_unref(struct permit *permit); /* accepts NULL */

/* Gives the caller's and the tenant's accounts the budgets of its ceiling. */
void permit_apply_budgets(const struct permit *permit);

/* The worker holds the budgets of stages, and knows of no plan. This adds the plan's key to its
 * refusal, if that is for a tenant's budget which the plan has set. */
void permit_blame_plan(const struct permit *permit, struct error *refusal);

/* Whether a jail made for one serves for the other, if their callers see the same mounts. */
bool permit_same_jail(const struct permit *a, const struct permit *b);

/* The parts of permit_new that a session's commands are held to as well. */
int permit_check_tenant(const struct ceiling *ceiling, const char *tenant, struct error *err);
void permit_fill_roots(const struct strv *roots, const char *tenant, struct strv *filled);
int permit_choose_limits(const struct request *request, struct permit *permit, struct error *err);
