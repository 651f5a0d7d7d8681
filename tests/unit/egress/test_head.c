#include "egress/head.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define GET "GET http://a.test/ HTTP/1.1\n"

static struct head head;

/* Lines end in \n. Returns what the last line that was taken gave. */
static int parse(const char *text, bool request)
{
    AUTO_FREE char *copy = must_strdup(text);
    struct error err;
    int r = 0;

    head_reset(&head);
    for (char *rest = copy, *line; r == 0 && (line = strsep(&rest, "\n"));)
        r = request ? head_add_request_line(&head, line, strlen(line), &err)
                    : head_add_response_line(&head, line, strlen(line), &err);
    return r;
}

static void assert_rewritten(const char *text, bool request, const char *expected)
{
    struct evbuffer *out = evbuffer_new();

    assert_int_equal(parse(text, request), 1);
    if (request)
        head_write_request(&head, NULL, THEN_CLOSE, out);
    else
        head_write_response(&head, THEN_KEEP, out);
    evbuffer_add(out, "", 1);
    assert_string_equal((const char *)evbuffer_pullup(out, -1), expected);
    evbuffer_free(out);
}

static void test_heads_are_written_anew(UNUSED void **state)
{
    assert_rewritten("\nPUT http://A.test.:81?q=[1] HTTP/1.1\nhost: b.test\nHost: c.test\n"
                     "Connection: x-hop, content-length\nX-Hop: 1\nProxy-Authorization: s\n"
                     "Upgrade: h2c\ncontent-length: 03\nAccept: \t*/* \n",
                     true,
                     "PUT /?q=[1] HTTP/1.1\r\nHost: a.test:81\r\nAccept: */*\r\n"
                     "Content-Length: 3\r\nConnection: close\r\n\r\n");
    assert_rewritten("GET http://[::1]/a%2fb HTTP/1.0\n", true,
                     "GET /a%2fb HTTP/1.0\r\nHost: [::1]\r\nConnection: close\r\n\r\n");
    assert_rewritten("HTTP/1.1 200 OK\nConnection: close\nTransfer-Encoding: Chunked\nA:\n", false,
                     "HTTP/1.1 200 OK\r\nA: \r\nTransfer-Encoding: chunked\r\n\r\n");
}

static void test_malformed_heads(UNUSED void **state)
{
    static const char *const requests[] = {
        "GET\n",
        "GET * HTTP/1.1\n",
        "GET  http://a.test/ HTTP/1.1\n",
        "GET http://a.test/ HTTP/2.0\n",
        "GET http://a.test/\ta HTTP/1.1\n",
        "GET ftp://a.test/ HTTP/1.1\n",
        "GET http://a.test@b.test@c.test/ HTTP/1.1\n",
        "GET http://*.a.test/ HTTP/1.1\n",
        "GET http://a.test:0/ HTTP/1.1\n",
        "GET http://a.test:65616/ HTTP/1.1\n",
        "GET http://0x7f.1/ HTTP/1.1\n",
        "CONNECT a.test HTTP/1.1\n",
        GET "A : b\n",
        GET "A: b\n folded\n",
        GET "A: b\rC: d\n",
        GET "Content-Length: -1\n",
        GET "Content-Length: 1, 1\n",
        GET "Content-Length: 1000000000000000\n",
        GET "Content-Length: 1\nContent-Length: 2\n",
        GET "Content-Length: 0\nTransfer-Encoding: chunked\n",
        GET "Transfer-Encoding: chunked\nContent-Length: 0\n",
        GET "Transfer-Encoding: gzip, chunked\n",
        "GET http://a.test/ HTTP/1.0\nTransfer-Encoding: chunked\n",
    };
    static const char *const responses[] = { "HTTP/1.1\n", "HTTP/1.1 20\n", "HTTP/1.1 2000\n",
                                             "HTTP/1.1 099 A\n", "SSH-2.0 200\n" };

    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        if (parse(requests[i], true) != -EINVAL)
            fail_msg("accepted: %s", requests[i]);
    for (size_t i = 0; i < ARRAY_LEN(responses); i++)
        assert_int_equal(parse(responses[i], false), -EINVAL);
}

static void test_limits(UNUSED void **state)
{
    int room = HEAD_BYTES - (int)strlen(GET "\rA: \r\n\r\n");
    AUTO_FREE char *fits = must_printf(GET "A: %0*d\n", room, 0);
    AUTO_FREE char *too_long = must_printf(GET "A: %0*d\n", room + 1, 0);
    char many[sizeof(GET) + sizeof("A:\n") * (HEAD_FIELDS + 1)];
    char *end = stpcpy(many, GET);

    assert_int_equal(parse(fits, true), 1);
    assert_int_equal(parse(too_long, true), -EMSGSIZE);
    for (int i = 0; i < HEAD_FIELDS; i++)
        end = stpcpy(end, "A:\n");
    assert_int_equal(parse(many, true), 1);
    stpcpy(end, "A:\n");
    assert_int_equal(parse(many, true), -EMSGSIZE);
}

static void test_chunk_sizes(UNUSED void **state)
{
    static const char *const bad[] = { "", "-1", " 1", "0x1", "1 2", "g", "1000000000000000" };

    assert_int_equal(head_chunk_size("0"), 0);
    assert_int_equal(head_chunk_size("fF ;a=b"), 255);
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_int_equal(head_chunk_size(bad[i]), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_heads_are_written_anew),
        cmocka_unit_test(test_malformed_heads),
        cmocka_unit_test(test_limits),
        cmocka_unit_test(test_chunk_sizes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
