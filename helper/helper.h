/* Errands: work on a jail's files and ports, done inside it and with no rights but the jail's. */
#pragma once

/* Runs the errand that `argv` names (see errands.h), in a process that does nothing else. Returns
 * the exit status: 0, or an errno below 126. */
int helper_run(char **argv);
