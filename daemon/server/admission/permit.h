/* Holds a request against the caller's ceiling, and turns it into a jail spec. No path is touched
 * here: the worker checks what it really opens against the spec's roots. */
#pragma once

#include "daemon/monitor/peer.h"
#include "daemon/server/admission/request.h"
#include "daemon/server/config/settings.h"
#include "proto/jail_spec.h"

struct permit {
    struct settings *settings;
    const struct ceiling *ceiling;
    const struct policy *policy;
    struct policy *own_policy; /* `policy`, if it came with the request */
    const struct policy *base; /* what that extends, if the ceiling holds it to that */
    const struct filter *filter;
    struct limits limits;
    struct traced_list hosts;
    struct jail_spec spec;
};

/* The entry of the present configuration, or NULL with EPERM. */
const struct ceiling *permit_find_ceiling(const struct peer *peer, struct error *err);

/* Fails with EPERM or EINVAL; permit_done is needed in either case. */
int permit_issue(const struct peer *peer, const struct request *request, struct permit *permit,
                 struct error *err);
void permit_done(struct permit *permit);

/* The packed command: the base environment, then the proxy's, the policy's and the request's. */
int permit_pack_command(const struct permit *permit, const struct request *request,
                        struct pack *pack, struct error *err);
