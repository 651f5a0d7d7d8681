/* What a jail gets to see, case by case. Each tree is made in a tmpfs that stands for the caller's
 * root, and is planned as an ordinary user. Needs root.
 *
 * `tree` and `rules` are lists of words, with ";" between the entries:
 *
 *   dir PATH   file PATH   link PATH TARGET      made with their parents, and owned by the caller
 *   mode PATH OCTAL   owner PATH UID   tmpfs PATH
 *
 *   workspace, readonly, home, write, read, protect or hide PATH      the spec's rules
 *   optional PATH   a policy's read grant       firm PATH   one of the supervisor's own files
 *   outside PATH    a write grant that must keep out of the workspace
 *   root PATH       a folder of the ceiling, for reading and writing
 *   at PATH         where the workspace is moved
 *
 * `expected` lists the mounts (w writable, r read-only, h hidden) and then each path whose link was
 * not followed (?). For a refusal it is the error's name and a part of its message. */
#include "worker/paths/mount_plan.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define CALLER 4242
#define FOUR(text) text text text text
#define LONG_NAME FOUR(FOUR(FOUR("nnnnn")))

static const struct example {
    const char *name, *tree, *rules, *expected;
} examples[] = {
    /* Grants. */
    { "the inner of two grants decides", "dir /ws/a/b", "workspace /ws; read /ws/a; write /ws/a/b",
      "w /ws; r /ws/a; w /ws/a/b" },
    { "a grant that changes nothing is no mount", "dir /ws/a", "workspace /ws; write /ws/a",
      "w /ws" },
    { "the way to a read grant is pinned", "dir /ws/a/b", "workspace /ws; read /ws/a/b",
      "w /ws; w /ws/a; r /ws/a/b" },
    { "a missing grant is refused", "dir /ws", "workspace /ws; read /gone",
      "EINVAL cannot open /gone" },
    { "a policy's missing grant is skipped", "dir /ws", "workspace /ws; optional /gone", "w /ws" },
    { "a closed folder is refused", "dir /ws; dir /x/y; mode /x 0", "workspace /ws; optional /x/y",
      "EINVAL Permission denied" },
    { "the host's links lead to grants", "dir /real/ws; link /home real", "workspace /home/ws",
      "w /real/ws" },
    { "a stranger's link in a sticky folder does not",
      "dir /real; link /t/l /real; owner /t/l 7; owner /t 0; mode /t 1777", "workspace /t/l",
      "EINVAL not permitted" },
    { "a policy's grant beside a read-only workspace", "dir /ws; dir /out",
      "readonly /ws; outside /out", "w /out; r /ws" },
    { "a policy's grant of that workspace", "dir /ws/a", "readonly /ws; outside /ws/a/..",
      "EPERM workspace writable" },
    { "a policy's grant in it, through a link", "dir /ws/a; link /l ws/a",
      "readonly /ws; outside /l", "EPERM workspace writable" },

    /* Links that a tool may have planted on the way to a grant. */
    { "one that stays inside", "dir /ws/a; link /ws/l a", "workspace /ws; read /ws/l",
      "w /ws; r /ws/a" },
    { "one that stays inside, by the host's link", "dir /real/a; link /ws real; link /real/l /ws/a",
      "workspace /ws; read /ws/l", "w /real; r /real/a" },
    { "one that leads out", "dir /x; link /ws/l /x", "workspace /ws; optional /ws/l",
      "EPERM link /ws/l, which a tool could have planted, to /x;" },
    { "one that leads out to nothing", "link /ws/l /x", "workspace /ws; optional /ws/l",
      "EPERM link /ws/l, which a tool could have planted, to /x;" },
    { "a write grant that leads out", "dir /x/y; link /ws/l /x/y", "workspace /ws; write /ws/l",
      "EPERM planted, to /x;" },
    { "one in a workspace that is named through itself",
      "dir /x; dir /ws/a; link /ws/cur .; link /ws/l /x/../ws/a",
      "workspace /ws/cur; optional /ws/l", "EPERM planted, to /x;" },
    { "one that comes back", "dir /x; dir /ws/a; link /ws/l /x/../ws/a",
      "workspace /ws; optional /ws/l", "EPERM planted, to /x;" },
    { "one that would come back if the folder were there", "dir /ws/a; link /ws/l /x/../ws/a",
      "workspace /ws; optional /ws/l", "EPERM planted, to /x;" },
    { "one that would lift a protection", "dir /ws/.idea; link /ws/l .idea",
      "workspace /ws; write /ws/l; protect .idea", "w /ws; r /ws/.idea" },
    { "one that would make a read-only workspace writable", "dir /ws/a; link /ws/l a",
      "readonly /ws; write /ws/l", "EPERM planted" },

    /* Roots. */
    { "a grant outside them", "dir /j/a; dir /j/b/x", "root /j/a; workspace /j/b/x",
      "EPERM write: it leads to /j/b" },
    { "a missing one outside them", "dir /j/a; dir /j/b", "root /j/a; workspace /j/b/x",
      "EPERM write: it leads to /j/b" },
    { "a missing root", "dir /j", "root /j/a; workspace /j/a", "EINVAL cannot open /j/a" },
    { "another tenant's link is not shown", "dir /j/a; dir /secret; link /j/b/l /secret",
      "root /j/a; workspace /j/b/l", "EPERM it leads to /j/b" },
    { "a link of an earlier call leaves them", "dir /j/a/p; dir /j/b; link /j/a/l ../b/../a/p",
      "root /j/a; workspace /j/a/l", "EPERM planted, to /j/b;" },
    { "a guard's detour", "dir /j/a/p; dir /j/b/x; link /j/a/.idea /j/b/x/../../a/p",
      "root /j/a; workspace /j/a; protect .idea", "w /j/a; r /j/a/.idea; r /j/a/p; ? /j/a/.idea" },
    { "the same detour through nothing", "dir /j/a/p; link /j/a/.idea /j/b/x/../../a/p",
      "root /j/a; workspace /j/a; protect .idea", "w /j/a; r /j/a/.idea; r /j/a/p; ? /j/a/.idea" },
    { "a guard is not followed back by another tenant's link",
      "dir /j/a/p; link /j/b/x /j/a/p; link /j/a/.idea /j/b/x",
      "root /j/a; workspace /j/a; protect .idea", "w /j/a; r /j/a/.idea; ? /j/a/.idea" },
    { "a hidden link that leaves them", "dir /j/b; link /j/a/.ssh /j/b",
      "root /j/a; workspace /j/a; hide .ssh", "EINVAL cannot be hidden" },
    { "a parent that is one to /dev/null", "file /dev/null; link /j/a/c /dev/null",
      "root /j/a; workspace /j/a; hide c/key", "w /j/a; r /j/a/c" },
    { "one to /dev/null", "file /dev/null; link /j/a/.netrc /dev/null",
      "root /j/a; workspace /j/a; hide .netrc", "w /j/a; r /j/a/.netrc" },
    { "one that comes back by the host's other name for them",
      "file /j/a/f; link /home j; owner /home 0; link /j/a/.netrc /home/a/f",
      "root /j/a; workspace /j/a; hide .netrc", "w /j/a; r /j/a/.netrc; h /j/a/f" },
    { "or by one in a folder that is not root's",
      "file /j/a/f; link /j/b a; owner /j/b 0; link /j/a/.netrc /j/b/f",
      "root /j/a; workspace /j/a; hide .netrc", "EINVAL cannot be hidden" },
    { "root's link to somewhere else is not shown",
      "dir /secret; link /home secret; owner /home 0; link /j/a/l /home/x",
      "root /j/a; workspace /j/a/l", "EPERM planted, to /home;" },
    { "or by a name that is not root's", "file /j/a/f; link /home j; link /j/a/.netrc /home/a/f",
      "root /j/a; workspace /j/a; hide .netrc", "EINVAL cannot be hidden" },
    { "a grant by the host's other name",
      "dir /j/a/p; link /home j; owner /home 0; link /j/a/l /home/a/p",
      "root /j/a; workspace /j/a/l", "w /j/a/p" },

    /* A moved workspace. */
    { "it takes its guards along", "file /ws/.git/config; dir /ws/.ssh; dir /wsx",
      "workspace /ws; at /w; read /wsx; protect .git/config; hide .ssh",
      "w /w; w /w/.git; r /w/.git/config; h /w/.ssh; r /wsx" },
    { "into itself", "dir /ws/a", "workspace /ws; at /ws/a; read /ws/a", "w /ws/a; r /ws/a/a" },
    { "to where it is", "dir /a/ws", "workspace /a/ws; at /a/ws; read /a", "r /a; w /a/ws" },
    { "a grant around it keeps the old path", "dir /a/ws/.ssh",
      "workspace /a/ws; at /w; write /a; hide .ssh",
      "w /a; w /a/ws; h /a/ws/.ssh; w /w; h /w/.ssh" },
    { "also a read-only one", "dir /a/ws", "readonly /a/ws; at /w; read /a",
      "r /a; r /a/ws; r /w" },
    { "also if a link in that grant names it", "dir /a/v1; link /a/now v1",
      "workspace /a/now; at /w; write /a", "w /a; w /a/v1; w /w" },
    { "so does a home in it", "dir /ws/h; dir /ws/.idea",
      "workspace /ws; at /w; home /ws/h; protect .idea", "w /ws; r /ws/.idea; w /w; r /w/.idea" },
    { "a firm protection around it holds", "dir /a/ws", "workspace /a/ws; at /w; firm /a", "r /w" },
    { "another grant's link into it is followed", "file /ws/f; link /x/.netrc /ws/f",
      "workspace /ws; at /w; read /x; hide .netrc", "w /w; h /w/f; r /x" },
    { "its own link may give way", "dir /real; link /w real", "workspace /w; at /w", "w /w" },
    { "another grant's may not", "dir /real/ws; dir /real/x; link /home real",
      "workspace /home/ws; at /home/w; read /home/x", "EINVAL overlaps the link /home" },
    { "nor may a hidden path", "dir /ws; dir /w/key", "workspace /ws; at /w; hide /w/key",
      "EINVAL overlaps /w/key" },
    { "nor the old path, if that stays", "dir /ws/h", "workspace /ws; at /ws/in; home /ws/h",
      "EINVAL overlaps /ws" },
    { "not to the root", "dir /ws", "workspace /ws; at /", "EINVAL cannot be at /" },
    { "not by a detour", "dir /ws", "workspace /ws; at /x/../proc", "EINVAL cannot be at" },
    { "not without one", "dir /x", "read /x; at /w", "EINVAL has no workspace" },

    /* Protected paths. */
    { "a file, with its parent pinned", "file /ws/.git/config",
      "workspace /ws; protect .git/config", "w /ws; w /ws/.git; r /ws/.git/config" },
    { "a missing one", "dir /ws", "workspace /ws; protect .git/config", "w /ws" },
    { "a file in place of its parent", "file /ws/.git", "workspace /ws; protect .git/config",
      "w /ws; r /ws/.git" },
    { "a closed parent", "file /ws/.git/config; mode /ws/.git 0",
      "workspace /ws; protect .git/config", "w /ws; r /ws/.git" },
    { "a link in a closed parent", "dir /ws/hooks; link /ws/.git/hooks ../hooks; mode /ws/.git 0",
      "workspace /ws; protect .git/hooks", "EINVAL closed folder /ws/.git" },
    { "one in a parent that no tool can have closed",
      "link /ws/.git/hooks ../hooks; owner /ws/.git 0; mode /ws/.git 700",
      "workspace /ws; protect .git/hooks", "w /ws; r /ws/.git" },
    { "another user's folder in a closed one is not looked into",
      "dir /ws/c/o; owner /ws/c/o 0; mode /ws/c 0", "workspace /ws; protect c/o/x",
      "EINVAL closed folder /ws/c" },
    { "a link to a folder above the workspace", "link /t/ws/.idea ..",
      "workspace /t/ws; protect .idea", "w /t/ws; r /t/ws/.idea; ? /t/ws/.idea" },
    { "a link to a write grant, which lifts it", "dir /w; link /ws/.idea /w",
      "workspace /ws; write /w; protect .idea", "w /w; w /ws; r /ws/.idea" },
    { "a way back out of a closed folder",
      "file /ws/f; dir /ws/c/d; link /ws/.envrc c/d/../../f; mode /ws/c 0",
      "workspace /ws; protect .envrc", "EINVAL closed folder /ws/c" },
    { "a closed grant", "file /w/.envrc; mode /w 0", "write /w; protect .envrc", "r /w" },
    { "a chain of links", "file /ws/f; link /ws/l f; link /ws/.envrc l",
      "workspace /ws; protect .envrc", "w /ws; r /ws/.envrc; r /ws/f; r /ws/l" },
    { "a loop", "link /ws/.envrc l; link /ws/l .envrc", "workspace /ws; protect .envrc",
      "w /ws; r /ws/.envrc; r /ws/l" },
    { "root's link in a sticky workspace",
      "file /ws/f; link /ws/.envrc f; owner /ws/.envrc 0; mode /ws 1777",
      "workspace /ws; protect .envrc", "w /ws; r /ws/.envrc; r /ws/f" },
    { "a link through a folder and back", "file /ws/f; dir /ws/d; link /ws/.envrc d/../f",
      "workspace /ws; protect .envrc", "w /ws; r /ws/.envrc; w /ws/d; r /ws/f" },
    { "a link that comes back by one of the host's", "file /ws/f; link /x ws; link /ws/.envrc /x/f",
      "workspace /ws; protect .envrc", "w /ws; r /ws/.envrc; r /ws/f" },
    { "a link from a read-only workspace to a write grant", "file /w/f; link /ws/.envrc /w/f",
      "readonly /ws; write /w; protect .envrc", "w /w; r /w/f; r /ws" },
    { "a link into /proc", "dir /proc; link /ws/.envrc /proc/self/cwd/f",
      "workspace /ws; protect .envrc", "EINVAL leads into /proc" },
    { "a link to a name that no file can have", "link /ws/.envrc " LONG_NAME,
      "workspace /ws; protect .envrc", "w /ws; r /ws/.envrc" },
    { "a link to the folder that holds it", "link /ws/.git/hooks ..",
      "workspace /ws; protect .git/hooks",
      "w /ws; w /ws/.git; r /ws/.git/hooks; ? /ws/.git/hooks" },
    { "a grant lifts it", "file /ws/.envrc", "workspace /ws; write /ws/.envrc; protect .envrc",
      "w /ws" },
    { "the lasting home has none", "file /h/.envrc", "home /h; protect .envrc", "w /h" },
    { "one on a mount", "tmpfs /ws/.git; file /ws/.git/config",
      "workspace /ws; protect .git/config", "w /ws; w /ws/.git; r /ws/.git/config" },
    { "the supervisor's folder as the workspace", "dir /p", "workspace /p; firm /p", "r /p" },
    { "a grant in the supervisor's folder", "dir /p/lists", "write /p/lists; firm /p",
      "r /p/lists" },

    /* Hidden paths. */
    { "one beats the grants in it", "dir /ws/.ssh/a", "workspace /ws; write /ws/.ssh/a; hide .ssh",
      "w /ws; h /ws/.ssh" },
    { "one in a read grant", "file /r/.netrc", "read /r; hide .netrc", "r /r; h /r/.netrc" },
    { "one in a closed folder", "file /ws/c/key; mode /ws/c 0", "workspace /ws; hide c/key",
      "w /ws; h /ws/c" },
    { "a mount", "tmpfs /ws/.ssh", "workspace /ws; hide .ssh", "w /ws; h /ws/.ssh" },
    { "a link's target", "file /ws/f; link /ws/.netrc f; owner /ws/.netrc 0; mode /ws 1777",
      "workspace /ws; hide .netrc", "w /ws; r /ws/.netrc; h /ws/f" },
    { "a grant inside a link's target", "dir /keys/old; link /ws/.ssh /keys",
      "workspace /ws; read /keys/old; hide .ssh", "h /keys/old; w /ws; r /ws/.ssh" },
    { "a workspace inside a link's target", "dir /keys/old; link /h/.ssh /keys",
      "workspace /keys/old; read /h; hide .ssh", "EINVAL would hide the workspace" },
    { "a link to what was not granted", "file /dev/null; link /ws/.netrc /dev/null",
      "workspace /ws; hide .netrc", "w /ws; r /ws/.netrc" },
    { "a detour through a link outside",
      "file /ws/f; dir /ws/d; link /cur ws/d; link /ws/.netrc ../cur/../f",
      "workspace /ws; hide .netrc", "w /ws; r /ws/.netrc; w /ws/d; h /ws/f" },
    { "a link to its own folder", "link /ws/.ssh .", "workspace /ws; hide .ssh",
      "w /ws; r /ws/.ssh; ? /ws/.ssh" },
    { "a path through /proc", "link /proc/self 1; file /ws/f",
      "workspace /ws; hide /proc/self/root/ws/f", "EINVAL leads into /proc" },
};

