/* Reads the operator's files, and looks at the host's paths. */
#pragma once

#include "daemon/server/config/settings.h"

/* Fills in all but what load_view does. `settings` needs settings_unref in either case. */
int load_files(struct settings *settings, struct error *err);

/* Finds the paths of the view as they are now. Unless `watch_fd` is -1, they are watched first. */
int load_view(struct settings *settings, int watch_fd, struct error *err);
