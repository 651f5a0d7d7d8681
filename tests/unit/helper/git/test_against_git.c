/* Seeded comparisons with the real git. */
#include "helper/git/merge.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PICK(list) ((list)[(size_t)rand_r(&seed) % ARRAY_LEN(list)])
#define TEXT_MAX (16 * KIB)

static char folder[] = "/tmp/tooljail-git-XXXXXX";
static unsigned seed;

/* Runs a script in the folder, and returns its status. */
PRINTF(1) static int sh(const char *format, ...)
{
    AUTO_FREE char *script = NULL;
    va_list arguments;

    va_start(arguments, format);
    assert_true(vasprintf(&script, format, arguments) > 0);
    va_end(arguments);
    return system(script); // NOLINT(cert-env33-c): the test's own text
}

static void save(const char *path, const char *text)
{
    AUTO_FCLOSE FILE *file = must(fopen(path, "we"));

    fputs(text, file);
}

static size_t load(const char *path, char text[TEXT_MAX])
{
    AUTO_FCLOSE FILE *file = must(fopen(path, "re"));
    size_t size = fread(text, 1, TEXT_MAX - 1, file);

    text[size] = '\0';
    return size;
}

/* Releases of git differ in whether a tab or CR between words becomes a space. */
static void level(char *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] == '\t' || text[i] == '\r')
            text[i] = ' ';
}

static bool reads_as_git_does(const char *text)
{
    AUTO_GIT_CONFIG struct git_config config;
    char theirs[TEXT_MAX], ours[TEXT_MAX], *end = ours;
    bool parses = git_config_parse(text, strlen(text), &config) == 0;

    for (size_t i = 0; i < config.count; i++) {
        end = stpcpy(end, config.entries[i].key);
        if (config.entries[i].value)
            end = stpcpy(stpcpy(end, "\n"), config.entries[i].value);
        end++;
    }
    save("text", text);
    bool git_parses = sh("exec git config --list -z -f text >listed 2>errors") == 0;
    size_t size = load("listed", theirs);
    level(theirs, size);
    level(ours, (size_t)(end - ours));
    if (parses != git_parses || size != (size_t)(end - ours) || memcmp(ours, theirs, size) != 0)
        fail_msg("git reads this in another way:\n%s", text);
    return parses;
}

static void random_texts_are_read_alike(UNUSED void **state)
{
    static const char *const starts[] = { "[a]\n", "[A \"b\"]", "\xef\xbb\xbf[a.B]\r\n", "" };
    static const char *const common[] = {
        "\nk=",
        "\nKey-2 = ",
        "\n\tk\t=\t",
        "\nbare\n",
        "\n[b]",
        "\n[B.c] ",
        "\n[c \"D.\\\"\\e]\"]",
        "\r\nk =",
        "word",
        " ",
        "\t",
        "\"a #; \"",
        "\"\"",
        "\\\n",
        "\\\r\n",
        "\\n",
        "\\t",
        "\\b",
        "\\\\",
        "\\\"",
        " # c",
        ";c\\",
        "\nv=x",
        "\nw=y ",
    };
    static const char *const rare[] = {
        "\"",      "\\",   "[", "]", "=",        "\r",           "\v",         "\f",
        "\n",      ".",    "_", "1", "\xc3\xa9", "\xef\xbb\xbf", "\n[ \"a\"]", "\n[a\t\r\"\"]",
        "\n[a \"", "\n[.]"
    };
    int good = 0, rounds = 600;

    seed = 1;
    for (int round = 0; round < rounds; round++) {
        char text[TEXT_MAX], *end = stpcpy(stpcpy(text, PICK(starts)), "k=");
        for (int count = rand_r(&seed) % 16; count > 0; count--)
            end = stpcpy(end, rand_r(&seed) % 8 ? PICK(common) : PICK(rare));
        good += reads_as_git_does(text);
    }
    assert_in_range(good, rounds / 4, rounds * 3 / 4);
}

/* Merges the repository's file, as a jail's copy of `before`, into `before`. Git must then read the
 * same values of each key as from the file `expected`. */
static size_t merge_and_compare(const char *before, const char *expected)
{
    AUTO_STRV struct strv held = { 0 };
    char after[TEXT_MAX];

    load("repo/.git/config", after);
    AUTO_FREE char *merged = must(git_config_merge(before, before, after, NULL, &held));
    save("merged", merged);
    if (sh("set -e; for file in merged %s; do git config --list -f $file >listed;"
           "sort -s -t= -k1,1 listed >$file.sorted; done; cmp merged.sorted %s.sorted",
           expected, expected) != 0)
        fail_msg("before:\n%s\nafter:\n%s\nmerged:\n%s", before, after, merged);
    return held.count;
}

