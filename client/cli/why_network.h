/* `tooljail why` for a host or a request, judged with the code that the proxy uses. */
#pragma once

#include "client/base/link.h"
#include "client/cli/why.h"

/* Whether the operand is HOST:PORT, or METHOD HOST[:PORT]/PATH. A file of such a name comes first.
 */
bool why_names_host(const char *operand);
bool why_names_request(const char *operand);

/* For either of them. */
int why_network(struct link *link, json_t *request, const char *operand, struct answer *answer,
                struct error *err);
