#include "egress/tls/leg.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

/* Closing a socket that has unread bytes resets its peer. */
static void test_a_reset_never_turns_into_a_clean_end(UNUSED void **state)
{
    for (int is_reset = 0; is_reset <= 1; is_reset++) {
        int pair[2];
        char byte;

        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
        struct leg leg = { .fd = pair[0] };
        assert_int_equal(leg_write(&leg, "a", is_reset), is_reset);
        close(pair[1]);
        for (int i = 0; i < 2; i++)
            assert_int_equal(leg_read(&leg, &byte, 1), is_reset ? -ECONNRESET : 0);
        leg_close(&leg);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(
        test_a_reset_never_turns_into_a_clean_end) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
