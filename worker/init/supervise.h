/* Pid 1 while the tool runs. Like all in this folder, it runs only after privilege is dropped. */
#pragma once

#include "worker/base/jail.h"

/* Reaps until the tool has ended, empties the jail and reports. */
void supervise(struct jail *jail);
