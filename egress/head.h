/* The heads of HTTP/1 requests and responses: read a line at a time, checked, and written anew, so
 * that the next parser cannot find a different message in them. No input or output here.
 *
 * evhttp's URL parser and field list are used. Its server is not: it holds a request's whole body
 * in memory, and cannot share a port with SOCKS. */
#pragma once

#include "lib/network/upstream.h"

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>

#define HEAD_BYTES 32768
#define HEAD_FIELDS 128
#define HEAD_NOT_FOR_PROXY "this is a proxy: ask for a whole http:// or https:// URL, or CONNECT"

enum framing { FRAMING_NONE, FRAMING_LENGTH, FRAMING_CHUNKED };

struct head {
    char *start; /* a request's method, or a response's code and reason; NULL before line one */
    bool old;    /* HTTP/1.0 */
    struct evkeyvalq fields;
    size_t bytes, field_count;
    enum framing framing;
    uint64_t length;

    int status;         /* of a response; the rest is a request's */
    struct host target; /* its port is 0 if the first line has only a path */
    char *path;         /* NULL for CONNECT */
    char *user;         /* from its URL, or NULL */
    bool is_https;
    bool strays;         /* its URL leads out of the connection that it came in */
    bool wants_identity; /* of the response, whatever its own fields say */
    bool is_ruled;       /* it was held against request rules */
};

/* Empties a zeroed or used head. Needed before its first line and after its last use. */
void head_reset(struct head *head);

/* `line` has a NUL at `size`, in place of its line end. Returns 1 when the head is complete, 0 for
 * more, -EMSGSIZE or -EINVAL. */
int head_add_request_line(struct head *head, const char *line, size_t size, struct error *err);
int head_add_response_line(struct head *head, const char *line, size_t size, struct error *err);

bool head_wants_close(const struct head *head);
bool head_has_body(const struct head *request);
bool head_is_for_websocket(const struct head *head);
bool head_passes_on(const struct head *head, const char *name); /* a field, to the next hop */

/* Replaces every field of that name; with a NULL `value` by none. */
void head_set_field(struct head *head, const char *name, const char *value);

enum head_end { THEN_CLOSE, THEN_KEEP, THEN_WEBSOCKET };

/* With an `upstream`, it is written for that proxy. */
void head_write_request(const struct head *head, const struct upstream *upstream,
                        enum head_end then, struct evbuffer *out);
void head_write_connect(const struct host *target, const struct upstream *upstream,
                        struct evbuffer *out);
void head_write_response(const struct head *head, enum head_end then, struct evbuffer *out);

/* The size in the line before a chunk, or -1. */
int64_t head_chunk_size(const char *line);
