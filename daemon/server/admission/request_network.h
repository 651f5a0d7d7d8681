/* The fields that say what a jail may do on the network, checked for form and size. */
#pragma once

#include "lib/network/grants.h"

#include <jansson.h>

#define REQUEST_HOSTS_MAX 256 /* and as many request rules */

/* Reads "allowHosts", "allowRequests" and "secrets". Both fail with EINVAL. */
int request_decode_network(json_t *parameters, struct grants *grants, struct error *err);

/* Adds the strings of an array to `list`, each in the form that `normalize` gives it, if any. */
typedef int normalize_fn(const char *text, char **ret_normal, struct error *err);
int request_decode_list(json_t *parameters, const char *name, size_t most, normalize_fn *normalize,
                        struct strv *list, struct error *err);
