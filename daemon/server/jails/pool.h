/* Jails that no call owns: prepared workers, standby jails that were finished ahead for a request
 * that is likely to be repeated, and used ones that wait to be taken down. */
#pragma once

#include "daemon/server/jails/jail.h"
#include "daemon/server/metrics/metrics.h"

void pool_init(void);

/* A furnished jail for this blueprint, which the caller of this function then owns. */
int pool_take(const struct blueprint *blueprint, int caller_fd, bool may_be_standby,
              struct jail **ret_jail, enum jail_source *ret_source, struct error *err);

/* Takes back a jail whose call has ended. `may_repeat`: the next one may be made ahead. */
void pool_retire(struct jail *jail, bool may_repeat);

/* Discards them all: the settings or the view have changed, or the supervisor stops. */
void pool_flush(void);

void pool_count(struct metrics_gauges *gauges);
