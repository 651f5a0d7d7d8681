/* All that one jail may do on the network. Request rules and secrets grant their hosts too. */
#pragma once

#include "lib/base/pack.h"
#include "lib/network/secret.h"

#define GRANTS_MAX 1024 /* hosts, request rules and the hosts of secrets, together */
#define AUTO_GRANTS __attribute__((cleanup(grants_done)))

/* Every entry is normalised. Zeroed means empty. */
struct grants {
    struct strv hosts, requests;
    struct secret *secrets;
    size_t secret_count;
};

struct secret *grants_find_secret(const struct grants *grants, const char *name); /* or NULL */
struct secret *grants_put_secret(struct grants *grants, const char *name); /* finds or adds it */
void grants_drop_secret(struct grants *grants, struct secret *secret);

/* Adds what `grants` lacks of `more`. Of a secret, each part that `more` has replaces the old. */
void grants_add(struct grants *grants, const struct grants *more);
int grants_check_size(const struct grants *grants, struct error *err); /* fails with EINVAL */

void grants_list_hosts(const struct grants *grants, struct strv *patterns);
bool grants_need_authority(const struct grants *grants); /* some TLS is opened */

bool grants_reach(const struct grants *grants, const struct host *target);
bool grants_have_rules_for(const struct grants *grants, const struct host *target);
bool grants_have_secret_for(const struct grants *grants, const struct host *target);
bool grants_allow_request(const struct grants *grants, const char *method,
                          const struct host *target, const char *path);

/* grants_unpack fills empty `grants`, and sets `from->bad` for a malformed entry. */
void grants_pack(const struct grants *grants, bool with_values, struct pack *pack);
void grants_unpack(struct unpack *from, struct grants *grants);
void grants_done(struct grants *grants);
