/* Has a worker remove what a jail that died has left of a stage, and the stages that have expired.
 */
#pragma once

#include <stdbool.h>

void sweep_init(void); /* once the monitor serves */
void sweep_plan(void); /* after a reload */
bool sweep_is_due(void);