static char top[] = "/tmp/tooljail-survey-XXXXXX";

static void make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0755) == 0)
            assert_int_equal(chown(path, CALLER, CALLER), 0);
        *slash = '/';
    }
}

static void make_entry(const char *verb, const char *name, const char *value)
{
    AUTO_FREE char *path = must_printf("%s%s", top, name);
    AUTO_FREE char *folder = must_printf("%s/", path);

    make_folders(str_equal(verb, "dir") || str_equal(verb, "tmpfs") ? folder : path);
    if (str_equal(verb, "mode")) {
        assert_int_equal(chmod(path, (mode_t)strtoul(value, NULL, 8)), 0);
        return;
    }
    if (str_equal(verb, "file"))
        assert_int_equal(mknod(path, S_IFREG | 0644, 0), 0);
    if (str_equal(verb, "link"))
        assert_int_equal(symlink(value, path), 0);
    if (str_equal(verb, "tmpfs"))
        assert_int_equal(mount("tmpfs", path, "tmpfs", 0, "mode=755"), 0);
    uid_t owner = str_equal(verb, "owner") ? (uid_t)strtoul(value, NULL, 10) : CALLER;
    assert_int_equal(lchown(path, owner, owner), 0);
}

static void add_rule(struct jail_spec *spec, const char *verb, const char *path)
{
    static const struct {
        const char *verb;
        enum rule_kind kind;
        unsigned flags;
    } verbs[] = {
        { "workspace", RULE_WORKSPACE, 0 },
        { "readonly", RULE_WORKSPACE, 0 },
        { "home", RULE_HOME, 0 },
        { "write", RULE_WRITE, 0 },
        { "read", RULE_READ, 0 },
        { "protect", RULE_PROTECT, 0 },
        { "hide", RULE_HIDE, 0 },
        { "optional", RULE_READ, RULE_OPTIONAL },
        { "firm", RULE_PROTECT, RULE_FIRM },
        { "outside", RULE_WRITE, RULE_OUTSIDE_WORKSPACE },
    };
    size_t i = 0;

    if (str_equal(verb, "root")) {
        spec->n.any_path = false;
        strv_add(&spec->write_roots, path);
        return;
    }
    if (str_equal(verb, "at")) {
        spec->workspace_at = must_strdup(path);
        return;
    }
    while (i + 1 < ARRAY_LEN(verbs) && !str_equal(verbs[i].verb, verb))
        i++;
    assert_string_equal(verbs[i].verb, verb);
    spec->n.workspace_writable |= str_equal(verb, "workspace");
    jail_spec_add_rule(spec, verbs[i].kind, path, verb, verbs[i].flags);
}

