/* The heads of HTTP/1 requests and responses: read a line at a time, checked, and written anew, so
 * that the next parser cannot find a different message in them. No input or output here.
 *
 * evhttp's URL parser and field list are used. Its server is not: it holds a request's whole body
 * in memory, and cannot share a port with SOCKS. */
#pragma once

#include "lib/text/host.h"

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>

#define HEAD_BYTES 32768
#define HEAD_FIELDS 128

enum framing { FRAMING_NONE, FRAMING_LENGTH, FRAMING_CHUNKED };

struct head {
    char *start; /* a request's method, or a response's code and reason; NULL before line one */
    bool old;    /* HTTP/1.0 */
    struct evkeyvalq fields;
    size_t bytes, field_count;
    enum framing framing;
    uint64_t length;

    struct host target; /* of a request */
    char *path;         /* of a request; NULL for CONNECT */
    int status;         /* of a response */
};

/* Empties a zeroed or used head. Needed before its first line and after its last use. */
void head_reset(struct head *head);

/* `line` has a NUL at `size`, in place of its line end. Returns 1 when the head is complete, 0 for
 * more, -EMSGSIZE or -EINVAL. */
int head_add_request_line(struct head *head, const char *line, size_t size, struct error *err);
int head_add_response_line(struct head *head, const char *line, size_t size, struct error *err);

bool head_wants_close(const struct head *head);
void head_write_request(const struct head *head, struct evbuffer *out);
void head_write_response(const struct head *head, bool keep_alive, struct evbuffer *out);

/* The size in the line before a chunk, or -1. */
int64_t head_chunk_size(const char *line);
