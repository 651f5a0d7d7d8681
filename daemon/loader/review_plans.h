/* What review.h finds in the plans of one entry. `entry_name` is for the messages. */
#pragma once

#include "daemon/server/config/settings.h"

void review_plans(const struct settings *settings, const struct ceiling *entry,
                  const char *entry_name, struct strv *faults);
void review_plans_unheld(const struct ceiling *entry, const char *entry_name, struct strv *notices);