/* Without a spec, the entries make the tree. */
static void apply(const char *text, struct jail_spec *spec)
{
    AUTO_FREE char *copy = must_strdup(text);

    for (char *rest = copy, *entry; (entry = strtok_r(rest, ";", &rest));) {
        const char *verb = strtok_r(entry, " ", &entry), *path = strtok_r(entry, " ", &entry);
        if (spec)
            add_rule(spec, verb, path);
        else
            make_entry(verb, path, entry);
    }
}

static char *describe(const struct mount_plan *plan)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));

    for (size_t i = 0; i < plan->count; i++)
        fprintf(out, "%s%c %s", i ? "; " : "", "wrh"[plan->places[i].access],
                plan -> places[i].at.path);
    STRV_FOREACH (path, &plan->unfollowed)
        fprintf(out, "; ? %s", *path);
    fclose(out);
    return text;
}

static void check(const struct example *example)
{
    struct jail_spec spec = { .caller.uid = CALLER, .n.any_path = true, .socket = must_strdup("") };
    struct mount_plan plan;
    struct error err;

    assert_int_equal(mount("tmpfs", top, "tmpfs", 0, "mode=755"), 0);
    apply(example->tree, NULL);
    apply(example->rules, &spec);
    AUTO_CLOSE int root = open(top, O_PATH | O_CLOEXEC);
    assert_int_equal(seteuid(CALLER), 0);
    int r = mount_plan_make(&spec, root, &plan, &err);
    if (r == 0)
        r = mount_plan_move(&plan, spec.workspace_at, &err);
    assert_int_equal(seteuid(0), 0);
    assert_int_equal(umount2(top, MNT_DETACH), 0);

    const char *expected = example->expected;
    AUTO_FREE char *got =
        r < 0 ? must_printf("%s %s", strerrorname_np(-r), err.message) : describe(&plan);
    mount_plan_done(&plan);
    jail_spec_done(&spec);
    if (r < 0
            ? !str_starts(expected, strerrorname_np(-r)) || !strstr(got, strchr(expected, ' ') + 1)
            : !str_equal(got, expected))
        fail_msg("expected \"%s\", got \"%s\"", expected, got);
}

