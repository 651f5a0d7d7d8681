/* Changes what an open session may do on the network: UpdateSession. */
#pragma once

#include "daemon/server/sessions/session.h"

/* Called once, perhaps before regrant_start returns. `err` is NULL if the change holds. */
typedef void regrant_answer_fn(void *data, const struct grants *grants, const struct error *err);

void regrant_start(struct session *session, json_t *parameters, regrant_answer_fn *answer,
                   void *data);
