#include "daemon/server/seccomp/shorten.h"

#include "lib/base/util.h"

#include <stdlib.h>

#define ALWAYS (BPF_JMP | BPF_JA)

static bool is_branch(const struct sock_filter *step)
{
    return BPF_CLASS(step->code) == BPF_JMP && step->code != ALWAYS;
}

static bool is_verdict(const struct sock_filter *step)
{
    return step->code == (BPF_RET | BPF_K);
}

static bool is_load(const struct sock_filter *step)
{
    return step->code == (BPF_LD | BPF_W | BPF_ABS);
}

/* For a condition on 32 bits, libseccomp masks the other 32 with 0, and tests that this gives 0. */
static void pass_empty_test(struct sock_filter *step)
{
    if (!is_load(step) || step[1].code != (BPF_ALU | BPF_AND | BPF_K) || step[1].k != 0 ||
        step[2].code != (BPF_JMP | BPF_JEQ | BPF_K) || step[2].k != 0)
        return;
    uint32_t skip = 2 + step[2].jt;
    if (is_load(step + 1 + skip) || is_verdict(step + 1 + skip)) /* neither needs that 0 */
        *step = (struct sock_filter)BPF_STMT(ALWAYS, skip);
}

/* Leads a branch past further jumps, and to the last copy of its verdict that it can reach. */
static uint8_t lead_further(const struct sock_filter *next, size_t left, size_t skip)
{
    while (next[skip].code == ALWAYS && skip + 1 + next[skip].k <= UINT8_MAX)
        skip += 1 + next[skip].k;
    for (size_t i = skip + 1; is_verdict(next + skip) && i < left && i <= UINT8_MAX; i++)
        if (is_verdict(next + i) && next[i].k == next[skip].k)
            skip = i;
    return (uint8_t)skip;
}

/* Every jump leads forward, so one pass finds what can be reached. */
static size_t drop_unreached(struct sock_filter *code, size_t count)
{
    AUTO_FREE bool *is_reached = must_calloc(count + 1, sizeof(bool));
    AUTO_FREE uint32_t *kept_before = must_calloc(count + 1, sizeof(uint32_t));

    is_reached[0] = true;
    for (size_t i = 0; i < count; i++) {
        const struct sock_filter *step = &code[i];
        if (is_reached[i] && is_branch(step))
            is_reached[i + 1 + step->jt] = is_reached[i + 1 + step->jf] = true;
        else if (is_reached[i] && !is_verdict(step))
            is_reached[i + 1 + (step->code == ALWAYS ? step->k : 0)] = true;
        kept_before[i + 1] = kept_before[i] + (is_reached[i] && (step->code != ALWAYS || step->k));
    }
    for (size_t i = 0; i < count; i++) {
        const uint32_t *next = &kept_before[i + 1];
        struct sock_filter step = code[i];
        if (*next == kept_before[i])
            continue;
        if (is_branch(&step)) {
            step.jt = (uint8_t)(next[step.jt] - *next);
            step.jf = (uint8_t)(next[step.jf] - *next);
        } else if (step.code == ALWAYS) {
            step.k = next[step.k] - *next;
        }
        code[kept_before[i]] = step;
    }
    return kept_before[count];
}

/* A shorter program brings more within a branch's reach, so this goes on until nothing changes. */
size_t filter_shorten(struct sock_filter *code, size_t count)
{
    for (size_t before = 0; count != before; count = drop_unreached(code, before = count)) {
        for (size_t i = 0; i + 3 < count; i++)
            pass_empty_test(&code[i]);
        for (size_t i = 0; i < count; i++) {
            if (is_branch(&code[i])) {
                code[i].jt = lead_further(code + i + 1, count - i - 1, code[i].jt);
                code[i].jf = lead_further(code + i + 1, count - i - 1, code[i].jf);
            }
        }
    }
    return count;
}
