#include "daemon/server/sessions/saved.h"
#include "proto/command_spec.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <unistd.h>

#include <cmocka.h>

/* An upgrade hands these to the next release's server. If one changes, SESSION_VERSION has to, and
 * the new server has to go on reading the old form. */
static void what_an_open_session_holds_has_not_changed(void **state UNUSED)
{
    assert_int_equal(SESSION_VERSION, 3);
    assert_int_equal(sizeof(struct saved_session), 456960);
    assert_int_equal(sizeof(struct saved_command), 1472);
    assert_int_equal(sizeof(struct job_news), 5568);
    assert_int_equal(sizeof(struct job_order), 32);
    assert_int_equal(sizeof(struct command_numbers), 32);
    assert_int_equal(MESSAGE_ENDED, 12);
    assert_int_equal(JOB_RECALL_ENDED, 110);
    assert_int_equal(JOB_MEMORY, 111);
    assert_int_equal(sizeof(struct memory_news), 80);
    assert_int_equal(STOP_IDLE, 6);
    assert_int_equal(LIMIT_OUTPUT, 8);
    assert_int_equal(LAPSE_LIFTED, 3);
}

static void the_state_of_another_version_is_refused(void **state UNUSED)
{
    struct saved first, second;
    struct error err;

    assert_int_equal(saved_new(&first, &err), 0);
    first.session->last_job = 7;
    assert_int_equal(saved_open(&second, dup(first.fd), &err), 0);
    assert_int_equal(second.session->last_job, 7);
    saved_done(&second);

    first.session->version++;
    assert_int_equal(saved_open(&second, dup(first.fd), &err), -EPROTONOSUPPORT);
    saved_done(&second);
    saved_done(&first);
}

static void commands_have_a_bounded_number_of_places(void **state UNUSED)
{
    struct saved saved;
    struct error err;

    assert_int_equal(saved_new(&saved, &err), 0);
    for (size_t i = 0; i < SAVED_COMMANDS_MAX; i++)
        saved_find_room(&saved)->state = SAVED_RUNNING;
    assert_null(saved_find_room(&saved));
    saved_free_command(&saved, &saved.session->commands[9]);
    assert_ptr_equal(saved_find_room(&saved), &saved.session->commands[9]);
    saved_done(&saved);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_an_open_session_holds_has_not_changed),
        cmocka_unit_test(the_state_of_another_version_is_refused),
        cmocka_unit_test(commands_have_a_bounded_number_of_places),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
