/* SOCKS5 (RFC 1928): CONNECT, without authentication. */
#pragma once

#include "egress/connection.h"

#define SOCKS_VERSION 5

/* Serves the connection to its end. up.in holds the first byte. */
void socks_start(struct connection *connection);
