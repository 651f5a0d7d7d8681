#include "client/base/flags.h"

#include "lib/text/spelling.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

void flag_parser_add(struct flag_parser *parser, const struct flag *flags)
{
    for (; flags && flags->name && parser->count < FLAGS_MAX; flags++)
        parser->flags[parser->count++] = *flags;
}

/* The last flag of that name wins, so a subcommand's own comes before a shared one. */
static int find_flag(const struct flag_parser *parser, const char *command, const char *word,
                     struct error *err)
{
    const char *names[FLAGS_MAX];
    const char *name = word + strspn(word, "-");

    for (size_t i = parser->count; i-- > 0;) {
        names[i] = parser->flags[i].name;
        if (name == word + 2 && str_equal(name, names[i]))
            return (int)i;
    }

    const char *nearest = spelling_nearest(name, names, parser->count);
    if (nearest)
        return error_set(err, EINVAL, "unknown option %s; did you mean --%s?", word, nearest);
    return error_set(err, EINVAL, "unknown option %s; see `tooljail %s --help`", word, command);
}

/* Returns how many of `words` the flag took. */
static int take_flag(const struct flag_parser *parser, const char *command, char **words,
                     struct error *err)
{
    const char *equals = strchrnul(words[0], '=');
    AUTO_FREE char *word = must(strndup(words[0], (size_t)(equals - words[0])));
    int index = find_flag(parser, command, word, err);

    if (index < 0)
        return index;

    const struct flag *flag = &parser->flags[index];
    if (flag->set) {
        *flag->set = true;
        return *equals ? error_set(err, EINVAL, "%s takes no value", word) : 1;
    }

    const char *value = *equals ? equals + 1 : words[1];
    if (!value || (!*equals && str_equal(value, "--")))
        return error_set(err, EINVAL, "%s needs a value", word);
    if (flag->value)
        *flag->value = value;
    else if (flag->list)
        strv_add(flag->list, value);
    else if (parser->take && parser->take(parser->data, (size_t)index, value, err) < 0)
        return error_set(err, err->code, "%s: %s", word, err->message);
    return *equals ? 1 : 2;
}

int flag_parser_run(const struct flag_parser *parser, int argc, char **argv, struct error *err)
{
    int kept = 1;
    bool flags_ended = false;

    for (int i = 1, taken = 1; i < argc; i += taken) {
        taken = 1;
        if (flags_ended || argv[i][0] != '-' || !argv[i][1]) {
            argv[kept++] = argv[i];
            flags_ended |= parser->stops_at_operand;
        } else if (str_equal(argv[i], "--")) {
            flags_ended = true;
        } else if (str_equal(argv[i], "--help") || str_equal(argv[i], "-h")) {
            return 1;
        } else {
            taken = take_flag(parser, argv[0], argv + i, err);
            if (taken < 0)
                return taken;
        }
    }
    argv[kept] = NULL;
    return 0;
}

int flags_parse(int argc, char **argv, const struct flag *flags, const char *help,
                const char **ret_socket, char ***ret_operands, struct error *err)
{
    const char *socket = NULL;
    struct flag_parser parser = { { { "socket", .value = &socket } }, .count = 1 };

    flag_parser_add(&parser, flags);
    int r = flag_parser_run(&parser, argc, argv, err);
    if (r > 0)
        fputs(help, stdout);
    if (ret_socket)
        *ret_socket = socket;
    *ret_operands = argv + 1;
    return r;
}
