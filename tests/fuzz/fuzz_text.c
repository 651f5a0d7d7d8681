/* The input is taken for each small kind of text. What can be written is read back the same, and
 * the readers of UTF-8 and of wildcards agree with others'. */
#include "client/base/toolchains_command.h"
#include "client/shell/claude.h"
#include "client/shell/words.h"
#include "lib/path/path.h"
#include "lib/policy/limits.h"
#include "lib/policy/pattern.h"
#include "lib/text/spelling.h"
#include "lib/text/text.h"
#include "lib/text/timestamp.h"
#include "lib/wildcard/wildcard.h"
#include "stage/patch_text.h"
#include "tests/fuzz/fuzz.h"

#include <fnmatch.h>
#include <jansson.h>

#define NAMES_MAX 12 /* names_match takes exponential time */

static void try_limits(const char *text)
{
    struct error err;

    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        int64_t value = 0;
        if (limit_parse(limit, text, &value, &err) < 0 || value == LIMIT_CEILING)
            continue;
        struct unit_text shown = unit_format(limit_infos[limit].unit, value);
        require(limit_parse(limit, shown.text, &value, &err) == 0);
    }
}

static void try_time(const char *text)
{
    uint64_t usec = 0, again = 0;

    if (!timestamp_parse(text, &usec))
        return;
    struct timestamp_text shown = timestamp_format(usec);
    require(str_starts(shown.text, "10000-") || /* a zone can push it that far */
            (timestamp_parse(shown.text, &again) && again == usec));
}

static bool is_utf8(const char *text, size_t size)
{
    json_auto_t *string = json_stringn(text, size);

    return string != NULL;
}

static void try_bytes(const char *data, size_t size)
{
    AUTO_FREE char *encoded = base64_encode(data, size);
    size_t valid = text_valid_prefix(data, size), decoded_size = 0;
    AUTO_FREE char *decoded = base64_decode(encoded, strlen(encoded), &decoded_size);

    require(decoded && same_bytes(data, size, decoded, decoded_size));
    free(base64_decode(data, size, &decoded_size));
    require(is_utf8(data, valid) && is_utf8(data, size) == (valid == size));
    require(valid < size || text_unfinished_tail(data, size) == 0);
}

static bool has_controls(char *text)
{
    return patch_has_controls(&(struct pack){ text, .size = strlen(text) });
}

static void try_showing(const char *text)
{
    AUTO_FREE char *printable = text_printable(text), *quoted = patch_quote("a/", text);
    AUTO_FREE char *twice = text_printable(printable);

    require(is_utf8(printable, strlen(printable)) && str_equal(printable, twice));
    require(!has_controls(printable) && !has_controls(quoted) && !strchr(quoted, '\n'));
    spelling_nearest(text, (const char *[]){ "workspace", "", "timeout" }, 3);
}

static void try_words(const char *text)
{
    AUTO_FREE char *quoted = text_shell_word(text), *script = must_strdup(text);
    AUTO_STRV struct strv words = { 0 }, one = { 0 };
    struct words_reader reader = { text, 1 };
    struct error err;

    while (*reader.at && words_read_line(&reader, &words, &err) == 0)
        continue;
    if (!strpbrk(text, "\r\n")) /* a quote ends with its line */
        require(words_read_line(&(struct words_reader){ quoted, 1 }, &one, &err) == 0 &&
                one.count == 1 && str_equal(one.items[0], text));

    char *command[] = { "sh", "-c", script, NULL };
    require(!command_is_plain(command) || !strpbrk(script, ";&|`\n"));
    require(!command_mentions(command, "npm") || strstr(script, "npm"));
    claude_recognise(script);
    require(str_starts(text, script));
}

/* With `for_fnmatch`, only a star keeps its meaning there. */
static void split_names(const char *path, bool for_fnmatch, struct strv *names)
{
    AUTO_FREE char *copy = must_strdup(path);

    for (char *rest = copy, *name; (name = strtok_r(rest, "/", &rest));) {
        AUTO_FREE char *spelt = must_calloc(strlen(name) + 1, 2);
        for (char *out = spelt, *at = name; *at; *out++ = *at++)
            if (for_fnmatch && strchr("?[\\", *at))
                *out++ = '\\';
        if (!str_equal(name, "."))
            strv_add(names, spelt);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): to twice NAMES_MAX
static bool names_match(char *const *pattern, char *const *path)
{
    if (*pattern && str_equal(*pattern, "**"))
        return names_match(pattern + 1, path) || (*path && names_match(pattern, path + 1));
    if (!*pattern || !*path)
        return !*pattern && !*path;
    return fnmatch(*pattern, *path, 0) == 0 && names_match(pattern + 1, path + 1);
}

static void try_wildcard(const char *pattern, const char *path)
{
    AUTO_STRV struct strv wanted = { 0 }, names = { 0 };
    AUTO_FREE char *tidy = path_resolve("/a", path);
    AUTO_FREE char *parent = path_parent(tidy);

    require(str_equal(tidy, "/") || path_is_tidy(tidy));
    require(!pattern_problem(pattern) || wildcard_is_in(pattern));
    require(!wildcard_matches(pattern, tidy) || !tidy[1] ||
            wildcard_may_match_below(pattern, parent));
    split_names(pattern, true, &wanted);
    split_names(path, false, &names);
    if (wanted.count > 0 && names.count > 0 && wanted.count + names.count <= NAMES_MAX)
        require(wildcard_matches(pattern, path) == names_match(wanted.items, names.items));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct unpack input = { .at = (const char *)data, .left = size };
    AUTO_FREE char *text = text_of(input);
    AUTO_FREE char *first_line = text_of(next_line(&input));
    AUTO_FREE char *second_line = text_of(next_line(&input));

    try_limits(text);
    try_time(text);
    try_bytes((const char *)data, size);
    try_showing(text);
    try_words(text);
    try_wildcard(first_line, second_line);
    return 0;
}
