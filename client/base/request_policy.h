/* The policy of a Run request: an installed one's name, or the text of the caller's own files. */
#pragma once

#include "lib/policy/policy.h"

#include <jansson.h>

/* Sets "policy" or "policyFiles" from a NAME or FILE, and removes the other. */
int request_policy_set(json_t *request, const char *name_or_file, struct error *err);

/* policy_from_files, for the request's "policyFiles". */
int request_policy_fold(const json_t *request, const struct policy_set *set,
                        struct policy **ret_policy, struct error *err);

/* Whether the caller's own files set this. Files that are not valid set nothing. */
bool request_policy_sets_limit(const json_t *request, enum limit limit);
bool request_policy_sets_variable(const json_t *request, const char *name);
void request_policy_list_writes(const json_t *request, struct strv *paths);

/* Borrows the strings of `array`, whose objects have `name_key` and "text". The caller frees the
 * result. */
struct policy_file *policy_files_from_json(const json_t *array, const char *name_key);
