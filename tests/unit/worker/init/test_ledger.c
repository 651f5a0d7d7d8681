/* Each part of a process's time is counted once, in whatever order the looks meet its end. */
#include "worker/init/ledger.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void see(struct ledger *ledger, struct member *member, int64_t own, int64_t of_children)
{
    struct member before = *member;

    member->own.user_usec = own;
    member->of_children.user_usec = of_children;
    ledger_note_seen(ledger, member, &before);
}

static int64_t settle(struct ledger *ledger)
{
    ledger_settle(ledger);
    assert_int_equal(ledger->used.system_usec, 0);
    return ledger->used.user_usec;
}

static void test_a_child_that_is_waited_for_adds_only_what_was_unseen(void **state UNUSED)
{
    struct member parent = { 0 }, child = { 0 };
    struct ledger ledger = { 0 };

    see(&ledger, &parent, 1, 0);
    see(&ledger, &child, 100, 0);
    assert_int_equal(settle(&ledger), 101);
    see(&ledger, &parent, 1, 120);
    ledger_note_gone(&ledger, &child);
    assert_int_equal(settle(&ledger), 121);

    ledger_note_reaped(&ledger, (struct cpu_time){ .user_usec = 125 });
    ledger_note_gone(&ledger, &parent);
    assert_int_equal(settle(&ledger), 125);
}

static void test_a_parent_that_was_read_before_it_waited(void **state UNUSED)
{
    struct member parent = { 0 }, child = { 0 };
    struct ledger ledger = { 0 };

    see(&ledger, &child, 100, 0);
    settle(&ledger);
    ledger_note_gone(&ledger, &child);
    assert_int_equal(settle(&ledger), 100);
    see(&ledger, &parent, 0, 120);
    assert_int_equal(settle(&ledger), 120);
}

static void test_a_child_that_nobody_waits_for_stays_counted(void **state UNUSED)
{
    struct member parent = { 0 }, child = { 0 };
    struct ledger ledger = { 0 };

    see(&ledger, &child, 100, 0);
    settle(&ledger);
    ledger_note_gone(&ledger, &child);
    settle(&ledger);
    assert_int_equal(settle(&ledger), 100);
    see(&ledger, &parent, 0, 30); /* another child's */
    assert_int_equal(settle(&ledger), 130);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_child_that_is_waited_for_adds_only_what_was_unseen),
        cmocka_unit_test(test_a_parent_that_was_read_before_it_waited),
        cmocka_unit_test(test_a_child_that_nobody_waits_for_stays_counted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
