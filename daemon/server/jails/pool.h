/* Jails that no command owns: prepared workers, standby jails that were finished ahead for a
 * request that is likely to be repeated, and used ones that wait to be taken down. */
#pragma once

#include "daemon/server/jails/jail.h"
#include "daemon/server/metrics/metrics.h"

void pool_init(void);

/* A launched jail for this permit, which the caller of this function then owns. */
int pool_take(struct permit *permit, bool may_be_standby, struct jail **ret_jail,
              enum jail_source *ret_source, struct error *err);

/* Takes back a jail that is closed. It is taken down once its command's reply is out. */
void pool_retire(struct jail *jail);
void pool_note_reply(void);

/* Discard them all: the settings or the view have changed, or the server stops. After pool_stop
 * none is made ahead. */
void pool_flush(void);
void pool_stop(void);

void pool_count(struct metrics_gauges *gauges);
