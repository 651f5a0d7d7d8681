/* Request rules: "METHOD HOST[:PORT]/PATH". The method may be *, and a * at the end makes the path
 * a prefix. A rule without a ? holds for any query. */
#pragma once

#include "lib/text/host.h"

#define REQUEST_RULE_BYTES 2048
#define REQUEST_METHOD_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ-"

/* The one spelling of a rule, which the caller frees. Fails with EINVAL. */
int request_rule_normalize(const char *text, char **ret_rule, struct error *err);

/* The rest take normalised rules. */
char *request_rule_host(const char *rule); /* its host pattern; the caller frees it */

/* Whether the rule makes `target` a host that takes only listed requests. A rule for port 80 or 443
 * does so for both, since they lead to the same site. */
bool request_rule_governs(const char *rule, const struct host *target);

/* `path` has its query, and comes from url_path_normalize. */
bool request_rule_allows(const char *rule, const char *method, const struct host *target,
                         const char *path);
