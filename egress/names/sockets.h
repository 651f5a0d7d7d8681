/* The sockets that c-ares uses. Once the proxy is confined it can make only TCP sockets, so those
 * for UDP are made before, and lent. */
#pragma once

#include "lib/base/util.h"

#define CARES_NO_DEPRECATED /* their successors are not in Debian 12 */
#include <ares.h>

/* Makes them for the servers that `channel` has now, and returns how many of those can be asked. */
size_t sockets_provide(ares_channel channel);
