/* Whether a request may go to a host that has request rules or a secret. */
#pragma once

#include "egress/head.h"
#include "egress/server.h"

/* Whether the proxy has to read what goes to `target`, so that it can be no mere tunnel. */
bool judge_must_open(const struct server *server, const struct host *target);

/* Fails with EPERM and counts the denial. With rules, the request's path is normalised. */
int judge_request(struct server *server, struct head *request, struct error *err);
