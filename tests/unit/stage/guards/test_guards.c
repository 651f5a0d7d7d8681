#include "stage/guards/guards.h"

#include "lib/base/pack.h"
#include "proto/stage.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <stdlib.h>

/* `guard` starts with its kind's letter. */
static struct guards guards_of(const char *guard)
{
    struct pack info = { 0 };
    struct guards guards;

    pack_string(&info, STAGE_FORMAT);
    pack_string(&info, "/workspace");
    pack_string(&info, guard);
    guards_parse(&guards, info.data, info.size);
    free(info.data);
    return guards;
}

static void patterns_hold_paths_back(UNUSED void **state)
{
    static const struct {
        const char *guard, *path;
        mode_t mode;
        bool held;
    } cases[] = {
        { "a*.pem", "a.pem", S_IFREG, true },
        { "a*.pem", "x/y/.pem", S_IFREG, true },
        { "a*.pem", "x/a.pem/inner", S_IFREG, true },
        { "a*.pem", "a.pem.txt", S_IFREG, false },
        { "aci/*.yml", "sub/ci/a.yml", S_IFREG, true },
        { "aci/*.yml", "ci/sub/a.yml", S_IFREG, false },
        { "aci/*.yml", "ci", S_IFDIR, false },
        { "a**/.env*", ".env", S_IFREG, true },
        { "a**/.env*", ".git/x/.env.local", S_IFREG, true },
        { "a.git/hooks/pre-*", ".git/modules/lib/hooks/pre-push", S_IFREG, true },
        { "a.git/hooks/pre-*", ".git/modules/lib/hooks/README", S_IFREG, false },
        { "p*.pem", "a.pem", S_IFREG, true },
        { "p*.pem", "x/a.pem", S_IFREG, false },
        { "p./ci//**/*.yml", "ci/x/y/a.yml", S_IFREG, true },
        { "h**/.env*", "x/y/.env.local", S_IFREG, true },
        { "h**/.env*", "x/y/env", S_IFREG, false },
        /* A link counts if it takes the place of a folder that the pattern names. */
        { "aci/*.yml", "sub/ci", S_IFLNK, true },
        { "pci/**/*.yml", "ci/x", S_IFLNK, true },
        { "pci/**/*.yml", "x/ci", S_IFLNK, false },
        { "p**/ci/*.yml", "x/ci", S_IFLNK, true },
        { "p**/ci/*.yml", "x/other", S_IFLNK, false },
        { "a**/.env*", "node_modules/.bin/tsc", S_IFLNK, false },
        { "h**/.env*", "node_modules/.bin/tsc", S_IFLNK, false },
        /* The supervisor's own files are named in full. */
        { "fa*", "a*", S_IFREG, true },
        { "fa*", "ab", S_IFREG, false },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct guards guards = guards_of(cases[i].guard);
        if (guards_protect(&guards, cases[i].path, 0, cases[i].mode) != cases[i].held)
            fail_msg("%s and %s", cases[i].guard, cases[i].path);
        guards_done(&guards);
    }
}

static void a_hidden_pattern_hides_what_is_in_its_matches(UNUSED void **state)
{
    struct guards guards = guards_of("h**/secret*");

    assert_true(guards_hide(&guards, "a/secrets"));
    assert_true(guards_hide(&guards, "secrets/key"));
    assert_false(guards_hide(&guards, "a"));
    guards_done(&guards);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_hold_paths_back),
        cmocka_unit_test(a_hidden_pattern_hides_what_is_in_its_matches),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
