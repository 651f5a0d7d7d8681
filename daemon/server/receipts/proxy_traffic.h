/* A proxy's untrusted table as parts of a receipt. */
#pragma once

#include "proto/traffic.h"

#include <jansson.h>

/* Appends Denial and HostTraffic objects, whatever bytes `traffic` holds. */
void proxy_traffic_report(const struct traffic *traffic, json_t *denials, json_t *hosts);
