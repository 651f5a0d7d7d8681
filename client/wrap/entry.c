#include "client/wrap/entry.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define NO_ARGS_LABEL "wrapped-args=none" /* the entry had no "args" */

static size_t offset_of(const struct settings *settings, struct position position)
{
    return (size_t)(position.at - settings->document.text);
}

static const char *text_at(const struct settings *settings, size_t at)
{
    return settings->text + settings->mark + at;
}

static size_t string_end(const struct settings *settings, size_t at)
{
    for (at++; settings->bare[at] != '"'; at++)
        at += settings->bare[at] == '\\';
    return at + 1;
}

/* A string as the file spells it. */
static char *spelling_of(const struct settings *settings, const struct node *node)
{
    size_t at = offset_of(settings, node->start);

    return must(strndup(text_at(settings, at), string_end(settings, at) - at));
}

static void replace_string(struct settings *settings, const struct node *node, char *spelling)
{
    size_t at = offset_of(settings, node->start);

    settings_splice(settings, at, string_end(settings, at) - at, spelling);
}

static char *quoted(const char *text)
{
    json_auto_t *string = must(json_string(text));

    return must(json_dumps(string, JSON_ENCODE_ANY));
}

/* The line break and the indent before what starts a line, and a space for anything else. */
static char *gap_before(const struct settings *settings, size_t at)
{
    const char *end = text_at(settings, at), *start = end;

    while (start[-1] == ' ' || start[-1] == '\t')
        start--;
    if (start[-1] != '\n' && start[-1] != '\r')
        return must_strdup(" ");
    start -= start[-1] == '\n' && start[-2] == '\r' ? 2 : 1;
    return must(strndup(start, (size_t)(end - start)));
}

/* An option shares a line with its value. */
static char *prefix_of(const struct strv *options, bool has_args, const char *gap,
                       const char *command)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));

    fputs("\"mcp\"", out);
    STRV_FOREACH (option, options) {
        AUTO_FREE char *word = quoted(*option);
        fprintf(out, ",%s%s", str_starts(*option, "--") ? gap : " ", word);
    }
    if (!has_args)
        fputs(", \"--label\", \"" NO_ARGS_LABEL "\"", out);
    fprintf(out, ",%s\"--\",%s%s", gap, gap, command);
    fclose(out);
    return must(text);
}

void entry_wrap(struct settings *settings, const struct node *entry, const char *program,
                const struct strv *options, const struct strv *moved)
{
    struct node command, args, env, first = { 0 };
    bool has_args = node_find(entry, "args", &args);

    node_find(entry, "command", &command);
    replace_string(settings, &command, quoted(program));

    bool has_first = has_args && node_next(&args, &first);
    AUTO_FREE char *spelling = spelling_of(settings, &command);
    AUTO_FREE char *gap =
        gap_before(settings, offset_of(settings, has_first ? first.start : command.key_start));
    AUTO_FREE char *prefix = prefix_of(options, has_args, has_first ? gap : " ", spelling);
    if (has_first)
        settings_splice(settings, offset_of(settings, first.start), 0,
                        must_printf("%s,%s", prefix, gap));
    else if (has_args)
        settings_splice(settings, offset_of(settings, args.start) + 1, 0, must_strdup(prefix));
    else
        settings_splice(settings, string_end(settings, offset_of(settings, command.start)), 0,
                        must_printf(",%s\"args\": [%s]", gap, prefix));
    if (node_find(entry, "env", &env))
        for (struct node variable = { 0 }; node_next(&env, &variable);)
            if (strv_contains(moved, variable.key))
                settings_splice(settings, offset_of(settings, variable.key_start) + 1, 0,
                                must_strdup(MOVED_PREFIX));
}

static void cut(struct settings *settings, size_t from, size_t to)
{
    settings_splice(settings, from, to - from, must_strdup(""));
}

/* Cuts the comma that follows `at`, if one does, and the space after that. Comments stay. */
static void cut_comma(struct settings *settings, size_t at)
{
    at += strspn(settings->bare + at, BLANKS);
    if (settings->bare[at] == ',')
        cut(settings, at, at + 1 + strspn(text_at(settings, at + 1), BLANKS));
}

/* The last element of `list` is the string `last`. */
static void cut_member(struct settings *settings, const struct node *list, const struct node *last)
{
    size_t start = offset_of(settings, list->key_start), before = start - 1;
    size_t end = string_end(settings, offset_of(settings, last->start));

    end += strcspn(settings->bare + end, "]") + 1;
    while (strchr(BLANKS, settings->bare[before]))
        before--;
    if (settings->bare[before] == ',') {
        cut(settings, before, before + 1);
        if (before + 1 + strspn(text_at(settings, before + 1), BLANKS) == start)
            start = before + 1;
    } else {
        cut_comma(settings, end);
    }
    cut(settings, start, end);
}

static void restore_variables(struct settings *settings, const struct node *entry)
{
    struct node env;

    if (!node_find(entry, "env", &env) || !json_is_object(env.json))
        return;
    for (struct node variable = { 0 }; node_next(&env, &variable);) {
        size_t at = offset_of(settings, variable.key_start) + 1;
        if (str_starts(text_at(settings, at), MOVED_PREFIX))
            cut(settings, at, at + strlen(MOVED_PREFIX));
    }
}

bool entry_unwrap(struct settings *settings, const struct node *entry)
{
    struct node command, args, word = { 0 };
    bool is_ours = false, had_args = true, ended = false;

    if (!node_find(entry, "command", &command) || !node_find(entry, "args", &args) ||
        !json_is_array(args.json))
        return false;
    while (!ended && node_next(&args, &word) && json_is_string(word.json)) {
        const char *text = json_string_value(word.json);
        is_ours |= str_starts(text, WRAPPED_LABEL);
        had_args &= !str_equal(text, NO_ARGS_LABEL);
        ended = str_equal(text, "--");
    }
    if (!is_ours || !ended || !node_next(&args, &word) || !json_is_string(word.json))
        return false;

    replace_string(settings, &command, spelling_of(settings, &word));
    restore_variables(settings, entry);
    if (!had_args && word.index + 1 == json_array_size(args.json)) {
        cut_member(settings, &args, &word);
        return true;
    }
    for (struct node ours = { 0 }; node_next(&args, &ours) && ours.index <= word.index;) {
        size_t start = offset_of(settings, ours.start), end = string_end(settings, start);
        cut(settings, start, end);
        cut_comma(settings, end);
    }
    return true;
}
