/* The caller's secrets. A request holds only their names and hosts, so it may be copied, explained
 * and left to a child. The values move from the environment to memory that no child gets, and join
 * a request only while it is written to the supervisor. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

/* Adds NAME[=HOST,...] to the request's "secrets". No error quotes the text. */
int secrets_add_flag(json_t *request, const char *text, struct error *err);

/* The request's secret of that name, borrowed; NULL if it has none. */
json_t *secrets_find(const json_t *request, const char *name);

/* These fail with EINVAL. The first gives the secret, borrowed, which it adds if it is new. */
int secrets_add_name(json_t *request, const char *name, json_t **ret_secret, struct error *err);
int secrets_add_host(json_t *secret, const char *host, struct error *err);

/* "NAME=HOST,HOST" for a secret of a request or a reply. The caller frees it. */
char *secrets_format(const json_t *secret);

/* Moves the values of the request's secrets out of the environment; from then on this process dumps
 * no core. Fails if one is not set, or cannot be a secret. */
int secrets_take(const json_t *request, struct error *err);

/* The same for a request that is only explained: the variables are erased, and none is needed. */
void secrets_erase_variables(const json_t *request);

/* Whether `text`, which may be NULL, is the value that has been taken for that name. */
bool secrets_is_value(const char *name, const char *text);

/* A new reference to `parameters`, or to a copy whose secrets have their values. */
json_t *secrets_with_values(json_t *parameters);

void secrets_forget(void);
