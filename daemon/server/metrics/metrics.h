/* Counters since the server started, in Prometheus's text format. */
#pragma once

#include "lib/base/util.h"

#include <jansson.h>

/* How much of a call's jail was there before its request. */
enum jail_source { JAIL_BUILT, JAIL_POOL, JAIL_STANDBY };

struct metrics;

struct metrics_gauges {
    size_t running, queued, sessions; /* of those that the reader may see */
    size_t pool, standby, connections;
};

struct metrics *metrics_new(void);
struct metrics *server_metrics(void); /* the one that the server counts in */
void metrics_free(struct metrics *metrics);
void metrics_count_launch(struct metrics *metrics, uid_t uid, enum jail_source source);
void metrics_count_refusal(struct metrics *metrics, uid_t uid, const char *static_error_name);
void metrics_count_tenants_refusal(struct metrics *metrics, uid_t uid, const char *tenant);
void metrics_count_receipt(struct metrics *metrics, json_t *receipt);

/* Root reads every caller's figures, anyone else their own. The caller frees the text. */
char *metrics_render(const struct metrics *metrics, uid_t reader, const struct metrics_gauges *now);
