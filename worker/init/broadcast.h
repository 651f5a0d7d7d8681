/* Pid 1's signal for the whole jail. */
#pragma once

#include "worker/base/jail.h"

/* As kill(-1, number), but it never reaches the stagehand, which has the stage still to close. */
void broadcast(const struct jail *jail, int number);
