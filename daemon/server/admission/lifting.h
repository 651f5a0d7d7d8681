/* A write grant on a protected path lifts the protection, and must do so before the path exists. */
#pragma once

#include "proto/jail_spec.h"

/* Makes each such grant RULE_OPTIONAL. It goes by the rules' text alone. */
void lifting_allow_missing(struct jail_spec *spec);
