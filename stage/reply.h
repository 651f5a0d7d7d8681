/* The clerk's Varlink replies, one a line, which the server passes on. */
#pragma once

#include "stage/scan.h"

#include <jansson.h>

extern bool reply_streams; /* the caller has asked with "more" */

/* Takes the parameters. Ends the clerk if nobody reads them. A reply that is too large fails. */
int reply_send(json_t *parameters, bool is_last, struct error *err);
void reply_fail(const struct error *err);

int reply_refuse_size(struct error *err);
json_t *reply_describe(const struct change *change);
