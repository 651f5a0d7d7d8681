#include "daemon/server/admission/turns.h"

#include "daemon/server/base/loop.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Each writes its letter when its turn comes, and waits again until there are enough letters. */
static struct waiter {
    struct turn turn;
    char letter;
} waiters[40];
static size_t waiter_count, wanted;
static char letters[64];

static void on_turn(void *data)
{
    struct waiter *waiter = data;
    size_t count = strlen(letters);

    if (count >= wanted)
        return;
    letters[count] = waiter->letter;
    turn_wait(&waiter->turn);
}

static struct turn *add(uid_t uid, const char *tenant, char letter)
{
    struct account *caller = account_of_caller(uid);
    struct waiter *waiter = &waiters[waiter_count++];

    *waiter = (struct waiter){
        { LANE_OUTPUT, account_of_tenant(caller, tenant), on_turn, .data = waiter }, letter
    };
    account_unref(caller);
    turn_wait(&waiter->turn);
    return &waiter->turn;
}

static const char *next_turns(size_t count)
{
    memset(letters, 0, sizeof(letters));
    wanted = count;
    for (size_t i = 0; i < waiter_count; i++)
        while (waiters[i].turn.waiting)
            event_base_loop(loop_base, EVLOOP_ONCE);
    while (waiter_count > 0)
        account_unref(waiters[--waiter_count].turn.tenant);
    assert_null(account_host()->children);
    return letters;
}

static void more_streams_gain_a_tenant_nothing(void **state UNUSED)
{
    for (int i = 0; i < 32; i++)
        add(1, "flood", 'f');
    add(1, "quiet", 'q');
    assert_string_equal(next_turns(8), "fqfqfqfq");
}

static void more_tenants_gain_a_caller_nothing(void **state UNUSED)
{
    add(1, "a", 'a');
    add(1, "b", 'b');
    add(1, "c", 'c');
    add(2, "a", '-');
    assert_string_equal(next_turns(8), "a-b-c-a-");
}

static void a_canceled_turn_never_comes(void **state UNUSED)
{
    add(1, "a", '1');
    struct turn *canceled = add(1, "a", 'x'), *alone = add(2, "a", 'x');
    turn_wait(add(1, "a", '2'));
    turn_cancel(canceled);
    turn_cancel(alone);
    turn_cancel(alone);
    assert_string_equal(next_turns(4), "1212");
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(more_streams_gain_a_tenant_nothing),
                                        cmocka_unit_test(more_tenants_gain_a_caller_nothing),
                                        cmocka_unit_test(a_canceled_turn_never_comes) };
    struct error err;

    account_host_init(-1);
    return loop_init(true, &err) < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
