/* What is wrong with settings that load. A supervisor only logs these, since an upgrade must not
 * stop a host that ran; `tooljaild --check` fails for the faults. Each adds sentences to a list. */
#pragma once

#include "daemon/server/config/settings.h"

/* What can never work as it is written. */
void review_find_faults(const struct settings *settings, struct strv *faults);

/* What this host cannot hold. */
void review_find_unheld(const struct settings *settings, struct strv *notices);

/* Fails if an account has an id in the range for calls. That does stop a start. */
int review_uids(const struct config *config, struct error *err);
