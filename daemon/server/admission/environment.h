/* The variables that a command starts with. */
#pragma once

#include "daemon/server/admission/permit.h"

/* The base environment, then the policy's and the request's. */
void environment_make(const struct permit *permit, const struct request *request, struct strv *env);

/* For a command in a session, whose own variables were made by the above. */
void environment_extend(const struct strv *of_session, const struct request *request,
                        struct strv *env);

/* Last, in a jail with a proxy: that one's variables where `env` has none, and the placeholders. */
void environment_add_network(const struct permit *permit, struct strv *env);
