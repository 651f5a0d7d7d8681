/* /etc/hosts, from a copy: c-ares would open the file for each lookup, which the proxy cannot. */
#pragma once

#include "lib/text/host.h"

/* Gives up to `most` addresses that `text` has for `name`, and returns how many. */
size_t hosts_file_find(const char *text, const char *name, struct in6_addr *addresses, size_t most);
