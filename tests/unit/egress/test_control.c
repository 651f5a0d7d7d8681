/* Which connections outlast a change of the grants. None of them sends a byte. */
#include "egress/connection.h"
#include "egress/control.h"
#include "proto/message.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

static struct server server = { .rules.routes_fd = -1 };
static int supervisor_fd;

static int set_up(UNUSED void **state)
{
    struct error err;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) < 0)
        return -1;
    supervisor_fd = dup2(pair[0], 100);
    dup2(pair[1], EGRESS_CONTROL_FD);
    server.base = must(event_base_new());
    return control_listen(&server, &err);
}

static struct host parse(const char *text)
{
    struct host host;
    struct error err;

    assert_int_equal(host_parse(text, &host, &err), 0);
    return host;
}

/* `address` and `rule` may be NULL. */
static void send_grants(const char *host, const char *address, const char *rule)
{
    AUTO_GRANTS struct grants grants = { 0 };
    struct pack pack = { 0 };

    strv_add(&grants.hosts, host);
    if (address)
        strv_add(&grants.hosts, address);
    if (rule)
        strv_add(&grants.requests, rule);
    grants_pack(&grants, true, &pack);
    AUTO_FREE char *bytes = pack.data;
    assert_int_equal(message_send(supervisor_fd, 0, bytes, pack.size, NULL, 0), 0);
}

static bool lasts(const char *host, const char *address, const char *rule)
{
    send_grants(host, address, rule);
    event_base_loop(server.base, EVLOOP_NONBLOCK);
    return server.connections == 1;
}

static struct connection *dialed(void)
{
    struct connection *connection = connection_new(&server, -1);

    connection->is_dialed = true;
    connection->dial.server = &server;
    connection->dial.target = parse("a.test:80");
    return connection;
}

static void test_a_change_is_heard_before_the_loop_comes_round(UNUSED void **state)
{
    struct host target = parse("new.test:80");

    send_grants("new.test", NULL, NULL);
    assert_false(grants_reach(&server.rules.grants, &target));
    control_catch_up(&server);
    assert_true(grants_reach(&server.rules.grants, &target));
    event_base_loop(server.base, EVLOOP_NONBLOCK);
}

static void test_an_opened_connection_ends_with_its_host(UNUSED void **state)
{
    struct connection *connection = connection_new(&server, -1);

    connection->is_opened = true;
    connection->opened = parse("a.test:443");
    assert_true(lasts("a.test", NULL, NULL));
    assert_false(lasts("b.test", NULL, NULL));
}

static void test_a_name_ends_with_the_grant_of_its_private_address(UNUSED void **state)
{
    struct connection *connection = dialed();

    connection->dial.addresses[connection->dial.count++] = parse("10.0.0.5").address;
    assert_true(lasts("a.test", "10.0.0.5", NULL));
    assert_false(lasts("a.test", NULL, NULL));
}

static void test_a_path_that_was_never_normalised_meets_no_new_rule(UNUSED void **state)
{
    struct connection *connection = dialed();

    connection->purpose = FOR_HTTP;
    connection->is_in_request = true;
    connection->request.start = must_strdup("GET");
    connection->request.path = must_strdup("/docs/../admin");
    assert_true(lasts("a.test", NULL, NULL));
    assert_false(lasts("a.test", NULL, "GET a.test/docs/*"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_change_is_heard_before_the_loop_comes_round),
        cmocka_unit_test(test_an_opened_connection_ends_with_its_host),
        cmocka_unit_test(test_a_name_ends_with_the_grant_of_its_private_address),
        cmocka_unit_test(test_a_path_that_was_never_normalised_meets_no_new_rule),
    };

    return cmocka_run_group_tests(tests, set_up, NULL);
}
