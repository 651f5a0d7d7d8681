/* The moment at which a launch is given up, with the test in the worker's place. */
#include "daemon/server/jails/jail.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

static bool may_have_run(bool announced_first)
{
    struct event_base *base = must(event_base_new());
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
    struct jail jail = { .control_fd = pair[0],
                         .on_control = evtimer_new(base, NULL, NULL),
                         .pipes = { -1, -1, -1 } };
    assert_int_equal(message_send(pair[1], MESSAGE_CONFINED, NULL, 0, pair, 1), 0);
    if (announced_first)
        assert_int_equal(message_send(pair[1], MESSAGE_EXECUTING, NULL, 0, NULL, 0), 0);
    jail_call_off(&jail);
    assert_int_equal(message_send(pair[1], MESSAGE_EXECUTING, NULL, 0, NULL, 0), -EPIPE);
    assert_int_equal(close(jail.pipes[0]), 0); /* what a tool may have written is not lost */

    event_free(jail.on_control);
    event_base_free(base);
    close(pair[0]);
    close(pair[1]);
    return jail.facts.may_have_run;
}

static void an_unread_announcement_counts_and_a_later_one_fails(UNUSED void **state)
{
    assert_true(may_have_run(true));
    assert_false(may_have_run(false));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unread_announcement_counts_and_a_later_one_fails),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