static void random_edits_land_as_git_would_make_them(UNUSED void **state)
{
    static const char *const pieces[] = {
        "[user]\n\tname = a\n",
        "[User] email = e\n",
        "# note\n",
        "[remote \"o\"]\r\n\tfetch = a\r\n",
        "[remote.o]\nfetch=b\\\n  c\nurl=u ; why\n",
        "[alias]\n\tst = status\n",
        "[branch \"x\"]\n",
        "[include]\npath=none\n",
        "[core]\nbare=false\npager=less\n",
        "\n",
    };
    static const char *const verbs[] = { "--add", "--replace-all", "--unset-all" };
    static const char *const harmless[] = {
        "user.name",    "user.email",     "remote.o.fetch",
        "remote.o.url", "branch.x.merge", "'branch.Y\"z.merge'"
    };
    static const char *const others[] = { "core.pager", "alias.st", "remote.o.uploadpack" };
    static const char *const values[] = { "a", "b", "' c#'", "'d\"\\'" };
    size_t held = 0;

    seed = 2;
    assert_int_equal(sh("mkdir -p repo/.git"), 0);
    for (int round = 0; round < 60; round++) {
        char before[TEXT_MAX] = "", *end = before;
        for (int count = rand_r(&seed) % 7; count > 0; count--)
            end = stpcpy(end, PICK(pieces));
        if (end > before + 1 && end[-2] != '\r' && rand_r(&seed) % 3 == 0)
            end[-1] = '\0';
        save("repo/.git/config", before);
        save("expected", before);
        for (int count = 0; count < 4; count++) {
            const char *verb = PICK(verbs), *value = verb == verbs[2] ? "" : PICK(values);
            bool lands = rand_r(&seed) % 4;
            assert_int_equal(
                sh("for file in repo/.git/config %s; do git config -f $file %s %s %s ||"
                   "test $? = 5 || exit; done",
                   lands ? "expected" : "", verb, lands ? PICK(harmless) : PICK(others), value),
                0);
        }
        held += merge_and_compare(before, "expected");
    }
    assert_true(held > 10);
}

static void everyday_commands_have_nothing_held(UNUSED void **state)
{
    static const char *const commands[] = {
        "config user.name 'Pat Example'",
        "remote add fork git@a.example:b/c.git",
        "remote set-url --add --push fork https://a.example/c.git",
        "push -qu origin main:topic",
        "branch -m main trunk",
        "remote rename origin up",
        "branch -q --set-upstream-to up/main",
        "remote remove fork",
        "submodule -q add \"$PWD/source\" lib/a",
        "submodule -q deinit -f lib/a",
        "submodule -q init",
        "submodule -q sync",
        "worktree add -q --track -b side ../side up/main",
        "sparse-checkout set lib",
    };
    AUTO_STRV struct strv held = { 0 };
    char before[TEXT_MAX];

    assert_int_equal(sh("set -e; rm -rf repo; git init -q -b main source; cd source;"
                        "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a;"
                        "git config uploadpack.allowFilter true; cd ..;"
                        "git clone -q --filter=blob:none \"file://$PWD/source\" repo"),
                     0);
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        assert_null(git_config_sift(before, load("repo/.git/config", before), NULL, &held));
        assert_int_equal(sh("git -C repo -c protocol.file.allow=always %s", commands[i]), 0);
        assert_int_equal(merge_and_compare(before, "repo/.git/config"), 0);
    }
    assert_null(git_config_sift(before, load("repo/.git/config.worktree", before), NULL, &held));
    assert_null(git_config_sift(before, load("repo/.git/modules/lib/a/config", before),
                                "../../../../lib/a", &held));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_texts_are_read_alike),
        cmocka_unit_test(random_edits_land_as_git_would_make_them),
        cmocka_unit_test(everyday_commands_have_nothing_held),
    };

    if (!mkdtemp(folder) || chdir(folder) < 0 || clearenv() != 0 ||
        setenv("PATH", "/usr/bin:/bin", 1) < 0 || setenv("GIT_CONFIG_NOSYSTEM", "1", 1) < 0)
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return sh("rm -rf %s", folder) != 0 || failed;
}
