/* The base view: a mount namespace with nothing but read-only system files, which jails copy. */
#pragma once

#include "lib/base/error.h"

/* `paths` are the host's to show; it ends with NULL, and missing ones are skipped. */
int template_enter(char **paths, struct error *err); /* builds it for this process */
int template_build(char **paths, struct error *err); /* and sends it to the monitor */
