#include "client/base/link.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#define SAY(text) assert_int_equal(write_all(peer, text, sizeof(text) - 1), 0)

static struct link *ours;
static int peer;
static struct error err;

static int connect_pair(UNUSED void **state)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        return -1;
    ours = link_new(ends[0]);
    peer = ends[1];
    return 0;
}

static int close_pair(UNUSED void **state)
{
    link_free(ours);
    fd_close(&peer);
    return 0;
}

/* `n` is the reply's "n"; 0 stands for no reply. */
static void expect_reply(int result, int n)
{
    json_auto_t *reply = NULL;

    assert_int_equal(link_receive(ours, false, &reply, &err), result);
    assert_int_equal(reply != NULL, n != 0);
    assert_int_equal(json_integer_value(json_object_get(reply, "n")), n);
}

static void replies_may_be_split_or_joined(UNUSED void **state)
{
    expect_reply(1, 0);
    SAY("{\"continues\":true,\"parameters\":{\"n\":1}}\0"
        "{\"continues\":true,\"parameters\":{\"n\":2}}\0{\"parame");
    expect_reply(1, 1);
    expect_reply(1, 2);
    expect_reply(1, 0);
    SAY("ters\":{\"n\":3}}\0");
    expect_reply(0, 3);
}

static void a_reply_may_outgrow_the_buffer(UNUSED void **state)
{
    char blanks[4096];

    memset(blanks, ' ', sizeof(blanks));
    for (int i = 0; i < 100; i++) {
        assert_int_equal(write_all(peer, blanks, sizeof(blanks)), 0);
        expect_reply(1, 0);
    }
    SAY("{\"parameters\":{\"n\":1,\"text\":\"\\u0000\"}}\0");
    expect_reply(0, 1);
}

static void errors_become_codes(UNUSED void **state)
{
    SAY("{\"error\":\"io.tooljail.Supervisor.Busy\",\"parameters\":{\"message\":\"full\"}}\0"
        "{\"error\":\"org.example.Other\"}\0[]\0{\"parameters\":1}\0{\"half");
    fd_close(&peer);
    expect_reply(-EAGAIN, 0);
    assert_string_equal(err.message, "full");
    expect_reply(-EIO, 0);
    assert_string_equal(err.message, "org.example.Other");
    expect_reply(-EPROTO, 0);
    expect_reply(-EPROTO, 0);
    expect_reply(-ECONNRESET, 0);
}

static void a_refusal_before_a_hang_up_is_heard(UNUSED void **state)
{
    SAY("{\"error\":\"io.tooljail.Supervisor.NotPermitted\"}\0");
    fd_close(&peer);
    assert_int_equal(link_send(ours, "List", NULL, false, NULL, 0, &err), -EPERM);
    assert_int_equal(link_send(ours, "List", NULL, false, NULL, 0, &err), -ECONNRESET);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(replies_may_be_split_or_joined, connect_pair, close_pair),
        cmocka_unit_test_setup_teardown(a_reply_may_outgrow_the_buffer, connect_pair, close_pair),
        cmocka_unit_test_setup_teardown(errors_become_codes, connect_pair, close_pair),
        cmocka_unit_test_setup_teardown(a_refusal_before_a_hang_up_is_heard, connect_pair,
                                        close_pair),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
