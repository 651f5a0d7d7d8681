/* A uid for each call, from a range that the supervisors of a host share: each uid in use is a
 * locked byte of one file. The range's first uid is kept for every jail's pid 1. */
#pragma once

#include "lib/base/error.h"

/* The server has the uid of the account SERVER_ACCOUNT, which the package makes. Without it, it
 * has a fixed one that distributions give to nobody. */
#define SERVER_ACCOUNT "tooljail-server"
int uids_find_server(struct error *err);
uid_t uids_for_server(void);
gid_t uids_group_of(uid_t uid);  /* of the server, or of a child */
bool uids_is_servers(uid_t uid); /* one that a server may have had */

int uids_open(struct error *err);
void uids_set_range(uid_t first_uid, uid_t uid_count);
int uids_take(uid_t *ret_uid, struct error *err);
void uids_give_back(uid_t uid);

/* In a container, the server and pid 1 lock their uids too, so that no other supervisor shares the
 * kernel's quotas for them. Elsewhere these do nothing. */
int uids_claim_server(struct error *err);
int uids_claim_init(struct error *err);

uid_t uids_for_init(void);
bool uids_contain(uid_t uid);

/* Held while a supervisor sweeps and makes its cgroup, so that none is swept while it is new. */
int uids_lock_start(bool lock);

void uids_carry(void);           /* see carry.h */
void uids_mark_taken(uid_t uid); /* one that the last monitor took, and whose lock was carried */
