#include "daemon/server/admission/queue.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TICKETS 200

static struct ticket tickets[TICKETS];
static size_t issued;

static int join(uid_t uid, const char *tenant, struct budget budget)
{
    struct account *caller = account_of_caller(uid);
    struct ticket *ticket = &tickets[issued++];
    struct error err;

    *ticket = (struct ticket){ .tenant = account_of_tenant(caller, tenant) };
    account_unref(caller);
    account_set_budget(ticket->tenant, &budget);
    return queue_join(ticket, &err);
}

/* How many of the next `turns` go to the account of this name, a tenant or a caller. */
static int turns_of(const char *name, int turns)
{
    int won = 0;

    while (turns-- > 0) {
        struct ticket *ticket = queue_next();
        assert_non_null(ticket);
        won +=
            str_equal(ticket->tenant->name, name) || str_equal(ticket->tenant->parent->name, name);
        queue_leave(ticket);
    }
    return won;
}

static int everything_is_given_back(void **state UNUSED)
{
    while (issued > 0) {
        queue_leave(&tickets[--issued]);
        account_unref(tickets[issued].tenant);
    }
    const struct account *host = account_host();
    return !host->children && host->running == 0 && host->queued == 0 ? 0 : -1;
}

static void turns_follow_the_weights(void **state UNUSED)
{
    for (int i = 0; i < 80; i++) {
        join(1, "heavy", (struct budget){ .weight = 300 });
        join(1, "light", (struct budget){ .weight = 100 });
    }
    assert_in_range(turns_of("tenant-heavy", 80), 59, 61);
}

static void a_newcomer_goes_before_a_flood(void **state UNUSED)
{
    for (int i = 0; i < 44; i++)
        join(1, "flood", (struct budget){ .weight = 100 });
    assert_int_equal(turns_of("tenant-flood", 4), 4);
    join(1, "quiet", (struct budget){ .weight = 100 });
    assert_int_equal(turns_of("tenant-quiet", 1), 1);
}

static void newcomers_cannot_starve_a_waiting_tenant(void **state UNUSED)
{
    int won = 0;

    for (int i = 0; i < 40; i++)
        join(1, "patient", (struct budget){ .weight = 100 });
    for (int i = 0; i < 40; i++) {
        AUTO_FREE char *name = must_printf("new%d", i);
        join(1, name, (struct budget){ .weight = 100 });
        won += turns_of("tenant-patient", 2);
    }
    assert_int_equal(won, 40);
}

static void invented_tenants_win_no_turns_from_another_caller(void **state UNUSED)
{
    for (int i = 0; i < 60; i++) {
        AUTO_FREE char *name = must_printf("t%d", i);
        join(1, name, (struct budget){ .weight = 100 });
        join(2, "only", (struct budget){ .weight = 100 });
    }
    assert_int_equal(turns_of("uid-2", 60), 30);
}

static void a_queue_holds_its_budget_and_no_more(void **state UNUSED)
{
    struct budget budget = { .weight = 100, .running = 1, .queued = 2 };

    assert_int_equal(join(1, "a", budget), 0);
    assert_non_null(queue_next());
    assert_int_equal(join(1, "a", budget), 0);
    assert_int_equal(join(1, "a", budget), 0);
    assert_int_equal(join(1, "a", budget), -EAGAIN);
    assert_null(queue_next());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(turns_follow_the_weights, everything_is_given_back),
        cmocka_unit_test_teardown(a_newcomer_goes_before_a_flood, everything_is_given_back),
        cmocka_unit_test_teardown(newcomers_cannot_starve_a_waiting_tenant,
                                  everything_is_given_back),
        cmocka_unit_test_teardown(invented_tenants_win_no_turns_from_another_caller,
                                  everything_is_given_back),
        cmocka_unit_test_teardown(a_queue_holds_its_budget_and_no_more, everything_is_given_back),
    };

    account_host_init(-1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