static void check_row(void **state)
{
    check(*state);
}

/* `count` links, each of which leads to the next after 400 times `detour`. */
static void check_chain(int count, const char *detour, const char *expected)
{
    AUTO_FREE char *tree = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&tree, &size));

    fputs("dir /r/d", out);
    for (int link = 0; link < count; link++) {
        fprintf(out, "; link /r/%d ", link);
        for (int i = 0; i < 400; i++)
            fputs(detour, out);
        fprintf(out, "%d", link + 1);
    }
    fprintf(out, "; file /r/%d", count);
    fclose(out);
    check(&(struct example){ "", tree, "read /r; hide 0", expected });
}

static void following_links_has_a_bound(UNUSED void **state)
{
    check_chain(40, "./", "r /r; h /r/40");
    check_chain(41, "./", "r /r"); /* the kernel does not follow it either */
    check_chain(1, "d/../", "r /r; h /r/1");
    check_chain(2, "d/../", "EINVAL too many steps");
}

/* Each link leaves 4,000 bytes to be walked after the next one. */
static void what_is_left_to_walk_has_a_bound(UNUSED void **state)
{
    char rest[4001] = "";

    memset(rest, '/', sizeof(rest) - 1);
    AUTO_FREE char *two = must_printf("link /r/0 1%s; link /r/1 2%s; dir /r/2", rest, rest);
    AUTO_FREE char *three =
        must_printf("link /r/0 1%s; link /r/1 2%s; link /r/2 3%s; dir /r/3", rest, rest, rest);
    check(&(struct example){ "", two, "read /r; hide 0", "r /r; h /r/2" });
    check(&(struct example){ "", three, "read /r; hide 0", "EINVAL File name too long" });
}

