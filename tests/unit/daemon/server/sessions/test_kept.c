#include "daemon/server/sessions/kept.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define WRITTEN_BYTES (400 * KIB)

static struct permit permit;
static struct session session = { .permit = &permit };

static int set_up(void **state UNUSED)
{
    struct error err;

    account_host_init(-1);
    permit.tenant = account_of_tenant(account_of_caller(0), "a");
    return saved_new(&session.saved, &err);
}

static struct kept *keep(const char *id, size_t limit)
{
    struct saved_command *saved = saved_find_room(&session.saved);
    struct kept *kept = NULL;
    struct error err;

    snprintf(saved->result.id, sizeof(saved->result.id), "%s", id);
    saved->state = SAVED_RUNNING;
    assert_int_equal(kept_new(&session, saved, limit, &kept, &err), 0);
    return kept;
}

static void ignore(void *data UNUSED)
{
}

/* Each stream has letters of its own, which follow from the position. */
static char byte_at(uint64_t position, bool is_stderr)
{
    return (char)((is_stderr ? 'A' : 'a') + position % 23);
}

static void read_piece(struct kept_reader *reader, const struct kept_piece *piece, size_t limit)
{
    uint64_t start = reader->position - piece->size;

    if (piece->dropped_bytes > 0)
        assert_int_equal(start + limit, kept_bytes_so_far(reader->kept));
    for (size_t i = 0; i < piece->size; i++)
        assert_int_equal(piece->bytes[i], byte_at(start + i, str_equal(piece->name, "stderr")));
}

static void a_reader_gets_every_byte_in_order_or_is_told_of_the_gap(void **state UNUSED)
{
    static const size_t limits[] = { 1, 1000, 50 * KIB, MIB };
    static struct kept_piece piece;
    static char bytes[40 * KIB];
    unsigned seed = 1;

    for (size_t k = 0; k < ARRAY_LEN(limits); k++) {
        struct kept *kept = keep("call", limits[k]);
        struct kept_reader reader = { .wake = ignore };
        uint64_t written = 0, seen = 0;
        assert_true(kept_attach(0, "call", &reader));
        while (seen < WRITTEN_BYTES) {
            size_t size = 1 + (size_t)rand_r(&seed) % (rand_r(&seed) % 2 ? 9 : sizeof(bytes));
            bool is_stderr = rand_r(&seed) % 2;
            for (size_t i = 0; i < size; i++)
                bytes[i] = byte_at(written++, is_stderr);
            kept_add(kept, is_stderr ? "stderr" : "stdout", bytes, size);
            while (rand_r(&seed) % 4 && kept_read(&reader, &piece)) {
                read_piece(&reader, &piece, limits[k]);
                seen += piece.dropped_bytes + piece.size;
                assert_int_equal(seen, reader.position);
            }
        }
        kept_end(kept, false);
        kept_detach(&reader);
        assert_int_equal(permit.tenant->buffered_bytes, 0);
    }
}

static bool is_kept(const char *id)
{
    struct kept_reader reader = { .wake = ignore };
    bool found = kept_attach(0, id, &reader);

    if (found)
        kept_detach(&reader);
    return found;
}

static void a_tenant_that_holds_too_much_keeps_no_more(void **state UNUSED)
{
    AUTO_FREE char *bytes = must_calloc(MIB, 1);
    struct kept *kept = keep("call", 8 * MIB);
    size_t other = 0;

    kept_add(kept, "stdout", bytes, MIB);
    account_charge(permit.tenant, &other, 200 * MIB);
    kept_add(kept, "stdout", bytes, MIB);
    assert_int_equal(permit.tenant->buffered_bytes, other + 2 * MIB);
    account_charge(permit.tenant, &other, 0);
    kept_end(kept, false);
}

static void ended_output_has_a_share_and_a_modest_tenant_keeps_its_own(void **state UNUSED)
{
    static const char *const ids[] = { "modest", "first", "second", "third" };
    AUTO_FREE char *bytes = must_calloc(KEPT_BYTES_MAX, 1);
    struct account *greedy = permit.tenant, *modest = account_of_tenant(greedy->parent, "b");

    for (size_t i = 0; i < ARRAY_LEN(ids); i++) {
        permit.tenant = i == 0 ? modest : greedy;
        struct kept *kept = keep(ids[i], KEPT_BYTES_MAX);
        kept_add(kept, "stdout", bytes, i == 0 ? KIB : 12 * MIB);
        kept_end(kept, true);
    }
    assert_true(is_kept("modest") && !is_kept("first") && is_kept("second") && is_kept("third"));
    kept_forget_all(&session);
    assert_int_equal(greedy->parent->buffered_bytes + greedy->parent->ended_bytes, 0);
    account_unref(modest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_gets_every_byte_in_order_or_is_told_of_the_gap),
        cmocka_unit_test(a_tenant_that_holds_too_much_keeps_no_more),
        cmocka_unit_test(ended_output_has_a_share_and_a_modest_tenant_keeps_its_own),
    };

    return cmocka_run_group_tests(tests, set_up, NULL);
}
