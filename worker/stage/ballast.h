/* Files that keep a little of a stage's image from its tools. They are let go while an overlay is
 * mounted or a chore runs, which on a full image would fail. */
#pragma once

#include "lib/base/util.h"

/* Takes as much of it as there is room for, or drops it. */
void ballast_set(int layers_fd, bool is_held);
