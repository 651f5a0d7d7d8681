/* HTTP CONNECT and plain HTTP. */
#pragma once

#include "egress/connection.h"

/* Serves the connection to its end. up.in may hold the first bytes. */
void http_start(struct connection *connection);

/* A whole response of our own, with `message` as its text. */
void http_write_refusal(struct evbuffer *out, const char *status, const char *message,
                        bool keep_alive);
