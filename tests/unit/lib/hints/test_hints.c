#include "lib/hints/hints.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define NO_REPOSITORY "fatal: not a git repository (or any of the parent directories): .git\n"

struct call {
    const char *err, *gap_kind, *gap_path, *cwd, *host, *denial_kind, *denial_target;
    const char *script, *session;
    bool succeeds, is_staged;
};

static bool describe(void *data, struct layout *layout)
{
    const struct call *call = data;

    layout->policy = must_strdup("workspace");
    layout->cwd = must_strdup(call->cwd ? call->cwd : ".");
    layout->is_workspace_writable = true;
    layout->is_staged = call->is_staged;
    layout_add_rule(layout, "workspace", "/srv/top/apps/web", false);
    layout_add_rule(layout, "read", "/srv/main/.git", false);
    layout_add_rule(layout, "protect", ".vscode", false);
    layout_add_rule(layout, "protect", "/srv/top/apps/web/own", true);
    layout_add_rule(layout, "hide", "**/.env*", false);
    strv_add(&layout->view, "/usr");
    if (call->host)
        strv_add(&layout->hosts, call->host);
    return true;
}

static json_t *find(struct call call)
{
    json_auto_t *receipt =
        json_pack("{ss si s[{ss? ss?}]}", "outcome", "exited", "exitCode", !call.succeeds,
                  "denials", "kind", call.denial_kind, "target", call.denial_target);
    json_object_set_new(receipt, "session", json_string(call.session));
    json_auto_t *gap = json_pack("{ss? ss?}", "kind", call.gap_kind, "path", call.gap_path);
    struct excerpt out = { 0 }, err = { 0 };
    char *argv[] = { "sh", "-c", (char *)call.script, NULL };

    excerpt_add(&err, call.err, call.err ? strlen(call.err) : 0);
    json_t *hints =
        hints_find(&(struct evidence){ receipt, gap, .argv = argv, .out = &out, .err = &err,
                                       .describe = describe, .data = &call });
    excerpt_done(&err);
    return hints;
}

/* NULL: no hint. */
static void expect(struct call call, const char *words)
{
    json_auto_t *hints = find(call);
    AUTO_FREE char *text = json_dumps(hints, 0);

    if (json_array_size(hints) != (words != NULL) || (words && !strstr(text, words)))
        fail_msg("%s gave %s", call.err ? call.err : call.denial_target, text);
}

