#include "egress/scrub.h"

#include "lib/text/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define VALUE "sk-0123456789abcdef"

static char *take_text(struct evbuffer *out)
{
    size_t size = evbuffer_get_length(out);
    char *text = must_calloc(size + 1, 1);

    evbuffer_remove(out, text, size);
    evbuffer_free(out);
    return text;
}

/* In pieces of 1 to `most` bytes; without a seed, in one. */
static char *scrubbed(struct scrub scrub, const char *text, unsigned *seed, size_t most)
{
    struct evbuffer *out = must(evbuffer_new());

    while (*text) {
        size_t size = strnlen(text, seed ? 1 + (size_t)rand_r(seed) % most : SIZE_MAX / 2);
        scrub_pass(&scrub, text, size, out);
        text += size;
    }
    scrub_flush(&scrub, out);
    scrub_done(&scrub);
    return take_text(out);
}

static void assert_becomes(struct scrub scrub, const char *text, const char *expected)
{
    AUTO_FREE char *result = scrubbed(scrub, text, NULL, 0);

    assert_string_equal(result, expected);
}

static void test_spellings(UNUSED void **state)
{
    struct needles needles = { 0 };

    needles_add_spellings(&needles, "a/\"b\\ c", "#");
    assert_becomes((struct scrub){ .shared = &needles },
                   "a/\"b\\ c,a/\\\"b\\\\ c,a\\/\\\"b\\\\ c,a%2F%22b%5C%20c,a/\"b\\ ",
                   "#,#,#,#,a/\"b\\ ");
    needles_done(&needles);
}

static void test_base64_of_all_but_short_values(UNUSED void **state)
{
    for (int size = 11; size <= 14; size++)
        for (int before = 0; before < 6; before++) {
            AUTO_FREE char *value = must_printf("%.*s", size, VALUE);
            AUTO_FREE char *plain = must_printf("%.*s%s~~", before, "~~~~~", value);
            AUTO_FREE char *encoded = base64_encode(plain, strlen(plain));
            struct needles needles = { 0 };

            needles_add_spellings(&needles, value, "#");
            AUTO_FREE char *result =
                scrubbed((struct scrub){ .shared = &needles }, encoded, NULL, 0);
            if (size < 12)
                assert_string_equal(result, encoded);
            else /* a character at either end may be shared with a neighbour */
                assert_true(strlen(result) <= strlen(encoded) - (size_t)size * 8 / 6 + 2);
            needles_done(&needles);
        }
}

static void test_values_that_overlap(UNUSED void **state)
{
    struct needles needles = { 0 };

    needles_add(&needles, "abcd", "<0>");
    needles_add(&needles, "cdefgh", "<1>");
    needles_add(&needles, "ef", "<2>");
    assert_becomes((struct scrub){ .shared = &needles }, "xabcdefghx", "x<0><1>x");
    needles_done(&needles);
}

static void test_the_length_can_be_kept(UNUSED void **state)
{
    struct needles needles = { 0 };

    needles_add(&needles, "ab", "1234");
    needles_add(&needles, "cdefgh", "1234");
    assert_becomes((struct scrub){ .shared = &needles, .keeps_length = true }, "<ab><cdefgh>",
                   "<12><1234**>");
    needles_done(&needles);
}

static void test_what_is_held_back(UNUSED void **state)
{
    /* A value, what has arrived, and what is passed on. */
    static const char *const cases[][3] = {
        { VALUE, "data: x\n", "data: x\n" }, { VALUE, "{\"a\":1}", "{\"a\":1}" },
        { VALUE, "is sk-012", "is " },       { VALUE, "is no-012", "is " },
        { "abcd", "0123456789", "0123456" }, { "two words", "a\ntwo ", "a\n" },
        { "two words", "a\nsix ", "a\n" },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct needles none = { 0 };
        struct scrub scrub = { .shared = &none };
        struct evbuffer *out = must(evbuffer_new());

        needles_add(&scrub.own, cases[i][0], "#");
        scrub_pass(&scrub, cases[i][1], strlen(cases[i][1]), out);
        AUTO_FREE char *passed = take_text(out);
        assert_string_equal(passed, cases[i][2]);
        scrub_done(&scrub);
    }
}

static void fill(char *text, size_t size, const char *letters, unsigned *seed)
{
    for (size_t i = 0; i < size; i++)
        text[i] = letters[(size_t)rand_r(seed) % strlen(letters)];
    text[size] = '\0';
}

/* With few letters, values overlap themselves and each other, and are often nearly met. */
static void test_any_split_gives_the_same(UNUSED void **state)
{
    static const char *const alphabets[] = { "ab", "ab/", "a b\"" };
    unsigned seed = 1;

    for (size_t round = 0; round < 3000; round++) {
        const char *letters = alphabets[round % ARRAY_LEN(alphabets)];
        struct needles needles = { 0 };
        struct scrub scrub = { .shared = &needles, .keeps_length = round % 5 == 0 };
        char values[2][16], text[512], *end = text;

        for (size_t i = 0; i < 2; i++) {
            fill(values[i], 1 + (size_t)rand_r(&seed) % 15, letters, &seed);
            needles_add_spellings(&needles, values[i], i ? "<1>" : "<0>");
        }
        for (int i = 0; i < 12; i++) {
            fill(end, (size_t)rand_r(&seed) % 6, rand_r(&seed) % 3 ? letters : "a \n", &seed);
            end = stpcpy(end + strlen(end), values[rand_r(&seed) % 2] + rand_r(&seed) % 2);
        }
        AUTO_FREE char *whole = scrubbed(scrub, text, NULL, 0);
        assert_true(!strstr(whole, values[0]) && !strstr(whole, values[1]));
        assert_true(!scrub.keeps_length || strlen(whole) == strlen(text));
        for (size_t most = 1; most <= 64; most *= 4) {
            AUTO_FREE char *split = scrubbed(scrub, text, &seed, most);
            assert_string_equal(split, whole);
        }
        needles_done(&needles);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_spellings),
        cmocka_unit_test(test_base64_of_all_but_short_values),
        cmocka_unit_test(test_values_that_overlap),
        cmocka_unit_test(test_the_length_can_be_kept),
        cmocka_unit_test(test_what_is_held_back),
        cmocka_unit_test(test_any_split_gives_the_same),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
