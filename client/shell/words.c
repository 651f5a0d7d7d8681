#include "client/shell/words.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Curly quotes, and spaces that are wide, unbreakable or invisible: they would join the value. */
static const char *const lookalikes[] = { "\u2018", "\u2019", "\u201c", "\u201d", "\u201e",
                                          "\u00a0", "\u202f", "\u200b", "\u3000", "\ufeff" };

static size_t line_break(const char *text)
{
    if (str_starts(text, "\r\n"))
        return 2;
    return *text == '\n' || *text == '\r';
}

static bool skip_joined_break(struct words_reader *reader)
{
    if (*reader->at != '\\' || !line_break(reader->at + 1))
        return false;
    reader->at += 1 + line_break(reader->at + 1);
    reader->line++;
    return true;
}

static int check_character(const char *at, char quote, struct error *err)
{
    if (quote != '\'' && (*at == '$' || *at == '`'))
        return error_set(err, EINVAL,
                         "%c is not expanded here; write ~ for your home folder, --env NAME to "
                         "pass a variable on, or single quotes for the character itself",
                         *at);
    for (size_t i = 0; !quote && i < ARRAY_LEN(lookalikes); i++)
        if (str_starts(at, lookalikes[i]))
            return error_set(err, EINVAL,
                             "it has a curly quote or an unusual space; type a plain one, or put "
                             "the value in plain quotes");
    return 0;
}

static bool is_escape(const char *at, char quote)
{
    return at[0] == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\$`", at[1])));
}

static int copy_word(struct words_reader *reader, FILE *word, struct error *err)
{
    char quote = 0;

    while (*reader->at && !line_break(reader->at) && (quote || !strchr(" \t", *reader->at))) {
        if (quote != '\'' && skip_joined_break(reader))
            continue;

        const char *at = reader->at++;
        if (is_escape(at, quote))
            fputc(*reader->at++, word);
        else if (*at == quote)
            quote = 0;
        else if (!quote && (*at == '"' || *at == '\''))
            quote = *at;
        else if (check_character(at, quote, err) < 0)
            return -err->code;
        else
            fputc(*at, word);
    }
    return quote ? error_set(err, EINVAL, "the quote %c is not closed", quote) : 0;
}

static int read_word(struct words_reader *reader, struct strv *words, struct error *err)
{
    const char *home = getenv("HOME");
    char *word = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&word, &size));

    if (home && str_starts(reader->at, "~/")) {
        fputs(home, stream);
        reader->at++;
    }

    int r = copy_word(reader, stream, err);
    fclose(stream);
    strv_take(words, must(word));
    return r;
}

int words_read_line(struct words_reader *reader, struct strv *words, struct error *err)
{
    while (*reader->at && !line_break(reader->at)) {
        if (*reader->at == ' ' || *reader->at == '\t')
            reader->at++;
        else if (*reader->at == '#')
            reader->at += strcspn(reader->at, "\r\n");
        else if (!skip_joined_break(reader) && read_word(reader, words, err) < 0)
            return -err->code;
    }
    reader->at += line_break(reader->at);
    reader->line++;
    return 0;
}
