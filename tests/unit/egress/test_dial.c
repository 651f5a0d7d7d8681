/* The name server and the upstream proxy are sockets of the test's own, which never answer. */
#include "egress/dial.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>

#include <cmocka.h>

static struct server server = { .rules.routes_fd = -1 };

/* Gives its ADDRESS:PORT. It stays open. */
static char *open_silent(int type)
{
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);

    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }),
                     0);
    if (type == SOCK_STREAM)
        assert_int_equal(listen(fd, 1), 0);
    return must_printf("127.0.0.1:%u", ntohs(address.sin_port));
}

static void on_done(UNUSED void *data)
{
    event_base_loopbreak(server.base);
}

static bool connects(const struct host *target)
{
    struct dial dial = { .server = &server, .done = on_done, .fd = -1 };

    dial_start(&dial, target);
    event_base_dispatch(server.base);
    bool is_connected = dial.fd >= 0;
    dial_stop(&dial);
    return is_connected;
}

static void test_a_full_resolver_does_not_skip_the_address_check(UNUSED void **state)
{
    AUTO_FREE char *upstream = open_silent(SOCK_STREAM);
    AUTO_STRV struct strv servers = { 0 };
    struct host target;
    struct error err;

    server.base = must(event_base_new());
    strv_take(&servers, open_silent(SOCK_DGRAM));
    strv_add(&server.rules.grants.hosts, "a.test");
    assert_int_equal(resolver_new(server.base, &servers, &server.resolver, &err), 0);
    assert_int_equal(host_parse(upstream, &server.rules.upstream.host, &err), 0);
    assert_int_equal(host_parse("a.test:443", &target, &err), 0);
    assert_true(connects(&target));

    struct event *done = must(event_new(server.base, -1, 0, NULL, NULL));
    for (bool is_full = false; !is_full;) {
        struct lookup *lookup = lookup_start(server.resolver, "a.test", done);
        is_full = lookup->was_refused;
        lookup_release(lookup);
    }
    event_free(done);
    assert_false(connects(&target));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_full_resolver_does_not_skip_the_address_check),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
