#include "daemon/server/log/ids.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define LIMIT 128

static void add(struct used_ids *ids, uid_t uid, int number, uint64_t age_seconds)
{
    struct record record = { .uid = uid, .at_usec = realtime_usec() - age_seconds * USEC_PER_SEC };

    snprintf(record.id, sizeof(record.id), "%d", number);
    used_ids_add(ids, &record, 0);
}

static int fill(struct used_ids *ids, uid_t uid)
{
    int count = 0;

    while (used_ids_has_room(ids, uid))
        add(ids, uid, count++, 100);
    return count;
}

static void test_window_and_bounds(UNUSED void **state)
{
    struct used_ids ids;

    used_ids_init(&ids);
    ids.limit = LIMIT;
    ids.window_usec = 600 * USEC_PER_SEC;
    add(&ids, 1, -1, 601);
    assert_null(used_ids_find(&ids, 1, "-1"));

    /* A uid that fills the table loses none of its ids, and leaves room for others. */
    assert_int_equal(fill(&ids, 1), LIMIT);
    assert_non_null(used_ids_find(&ids, 1, "0"));
    assert_null(used_ids_find(&ids, 2, "0"));
    assert_int_equal(fill(&ids, 2), LIMIT / 64);
    for (uid_t uid = 3; uid < 1000; uid++)
        fill(&ids, uid);
    assert_int_equal(ids.count, 2 * LIMIT);

    ids.window_usec = 99 * USEC_PER_SEC;
    assert_null(used_ids_find(&ids, 1, "0"));
    assert_true(used_ids_has_room(&ids, 1));
    assert_int_equal(ids.count, 0);
    assert_null(ids.owners);
    used_ids_done(&ids);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_window_and_bounds) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
