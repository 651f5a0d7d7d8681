/* Runs seeded random programs before and after they are shortened. */
#include "daemon/server/seccomp/shorten.h"
#include "lib/base/util.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#define WORDS 4
#define LOAD(word) ((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (word)*4))
#define MASK(bits) ((struct sock_filter)BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits))
#define JUMP(steps) ((struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, steps))
#define TEST(how, k, yes, no) ((struct sock_filter)BPF_JUMP(BPF_JMP | (how) | BPF_K, k, yes, no))
#define RETURN(verdict) ((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, verdict))

static uint32_t run(const struct sock_filter *code, size_t count, const uint32_t *words)
{
    uint32_t value = 0;

    for (const struct sock_filter *step = code;; step++) {
        assert_true(step < code + count);
        if (BPF_CLASS(step->code) == BPF_RET)
            return step->k;
        if (BPF_CLASS(step->code) == BPF_LD)
            value = words[step->k / 4];
        else if (BPF_CLASS(step->code) == BPF_ALU)
            value &= step->k;
        else if (BPF_OP(step->code) == BPF_JA)
            step += step->k;
        else if (BPF_OP(step->code) == BPF_JEQ)
            step += value == step->k ? step->jt : step->jf;
        else
            step += value > step->k ? step->jt : step->jf;
    }
}

static uint32_t below(unsigned *seed, size_t limit)
{
    return (uint32_t)((size_t)rand_r(seed) % limit);
}

/* Mostly near, and now and then as far as it may go. */
static uint32_t random_skip(unsigned *seed, size_t left, size_t most)
{
    size_t reach = below(seed, 8) ? 4 : most + 1;

    return below(seed, MIN(left, reach));
}

static void fill_randomly(unsigned *seed, struct sock_filter *code, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t left = count - i - 1;
        uint32_t kind = left == 0 ? 0 : below(seed, 16);
        if (kind == 0) {
            code[i] = RETURN(below(seed, 3));
        } else if (kind < 3) {
            code[i] = JUMP(random_skip(seed, left, left));
        } else if (kind < 6) {
            code[i] = LOAD(below(seed, WORDS));
        } else if (kind < 9) {
            code[i] = MASK(below(seed, 2) * below(seed, 4));
        } else {
            code[i] = TEST(kind < 14 ? BPF_JEQ : BPF_JGT, below(seed, 2) * below(seed, 4),
                           random_skip(seed, left, UINT8_MAX), random_skip(seed, left, UINT8_MAX));
        }
    }
}

static void random_programs_keep_their_verdicts(UNUSED void **state)
{
    static struct sock_filter before[700], after[ARRAY_LEN(before)];
    unsigned seed = 1;

    for (int round = 0; round < 3000; round++) {
        size_t count = 1 + below(&seed, ARRAY_LEN(before));
        fill_randomly(&seed, before, count);
        memcpy(after, before, sizeof(after));
        size_t shorter = filter_shorten(after, count);
        for (uint32_t bits = 0; bits < 1 << 2 * WORDS; bits++) {
            const uint32_t words[WORDS] = { bits & 3, bits >> 2 & 3, bits >> 4 & 3, bits >> 6 };
            assert_int_equal(run(after, shorter, words), run(before, count, words));
        }
    }
}

static void needless_steps_go(UNUSED void **state)
{
    struct sock_filter code[] = {
        LOAD(1),
        MASK(0),
        TEST(BPF_JEQ, 0, 0, 4),
        LOAD(0),
        TEST(BPF_JGT, 1, 0, 1),
        RETURN(1),
        JUMP(1),
        RETURN(9),
        TEST(BPF_JEQ, 1, 0, 1),
        RETURN(1),
        RETURN(2),
    };
    const struct sock_filter shortest[] = {
        LOAD(0), TEST(BPF_JGT, 1, 1, 0), TEST(BPF_JEQ, 1, 0, 1), RETURN(1), RETURN(2),
    };

    assert_int_equal(filter_shorten(code, ARRAY_LEN(code)), ARRAY_LEN(shortest));
    assert_memory_equal(code, shortest, sizeof(shortest));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_programs_keep_their_verdicts),
        cmocka_unit_test(needless_steps_go),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
