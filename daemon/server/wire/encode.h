/* Turns a reply into the bytes of one message. */
#pragma once

#include <event2/buffer.h>
#include <jansson.h>

size_t encode_weigh(json_t *reply);                      /* about its size, without escapes */
void encode_reply(json_t *reply, struct evbuffer *text); /* takes the reply; any thread may call */