/* `count` missing paths to hide, in each of 128 granted folders. */
static void check_hidden_count(int count, const char *expected)
{
    AUTO_FREE char *rules = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&rules, &size));

    fputs("read /r", out);
    for (int i = 1; i < 128; i++)
        fprintf(out, "; read /r/%d", i);
    for (int i = 0; i < count; i++)
        fprintf(out, "; hide missing%d", i);
    fclose(out);

    AUTO_FREE char *tree = NULL;
    out = must(open_memstream(&tree, &size));
    fputs("dir /r", out);
    for (int i = 1; i < 128; i++)
        fprintf(out, "; dir /r/%d", i);
    fclose(out);
    check(&(struct example){ "", tree, rules, expected });
}

static void watched_paths_have_a_bound(UNUSED void **state)
{
    check_hidden_count(256, "r /r");
    check_hidden_count(257, "EINVAL 32768 hidden paths");
}

int main(void)
{
    struct CMUnitTest tests[ARRAY_LEN(examples) + 3] = {
        cmocka_unit_test(following_links_has_a_bound),
        cmocka_unit_test(what_is_left_to_walk_has_a_bound),
        cmocka_unit_test(watched_paths_have_a_bound),
    };

    for (size_t i = 0; i < ARRAY_LEN(examples); i++)
        tests[i + 3] = (struct CMUnitTest){ .name = examples[i].name,
                                            .test_func = check_row,
                                            .initial_state = (void *)&examples[i] };
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        !mkdtemp(top)) {
        perror("make a mount namespace (this test needs root)");
        return 1;
    }
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(top);
    return failed;
}
