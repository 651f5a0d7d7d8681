/* A proxy's untrusted table as parts of a receipt. */
#pragma once

#include "lib/network/grants.h"
#include "proto/traffic.h"

#include <jansson.h>

/* Appends Denial and HostTraffic objects, whatever bytes `traffic` holds. */
void proxy_traffic_report(const struct traffic *traffic, json_t *denials, json_t *hosts);

/* A SecretUse for each secret of `grants`, and for any that was used before it was removed. */
json_t *proxy_traffic_secrets(const struct traffic *traffic, const struct grants *grants);
