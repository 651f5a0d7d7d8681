/* What is wrong with settings that load. A supervisor only logs these, since an upgrade must not
 * stop a host that ran; `tooljaild --check` fails for the faults. Each adds sentences to a list. */
#pragma once

#include "daemon/server/config/settings.h"

/* What can never work as it is written. */
void settings_find_faults(const struct settings *settings, struct strv *faults);

/* What this host cannot hold, by `controllers`. */
void settings_find_unheld(const struct settings *settings, struct strv *notices);

/* The same for one budget, which `name` starts the sentence with. */
void budget_find_unheld(const struct budget *budget, const char *name, struct strv *notices);
