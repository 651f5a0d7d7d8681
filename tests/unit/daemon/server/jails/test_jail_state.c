#include "daemon/server/jails/jail_state.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define REFUSED (-1)

/* A well-formed message of this type. Its body lasts until the next is made. */
static struct message make(enum message_type type, enum failure_kind kind)
{
    static union {
        struct failure failure;
        struct exit_report report;
    } body;
    int fd_count = type == MESSAGE_CONFINED   ? 4
                   : type == MESSAGE_TERMINAL ? 2
                                              : type == MESSAGE_PROXY;
    struct message message = { .type = type, .body = (char *)&body };

    for (int i = 0; i < MESSAGE_FDS; i++)
        message.fds[i] = i < fd_count ? 0 : -1;
    body.failure.kind = kind;
    if (type == MESSAGE_CONFINED)
        message.size = sizeof(struct confinement);
    if (type == MESSAGE_FAILED)
        message.size = sizeof(struct failure);
    if (type == MESSAGE_ENDED)
        message.size = sizeof(struct exit_report);
    return message;
}

static int after(enum jail_state from, struct message message)
{
    enum jail_state state = from;

    if (jail_state_accept(&state, &message))
        return state;
    assert_int_equal(state, from);
    return REFUSED;
}

static void a_call_goes_through_its_states(UNUSED void **state)
{
    assert_int_equal(after(JAIL_BUILDING, make(MESSAGE_PROXY, 0)), JAIL_BUILDING);
    assert_int_equal(after(JAIL_BUILDING, make(MESSAGE_CONFINED, 0)), JAIL_CONFINED);
    assert_int_equal(after(JAIL_CONFINED, make(MESSAGE_TERMINAL, 0)), JAIL_CONFINED);
    assert_int_equal(after(JAIL_CONFINED, make(MESSAGE_EXECUTING, 0)), JAIL_EXECUTING);
    assert_int_equal(after(JAIL_EXECUTING, make(MESSAGE_STARTED, 0)), JAIL_RUNNING);
    assert_int_equal(after(JAIL_RUNNING, make(MESSAGE_ENDED, 0)), JAIL_OVER);
    assert_int_equal(after(JAIL_CONFINED, make(MESSAGE_OPENED, 0)), JAIL_OPEN);
    assert_int_equal(after(JAIL_OPEN, make(MESSAGE_ENDED, 0)), JAIL_OVER);
}

static void a_stage_is_waited_for_before_anything_runs(UNUSED void **state)
{
    assert_int_equal(after(JAIL_BUILDING, make(MESSAGE_WAITING, 0)), JAIL_BUILDING);
    assert_int_equal(after(JAIL_BUILDING, make(MESSAGE_WAITED, 0)), JAIL_BUILDING);
    assert_int_equal(after(JAIL_CHORE, make(MESSAGE_WAITING, 0)), JAIL_CHORE);
    assert_int_equal(after(JAIL_CHORE, make(MESSAGE_WAITED, 0)), JAIL_CHORE);
    assert_int_equal(after(JAIL_CHORE, make(MESSAGE_STARTED, 0)), JAIL_CHORE);
    assert_int_equal(after(JAIL_CHORE, make(MESSAGE_ENDED, 0)), JAIL_OVER);
}

static void nothing_else_is_taken_in_any_state(UNUSED void **state)
{
    int taken = 0;

    for (enum jail_state from = JAIL_PREPARED; from <= JAIL_OVER; from++)
        for (int type = 0; type <= MESSAGE_RECHECK + 1; type++)
            taken += type != MESSAGE_FAILED && after(from, make(type, 0)) != REFUSED;
    assert_int_equal(taken, 14);
}

static void no_failure_can_take_back_a_call_that_ran(UNUSED void **state)
{
    for (int kind = FAILURE_SETUP; kind <= FAILURE_EXEC + 1; kind++) {
        int before_exec = kind < FAILURE_EXEC ? JAIL_OVER : REFUSED;
        assert_int_equal(after(JAIL_PREPARED, make(MESSAGE_FAILED, kind)), before_exec);
        assert_int_equal(after(JAIL_BUILDING, make(MESSAGE_FAILED, kind)), before_exec);
        assert_int_equal(after(JAIL_CONFINED, make(MESSAGE_FAILED, kind)), before_exec);
        assert_int_equal(after(JAIL_EXECUTING, make(MESSAGE_FAILED, kind)),
                         kind == FAILURE_EXEC ? JAIL_OVER : REFUSED);
        assert_int_equal(after(JAIL_RUNNING, make(MESSAGE_FAILED, kind)), REFUSED);
        assert_int_equal(after(JAIL_OPEN, make(MESSAGE_FAILED, kind)), REFUSED);
        assert_int_equal(after(JAIL_OVER, make(MESSAGE_FAILED, kind)), REFUSED);
    }
}

static void a_message_must_be_whole(UNUSED void **state)
{
    struct message short_body = make(MESSAGE_ENDED, 0), no_listener = make(MESSAGE_CONFINED, 0);

    short_body.size--;
    no_listener.fds[CONFINED_FD_LISTENER] = -1;
    assert_int_equal(after(JAIL_RUNNING, short_body), REFUSED);
    assert_int_equal(after(JAIL_BUILDING, no_listener), REFUSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_goes_through_its_states),
        cmocka_unit_test(a_stage_is_waited_for_before_anything_runs),
        cmocka_unit_test(nothing_else_is_taken_in_any_state),
        cmocka_unit_test(no_failure_can_take_back_a_call_that_ran),
        cmocka_unit_test(a_message_must_be_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