static void test_what_programs_print(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "touch: cannot touch \u2018.vscode/a b\u2019: Read-only file system", "web/.vscode is" },
        { "open /srv/top/apps/web/.vscode/x: read-only file system", "web/.vscode is" },
        { "\033[31merror\033[0m: .vscode/x: \033[1mRead-only\033[m file system\r", ".vscode is" },
        { "rm: cannot remove 'lib/.git/hooks/a': Read-only file system", "lib/.git is or" },
        { "touch: lib/.git/hooks/a: Read-only file system", "lib/.git/hooks is" },
        { "touch: .git/modules/a/hooks/b: Read-only file system", "modules/a/hooks is" },
        { "dial tcp: address p.example: no suitable address found", "--allow-host p.example\"" },
        { "Error: Cannot find module '/opt/m.js'", "--read /opt/m.js" },
        { "Error: Cannot find module '../m.js'", NULL },
        { "fatal: repository 'https://a.example/r/' not found", NULL },
        { "cat: /home/pat/.aws/config: No such file or directory", "looks like a secret" },
        { "cat: /opt/tls/server.key: No such file or directory", "looks like a secret" },
        { "ls: /home/pat: No such file or directory", "may hold secrets" },
        { "ls: /root/.config: No such file or directory", "may hold secrets" },
        { "ls: /home/pat/data: No such file or directory", "--read /home/pat/data" },
        { "sh: cannot create /root/.bashrc: Directory nonexistent", "too private" },
        { "rm: cannot remove 'lib/.git/config': Device or resource busy", "--policy agent" },
        { "touch: own/x: Read-only file system", "no flag opens it" },
        { "cat: a/b/.env.local: Permission denied", "web/a/b/.env.local is hidden" },
        { "Error: Read-only file system (os error 30)", "tooljail why" },
        { "python3: can't open file '/opt/a.py': [Errno 2] No such file or directory",
          "--read /opt/a.py\"" },
        { "cat: \"/opt/it's\": No such file or directory", "--read '/opt/it'\\\\''s'" },
        { "go: Get \"https://proxy.example/x\": dial tcp: lookup proxy.example on [::1]:53",
          "--allow-host proxy.example\"" },
        { "npm error request to https://r.example:4873/a failed, reason: getaddrinfo EAI_AGAIN",
          "--allow-host r.example:4873" },
        { "ssh: connect to host 192.0.2.1 port 22: Network is unreachable",
          "no network; add --allow-host 192.0.2.1:22\"" },
        { "ssh: connect to host 192.0.2.1 port 443: Network is unreachable", "192.0.2.1:443\"" },
        { "ssh: Could not resolve hostname git.example: Name or service not known",
          "add --allow-host git.example:22\"" },
        { "nc: connect to host 192.0.2.1 port 22: Network is unreachable", "192.0.2.1:22" },
        { "curl: (7) Failed to connect to 192.0.2.1 port 80 after 0 ms", "host 192.0.2.1\"" },
        { "curl: (7) Failed to connect to localhost port 80 after 0 ms", NULL },
        { "Failed to connect to the database", NULL },
        { "/opt/bin/tool: notes: No such file or directory", NULL },
        { "cat: .env: No such file or directory", NULL },
        { "cat: .vscodex: Permission denied", NULL },
        { "rm: cannot remove '/srv/top/apps/web': Device or resource busy", NULL },
        { NO_REPOSITORY, NULL },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expect((struct call){ .err = cases[i][0] }, cases[i][1]);
    expect((struct call){ "cat: .env: No such file or directory", .is_staged = true }, "hidden");
}

static void test_a_missing_repository(UNUSED void **state)
{
    static const char lock[] =
        "fatal: Unable to create '/srv/main/.git/worktrees/w/index.lock': Read-only file system";

    expect((struct call){ NO_REPOSITORY, "subfolder", .gap_path = "/srv/top" },
           "--workspace /srv/top --cwd apps/web\"");
    expect((struct call){ NO_REPOSITORY, "subfolder", .gap_path = "/srv/top", .cwd = "a b" },
           "--cwd 'apps/web/a b'");
    expect((struct call){ NO_REPOSITORY, "subfolder", .gap_path = "" },
           "--workspace TOP --cwd SUBFOLDER");
    expect((struct call){ "make: failed", "subfolder", .gap_path = "/srv/top" }, NULL);
    expect((struct call){ NO_REPOSITORY, "unlinked", .gap_path = "" }, "git worktree repair");
    expect((struct call){ NO_REPOSITORY, "ceiling", .gap_path = "/srv/main/.git" },
           "/srv/main/.git lies");
    expect((struct call){ NO_REPOSITORY, "moved", .gap_path = "/srv/main/.git" }, "--workspace-at");
    expect((struct call){ NO_REPOSITORY, "staged", .gap_path = "/srv/main/.git" }, NULL);
    expect((struct call){ lock, "staged", .gap_path = "/srv/main/.git" }, "without --stage");
    expect((struct call){ .err = lock }, "--write /srv/main/.git");
}

static void test_a_new_path_beside_the_workspace(UNUSED void **state)
{
    static const char made[] = "mkdir: cannot create directory '../b': Read-only file system";
    static const char remedy[] = "(mkdir or touch), and add --write /srv/top/apps/b\"";

    expect((struct call){ made, .script = "mkdir ../b && cd ../b" }, remedy);
    expect((struct call){ made, .script = "cd sub && mkdir ../b" }, "tooljail why PATH");
    expect((struct call){ .err = "fatal: could not create leading directories of '../b/.git': "
                                 "Read-only file system" },
           remedy);
}

static void test_hosts(UNUSED void **state)
{
    struct call call = { .host = "a.example", .denial_kind = "host" };

    expect((struct call){ "Could not resolve host: a.example", .host = "a.example" }, "proxy");
    call.denial_target = "b.example:443";
    expect(call, "add --allow-host b.example:443");
    call.denial_target = "a.example:443";
    expect(call, "privateHosts");
    call.denial_target = "(others)";
    expect(call, NULL);
}

