#include "egress/head.h"

#include <errno.h>
#include <event2/http.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define DIGITS "0123456789"
#define TOKEN DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&'*+-.^_`|~"
#define BLANKS " \t"
#define NUMBER_DIGITS 15

typedef int start_parser(struct head *head, char *line, struct error *err);

void head_reset(struct head *head)
{
    evhttp_clear_headers(&head->fields);
    free(head->start);
    free(head->path);
    free(head->user);
    *head = (struct head){ 0 };
    TAILQ_INIT(&head->fields);
}

static bool same(const char *a, const char *b)
{
    return evutil_ascii_strcasecmp(a, b) == 0;
}

static bool is_token(const char *text)
{
    return text[0] && !text[strspn(text, TOKEN)];
}

static bool parse_version(struct head *head, const char *text)
{
    head->old = str_equal(text, "HTTP/1.0");
    return head->old || str_equal(text, "HTTP/1.1");
}

static int usual_port(const struct head *head)
{
    return head->is_https ? 443 : 80;
}

static int take_url(struct head *head, const struct evhttp_uri *url, struct error *err)
{
    const char *scheme = evhttp_uri_get_scheme(url), *host = evhttp_uri_get_host(url);
    const char *path = evhttp_uri_get_path(url), *query = evhttp_uri_get_query(url);
    int port = evhttp_uri_get_port(url);

    if (!scheme || !host || !(same(scheme, "http") || same(scheme, "https")))
        return error_set(err, EINVAL, HEAD_NOT_FOR_PROXY);
    head->is_https = same(scheme, "https");
    head->user = evhttp_uri_get_userinfo(url) ? must_strdup(evhttp_uri_get_userinfo(url)) : NULL;
    head->path =
        must_printf("%s%s%s", path && path[0] ? path : "/", query ? "?" : "", query ? query : "");
    AUTO_FREE char *target = must_printf("%s:%d", host, port < 0 ? usual_port(head) : port);
    return host_parse_target(target, &head->target, err);
}

static int parse_request_start(struct head *head, char *line, struct error *err)
{
    const char *method = strsep(&line, " "), *target = strsep(&line, " ");

    if (!line || !is_token(method) || strchr(target, '\t') || !parse_version(head, line))
        return error_set(err, EINVAL, "the first line is not METHOD TARGET HTTP/1.1");
    head->start = must_strdup(method);
    if (str_equal(method, "CONNECT"))
        return host_parse_target(target, &head->target, err);
    if (target[0] == '/') {
        head->path = must_strdup(target);
        return 0;
    }
    struct evhttp_uri *url = evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);
    if (!url)
        return error_set(err, EINVAL, "the URL is malformed");
    int r = take_url(head, url, err);
    evhttp_uri_free(url);
    return r;
}

static int parse_response_start(struct head *head, char *line, struct error *err)
{
    const char *version = strsep(&line, " ");

    if (!line || !parse_version(head, version) || strspn(line, DIGITS) != 3 || line[0] == '0' ||
        (line[3] && line[3] != ' '))
        return error_set(err, EINVAL, "the first line is not HTTP/1.1 CODE REASON");
    head->status = (int)strtol(line, NULL, 10);
    head->start = must_strdup(line);
    return 0;
}

static int parse_length(struct head *head, const char *value, struct error *err)
{
    size_t digits = strspn(value, DIGITS);
    uint64_t length = strtoull(value, NULL, 10);

    if (digits == 0 || digits > NUMBER_DIGITS || value[digits])
        return error_set(err, EINVAL, "Content-Length is not a number of up to %d digits",
                         NUMBER_DIGITS);
    if (head->framing == FRAMING_CHUNKED || (head->framing && head->length != length))
        return error_set(err, EINVAL, "the body has two lengths");
    head->framing = FRAMING_LENGTH;
    head->length = length;
    return 0;
}

static int parse_encoding(struct head *head, const char *value, struct error *err)
{
    if (!same(value, "chunked") || head->old)
        return error_set(err, EINVAL, "the only Transfer-Encoding is HTTP/1.1's chunked");
    if (head->framing)
        return error_set(err, EINVAL, "the body has two lengths");
    head->framing = FRAMING_CHUNKED;
    return 0;
}

static int parse_field(struct head *head, char *value, struct error *err)
{
    const char *name = strsep(&value, ":");

    if (++head->field_count > HEAD_FIELDS)
        return error_set(err, EMSGSIZE, "a head has at most %d fields", HEAD_FIELDS);
    if (!value || !is_token(name))
        return error_set(err, EINVAL, "a field is not NAME: VALUE");
    value += strspn(value, BLANKS);
    for (size_t end = strlen(value); end > 0 && strchr(BLANKS, value[end - 1]); end--)
        value[end - 1] = '\0';
    if (same(name, "Content-Length"))
        return parse_length(head, value, err);
    if (same(name, "Transfer-Encoding"))
        return parse_encoding(head, value, err);
    if (evhttp_add_header(&head->fields, name, value) < 0)
        return error_set(err, EINVAL, "a field is malformed");
    return 0;
}

