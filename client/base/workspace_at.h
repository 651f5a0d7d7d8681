/* With "workspaceAt" in Run's parameters, a file of the workspace has one path on the host and
 * another in the jail. The caller frees both results, which equal `path` if it is elsewhere. */
#pragma once

#include <jansson.h>

char *path_in_jail(const json_t *request, const char *path);
char *path_on_host(const json_t *request, const char *path);
