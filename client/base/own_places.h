/* The folders of a user's own supervisor. The caller frees every path. */
#pragma once

#include "lib/base/error.h"

/* Its state folder, without links. Only with `make` is a missing one created. */
char *own_state_folder(bool make, struct error *err);

/* Where the supervisor of that state folder is to listen. The socket's folder is made. */
char *own_socket_choose(const char *state, struct error *err);

/* Cron and `su` have another environment than a login, and would choose another socket. So the
 * state folder has a link to the one that was chosen last. own_socket_recall gives NULL if there is
 * none, or if its folder is no longer the user's alone. */
int own_socket_record(const char *state, const char *socket, struct error *err);
char *own_socket_recall(const char *state);
