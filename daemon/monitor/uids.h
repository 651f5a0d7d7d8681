/* A uid for each call, from a range that the supervisors of a host share: each uid in use is a
 * locked byte of one file. The range's first uid is kept for every jail's pid 1. */
#pragma once

#include "lib/policy/config.h"

int uids_init(const struct config *config, struct error *err);
int uids_check_unused(const struct config *config, struct error *err); /* by any account */
int uids_take(uid_t *ret_uid, struct error *err);
void uids_give_back(uid_t uid); /* accepts 0 */
uid_t uids_for_init(void);
bool uids_contain(uid_t uid);

/* Held while a supervisor sweeps and makes its cgroup, so that none is swept before it is locked.
 */
int uids_lock_start(bool lock);
