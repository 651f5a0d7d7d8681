#include "helper/git/keys.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum verdict { HELD, HARMLESS, COMES_ALONG };

static void expect(const char *key, const char *value, enum verdict verdict)
{
    if (git_key_is_harmless(key, value) != (verdict != HELD) ||
        git_key_comes_along(key, value) != (verdict == COMES_ALONG))
        fail_msg("%s = %s", key, value ? value : "(none)");
}

static void keys_and_values_are_judged(UNUSED void **state)
{
    static const struct {
        const char *key, *value;
        enum verdict verdict;
    } cases[] = {
        { "user.name", "Zo\xc3\xab O'Neil", COMES_ALONG },
        { "user.name", "a\033[2J", HELD },
        { "user.name", NULL, HELD },
        { "user.x.name", "a", HELD },
        { "core.autocrlf", "input", COMES_ALONG },
        { "core.autocrlf", "inp", HELD },
        { "pull.rebase", NULL, COMES_ALONG },
        { "pull.rebase", "True", COMES_ALONG },
        { "init.defaultbranch", "main", COMES_ALONG },
        { "filter.lfs.clean", "git-lfs clean -- %f", COMES_ALONG },
        { "filter.lfs.clean", "git-lfs clean -- %f; id", HELD },
        { "filter.lfs.clean", "git-lfs clean -- %f|git-lfs clean %f", HELD },
        { "filter.LFS.clean", "git-lfs clean -- %f", HELD },
        { "core.bare", "false", HARMLESS },
        { "core.bare", "perhaps", HELD },
        { "extensions.refstorage", "reftable", HARMLESS },
        { "extensions.refstorage", "files:///elsewhere", HELD },
        { "remote.a.b.fetch", "+refs/heads/*:refs/remotes/a.b/*", HARMLESS },
        { "remote.fetch", "a", HELD },
        { "remote..fetch", "a", HELD },
        { "remote.origin.promisor", "true", HARMLESS },
        { "remote.ext::id.promisor", "true", HELD },
        { "branch.fix/a.merge", "refs/heads/a", HARMLESS },
        { "branch.a.merge", "--upload-pack=id", HELD },
        { "branch.a\033.merge", "refs/heads/a", HELD },
        { "submodule.lib/a.update", "rebase", HARMLESS },
        { "submodule.lib/a.update", "!id", HELD },
        { "submodule.../a.update", "rebase", HELD },
        { "color.ui", "auto", HARMLESS },
        { "color.diff.meta", "bold blue", HARMLESS },
        { "advice.detachedhead", "false", HARMLESS },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expect(cases[i].key, cases[i].value, cases[i].verdict);
}

static void keys_that_name_a_program_or_a_file_are_held(UNUSED void **state)
{
    static const char *const keys[] = {
        "core.hookspath",
        "core.fsmonitor",
        "core.sharedrepository",
        "core.excludesfile",
        "core.attributesfile",
        "core.worktree",
        "core.pager",
        "core.editor",
        "core.sshcommand",
        "alias.st",
        "include.path",
        "includeif.onbranch:a.path",
        "url.a.insteadof",
        "http.proxy",
        "credential.helper",
        "gpg.program",
        "commit.gpgsign",
        "push.gpgsign",
        "user.signingkey",
        "protocol.allow",
        "safe.directory",
        "remote.a.uploadpack",
        "remote.a.receivepack",
        "remote.a.vcs",
        "remote.a.proxy",
        "branch.a.mergeoptions",
        "pull.twohead",
        "diff.external",
        "diff.orderfile",
        "diff.a.textconv",
        "merge.a.driver",
        "merge.tool",
        "filter.a.clean",
        "rebase.instructionformat",
        "lfs.url",
        "lfs.customtransfer.a.path",
        "init.templatedir",
        "name",
        "",
    };

    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        expect(keys[i], "true", HELD);
        expect(keys[i], NULL, HELD);
    }
}

static void a_url_names_no_helper_and_no_option(UNUSED void **state)
{
    static const char *const keys[] = { "remote.a.url",           "remote.a.pushurl",
                                        "branch.a.remote",        "branch.a.pushremote",
                                        "remote.pushdefault",     "submodule.a.url",
                                        "extensions.partialclone" };
    static const char *const good[] = {
        "origin",
        ".",
        "../a b.git",
        "/srv/a:b",
        "file:///srv/a",
        "https://a.example/b.git",
        "http://me:p%40ss!@a.example:8080/b",
        "ssh://git@a.example:22/b",
        "ssh://[::1]/b",
        "git://a.example/b",
        "git@a.example:b/c.git",
        "a.example:~/b",
        "git@[::1]:b",
    };
    static const char *const bad[] = {
        "",
        "ext::sh -c id",
        "ext::id",
        "hg::https://a.example/b",
        "::a",
        "s3://a/b",
        "HTTPS://a.example",
        "--upload-pack=id",
        "ssh://-oProxyCommand=id/a",
        "ssh://%2doProxyCommand=id/a",
        "ssh://git@-a/b",
        "ssh://[-a]/b",
        "ssh://`id`@a/b",
        "ssh://$(id)/b",
        "git@-a:b",
        "[-a]:b",
        "a:-b",
        "https://",
        "https://-a/b",
        "https://a.example/%0Ahost=b",
        "a\nb",
    };

    for (size_t k = 0; k < ARRAY_LEN(keys); k++) {
        for (size_t i = 0; i < ARRAY_LEN(good); i++)
            expect(keys[k], good[i], HARMLESS);
        for (size_t i = 0; i < ARRAY_LEN(bad); i++)
            expect(keys[k], bad[i], HELD);
    }
}

static void lengths_are_bounded(UNUSED void **state)
{
    AUTO_FREE char *text = must_printf("%04097d", 0), *key = must_printf("branch.%s.merge", text);

    expect("user.name", text + 1, COMES_ALONG);
    expect("user.name", text, HELD);
    expect(key, "a", HELD);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_and_values_are_judged),
        cmocka_unit_test(keys_that_name_a_program_or_a_file_are_held),
        cmocka_unit_test(a_url_names_no_helper_and_no_option),
        cmocka_unit_test(lengths_are_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
