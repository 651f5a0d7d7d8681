/* Reads the tool's HTTP requests, to the proxy or inside an opened connection, and decides where
 * each goes. */
#pragma once

#include "egress/connection.h"

#define HTTP_BAD_REQUEST "400 Bad Request"
#define HTTP_BAD_GATEWAY "502 Bad Gateway"

/* Serves the connection to its end. up.in may hold the first bytes. */
void http_start(struct connection *connection);

/* A response is complete: on to the next request, if the connection is kept alive. */
void http_next(struct connection *connection);

/* A whole response of our own, with `message` as its text. http_refuse ends the connection with it.
 */
void http_write_refusal(struct evbuffer *out, const char *status, const char *message,
                        bool keep_alive);
void http_refuse(struct connection *connection, const char *status, const char *message);
