/* The state folder stays root's. The two folders in it are the server's, which reaches them only
 * through the descriptors that it gets from here. */
#pragma once

#include "lib/base/error.h"

/* Sets platform.state_dir, and locks the log: EBUSY if another supervisor has it. `named` is
 * --state-dir or NULL, and `socket` is --socket. */
int state_dir_init(const char *named, const char *socket, struct error *err);

/* Returns the folder of the receipts or of their index. It is made if need be, and it and its
 * files are handed to the server's uid. */
int state_dir_open_folder(bool index, struct error *err);

/* Returns the folder that the server's Landlock rule names, and sets platform.has_stages. */
int state_dir_open_area(struct error *err);

void state_dir_carry(void); /* see carry.h */

/* Sets platform.default_state_dir. */
int state_dir_find_default(struct error *err);