static void test_ssh_past_the_proxy(UNUSED void **state)
{
    struct call call = { "ssh: Could not resolve hostname a.example: x", .host = "a.example:22" };

    expect(call, "/etc/ssh/ssh_config");
    expect(call, "add --allow-host a.example:22\"");
}

static void test_requests(UNUSED void **state)
{
    struct call call = { .host = "a.example", .denial_kind = "request" };

    call.denial_target = "POST a.example:443/it's";
    expect(call, "add --allow-request 'POST a.example:443/it'\\\\''s'\"");
    call.denial_target = "GET a.example:443 (ambiguous)";
    expect(call, "a request to a.example:443 could be read in two ways");
    call.denial_target = "(others)";
    expect(call, NULL);
    call.denial_target = " (ambiguous)";
    expect(call, NULL);
}

static void test_a_session_is_updated(UNUSED void **state)
{
    struct call call = { .denial_kind = "host", .denial_target = "b:443", .session = "my work" };

    expect(call, "tooljail session update 'my work' --allow-host b:443\"");
    call.denial_kind = "request";
    call.denial_target = "PUT b:443/";
    expect(call, "tooljail session update 'my work' --allow-request 'PUT b:443/'\"");
    expect((struct call){ "Could not resolve host: b.example", .session = "s" },
           "tooljail session update s --allow-host b.example\"");
}

static void test_calls_that_are_merely_tried(UNUSED void **state)
{
    struct call call = { .denial_kind = "syscall", .denial_target = "perf_event_open" };

    expect(call, "perf");
    call.succeeds = true;
    expect(call, NULL);
    call = (struct call){ "Operation not permitted", .denial_kind = "syscall" };
    call.denial_target = "keyctl";
    expect(call, NULL);
    call.denial_target = "quotactl";
    expect(call, "allows quotactl");
    call.err = NULL;
    expect(call, NULL);
}

static void test_one_cause_crowds_out_no_other(UNUSED void **state)
{
    char text[4096] = "Bad system call\n";

    for (int i = 0; i < 40; i++)
        sprintf(text + strlen(text), "cat: /opt/%d: No such file or directory\n", i);
    json_auto_t *hints = find((struct call){ .err = text });
    assert_int_equal(json_array_size(hints), 4);
    assert_non_null(strstr(json_string_value(json_array_get(hints, 3)), "32-bit"));
}

static void test_an_excerpt_is_the_same_for_any_pieces(UNUSED void **state)
{
    static const size_t pieces[] = { 1, 7, EXCERPT_HEAD, EXCERPT_TAIL + 1, 3 * EXCERPT_MAX };
    char bytes[3 * EXCERPT_MAX];

    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (char)(i % 251);
    for (size_t i = 0; i < ARRAY_LEN(pieces); i++) {
        struct excerpt excerpt = { 0 };
        for (size_t at = 0; at < sizeof(bytes); at += pieces[i])
            excerpt_add(&excerpt, bytes + at, MIN(pieces[i], sizeof(bytes) - at));
        assert_true(excerpt.has_gap);
        assert_memory_equal(excerpt.bytes, bytes, EXCERPT_HEAD);
        assert_memory_equal(excerpt.bytes + EXCERPT_HEAD, bytes + sizeof(bytes) - EXCERPT_TAIL,
                            EXCERPT_TAIL);
        excerpt_done(&excerpt);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_programs_print),
        cmocka_unit_test(test_a_missing_repository),
        cmocka_unit_test(test_a_new_path_beside_the_workspace),
        cmocka_unit_test(test_hosts),
        cmocka_unit_test(test_ssh_past_the_proxy),
        cmocka_unit_test(test_requests),
        cmocka_unit_test(test_a_session_is_updated),
        cmocka_unit_test(test_calls_that_are_merely_tried),
        cmocka_unit_test(test_one_cause_crowds_out_no_other),
        cmocka_unit_test(test_an_excerpt_is_the_same_for_any_pieces),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
