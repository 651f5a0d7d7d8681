/* tooljaild's command line, from which the platform follows. */
#pragma once

#include "lib/base/error.h"

struct arguments {
    const char *socket, *state_dir;
    bool check;
};

/* Sets all of `platform` but its controllers, socket and state folder. Exits after --help. */
int arguments_parse(int argc, char **argv, struct arguments *ret_arguments, struct error *err);

/* Makes `path` absolute. `absolute` has PATH_MAX bytes. */
int arguments_copy_path(char *absolute, const char *path, struct error *err);