static int add_line(struct head *head, const char *line, size_t size, start_parser *parse_start,
                    struct error *err)
{
    head->bytes += size + 2;
    if (head->bytes > HEAD_BYTES)
        return error_set(err, EMSGSIZE, "a head has at most %d bytes", HEAD_BYTES);
    for (size_t i = 0; i < size; i++)
        if (((unsigned char)line[i] < ' ' && line[i] != '\t') || line[i] == 0x7f)
            return error_set(err, EINVAL, "the head holds a control character");
    if (size == 0)
        return head->start != NULL; /* empty lines may come before the first */
    AUTO_FREE char *copy = must_strdup(line);
    return head->start ? parse_field(head, copy, err) : parse_start(head, copy, err);
}

int head_add_request_line(struct head *head, const char *line, size_t size, struct error *err)
{
    return add_line(head, line, size, parse_request_start, err);
}

int head_add_response_line(struct head *head, const char *line, size_t size, struct error *err)
{
    return add_line(head, line, size, parse_response_start, err);
}

static bool list_has(const char *list, const char *word)
{
    while (*list) {
        size_t length = strcspn(list, "," BLANKS);

        if (length == strlen(word) && evutil_ascii_strncasecmp(list, word, length) == 0)
            return true;
        list += length + strspn(list + length, "," BLANKS);
    }
    return false;
}

static bool connection_lists(const struct head *head, const char *word)
{
    const struct evkeyval *field;

    TAILQ_FOREACH (field, &head->fields, next)
        if (list_has("Connection Proxy-Connection", field->key) && list_has(field->value, word))
            return true;
    return false;
}

bool head_wants_close(const struct head *head)
{
    return head->old || connection_lists(head, "close");
}

bool head_has_body(const struct head *request)
{
    return request->framing == FRAMING_CHUNKED || request->length > 0;
}

bool head_is_for_websocket(const struct head *head)
{
    const char *upgrade = evhttp_find_header(&head->fields, "Upgrade");

    return upgrade && same(upgrade, "websocket") && connection_lists(head, "Upgrade");
}

bool head_passes_on(const struct head *head, const char *name)
{
    static const char ours[] = "Host Connection Keep-Alive Proxy-Connection Proxy-Authorization "
                               "Proxy-Authenticate TE Trailer Upgrade";

    return !list_has(ours, name) && !connection_lists(head, name);
}

void head_set_field(struct head *head, const char *name, const char *value)
{
    while (evhttp_remove_header(&head->fields, name) == 0)
        continue;
    if (value)
        evhttp_add_header(&head->fields, name, value);
}

static void write_fields(const struct head *head, enum head_end then, struct evbuffer *out)
{
    static const char *const ends[] = { [THEN_CLOSE] = "Connection: close\r\n",
                                        [THEN_KEEP] = "",
                                        [THEN_WEBSOCKET] =
                                            "Connection: Upgrade\r\nUpgrade: websocket\r\n" };
    const struct evkeyval *field;

    TAILQ_FOREACH (field, &head->fields, next)
        if (head_passes_on(head, field->key))
            evbuffer_add_printf(out, "%s: %s\r\n", field->key, field->value);
    if (head->framing == FRAMING_LENGTH)
        evbuffer_add_printf(out, "Content-Length: %" PRIu64 "\r\n", head->length);
    if (head->framing == FRAMING_CHUNKED)
        evbuffer_add_printf(out, "Transfer-Encoding: chunked\r\n");
    evbuffer_add_printf(out, "%s\r\n", ends[then]);
}

static void write_credentials(const struct upstream *upstream, struct evbuffer *out)
{
    if (upstream && upstream->credentials)
        evbuffer_add_printf(out, "Proxy-Authorization: Basic %s\r\n", upstream->credentials);
}

void head_write_request(const struct head *head, const struct upstream *upstream,
                        enum head_end then, struct evbuffer *out)
{
    char target[HOST_TEXT_SIZE];
    const char *host = head->target.port == usual_port(head) ? head->target.name : target;

    host_format(&head->target, target);
    evbuffer_add_printf(out, "%s %s%s%s HTTP/1.%d\r\nHost: %s\r\n", head->start,
                        upstream ? "http://" : "", upstream ? host : "", head->path, !head->old,
                        host);
    write_credentials(upstream, out);
    if (head->wants_identity)
        evbuffer_add_printf(out, "Accept-Encoding: identity\r\n");
    write_fields(head, then, out);
}

void head_write_connect(const struct host *target, const struct upstream *upstream,
                        struct evbuffer *out)
{
    char text[HOST_TEXT_SIZE];

    host_format(target, text);
    evbuffer_add_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", text, text);
    write_credentials(upstream, out);
    evbuffer_add_printf(out, "\r\n");
}

void head_write_response(const struct head *head, enum head_end then, struct evbuffer *out)
{
    evbuffer_add_printf(out, "HTTP/1.1 %s\r\n", head->start);
    write_fields(head, then, out);
}

int64_t head_chunk_size(const char *line)
{
    size_t digits = strspn(line, DIGITS "abcdefABCDEF");
    char after = line[digits + strspn(line + digits, BLANKS)];

    if (digits == 0 || digits > NUMBER_DIGITS || (after && after != ';'))
        return -1;
    return strtoll(line, NULL, 16);
}
