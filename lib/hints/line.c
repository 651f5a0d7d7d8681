#include "lib/hints/line.h"

#include "lib/text/host.h"

#include <stdlib.h>
#include <string.h>

#define PATH_BYTES_MAX 512
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:"

static void add_path(struct strv *paths, const char *start, size_t length)
{
    if (length > 0 && length <= PATH_BYTES_MAX && paths->count < LINE_PATHS_MAX &&
        !memmem(start, length, "://", 3))
        strv_take(paths, must(strndup(start, length)));
}

/* The last comes first, since that is the target of a copy or a move. */
static void add_quoted(const char *text, struct strv *paths)
{
    static const char *const quotes[][2] = {
        { "'", "'" }, { "\"", "\"" }, { "`", "`" }, { "\u2018", "\u2019" }
    };
    const char *starts[LINE_PATHS_MAX], *ends[LINE_PATHS_MAX];
    size_t count = 0;

    for (const char *at = text; *at && count < LINE_PATHS_MAX; at++) {
        if (at > text && !strchr(" (=", at[-1]))
            continue;
        for (size_t i = 0; i < ARRAY_LEN(quotes); i++) {
            const char *end = str_starts(at, quotes[i][0])
                                  ? strstr(at + strlen(quotes[i][0]), quotes[i][1])
                                  : NULL;
            if (!end)
                continue;
            starts[count] = at + strlen(quotes[i][0]);
            at = ends[count++] = end;
            break;
        }
    }
    while (count-- > 0)
        add_path(paths, starts[count], (size_t)(ends[count] - starts[count]));
}

/* The first word is the program's own name, unless the error follows it at once. */
static void add_words_with_slash(const struct line *line, struct strv *paths)
{
    const char *text = line->text;
    size_t first = strcspn(text, " ");

    for (const char *at = text + (first + 1 < line->phrase ? first : 0); *at;) {
        at += strspn(at, " \t(");
        size_t length = strcspn(at, " \t"), kept = length;
        while (kept > 0 && strchr(":,;)", at[kept - 1]))
            kept--;
        if (memchr(at, '/', kept))
            add_path(paths, at, kept);
        at += length;
    }
}

/* As in "cat: notes: Permission denied". */
static void add_word_before(const struct line *line, struct strv *paths)
{
    const char *text = line->text, *colon = memrchr(text, ':', line->phrase + 1);
    const char *blank = colon ? memrchr(text, ' ', (size_t)(colon - text)) : NULL;

    /* A last word such as "Error:" or "EROFS:" is no path. */
    if (blank && !strpbrk(blank, "[(") && blank[1] != 'E')
        add_path(paths, blank + 1, (size_t)(colon - blank - 1));
}

void line_find_paths(const struct line *line, struct strv *paths)
{
    add_quoted(line->text, paths);
    if (paths->count == 0)
        add_words_with_slash(line, paths);
    if (paths->count == 0)
        add_word_before(line, paths);
}

static char *host_at(const char *start, bool *is_local)
{
    size_t length = strspn(start, HOST_LETTERS);
    const char *after = start + length;
    struct error ignored;
    struct host host;
    char text[HOST_TEXT_SIZE];

    while (length > 0 && strchr(":.", start[length - 1]))
        length--;
    AUTO_FREE char *word = must(strndup(start, length));
    *is_local |= str_starts(word, "localhost") || str_starts(word, "127.") ||
                 str_starts(word, "0.0.0.0") || str_starts(word, "::1");
    if (*is_local || !strchr(word, '.') || host_parse(word, &host, &ignored) < 0)
        return NULL;
    if (str_starts(after, " port "))
        host.port = (uint16_t)strtoul(after + strlen(" port "), NULL, 10);
    if (host.port == 80 || host.port == 443)
        host.port = 0;
    host_format(&host, text);
    return must_strdup(text);
}

char *line_find_host(const struct line *line, bool *ret_is_local)
{
    static const char *const marks[] = {
        "://",       "host='",        "hostname ",      "connect to host ",
        "dial tcp ", "tcp: address ", "address \u2018", "address '"
    };
    const char *after = line->text + line->phrase_end;
    char *host = NULL;

    *ret_is_local = false;
    for (size_t i = 0; i < ARRAY_LEN(marks) && !host; i++) {
        const char *mark = strstr(line->text, marks[i]);
        if (mark)
            host = host_at(mark + strlen(marks[i]), ret_is_local);
    }
    return host ? host : host_at(after + strspn(after, ": '"), ret_is_local);
}
