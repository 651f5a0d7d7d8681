/* The part of a permit that is about the network. These fail with EPERM or EINVAL. */
#pragma once

#include "daemon/server/admission/permit.h"

/* Fills in the permit's grants, hosts and requests, from its policy and the request. */
int permit_choose_network(const struct request *request, struct permit *permit, struct error *err);

int permit_check_host(const struct ceiling *ceiling, const char *host, const char *origin,
                      struct error *err);

/* Gives a placeholder to each secret that has none, which then needs hosts and a value. */
int permit_complete_secrets(struct grants *grants, bool needs_values, struct error *err);

/* For a session's permit, whose grants are replaced by these; they are left empty. */
void permit_take_grants(struct permit *permit, struct grants *grants);
