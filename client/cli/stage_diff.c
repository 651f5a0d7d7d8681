/* tooljail stage diff. The names and the contents are a tool's, and must stay text. */
#include "client/cli/stage.h"

#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GIT_FOLDER ".git/"

/* What a patch's last piece had of a character that the next one finishes. */
struct split {
    char bytes[3];
    size_t size;
};

static int start(struct ask *ask, const char *method)
{
    if (ask_connect(ask) < 0)
        return -ask->err.code;
    return link_send(ask->link, method, ask->parameters, true, NULL, 0, &ask->err) < 0
               ? -ask->err.code
               : 1;
}

/* Returns 1 if more replies follow. */
static int receive(struct ask *ask)
{
    json_decref(ask->reply);
    ask->reply = NULL;
    return ask_flush(ask) < 0 ? -ask->err.code
                              : link_receive(ask->link, true, &ask->reply, &ask->err);
}

/* The length of `path` up to and with its first ".git/", or 0. */
static size_t git_folder_length(const char *path)
{
    const char *inner = strstr(path, "/" GIT_FOLDER);

    if (str_starts(path, GIT_FOLDER))
        return strlen(GIT_FOLDER);
    return inner ? (size_t)(inner - path) + strlen("/" GIT_FOLDER) : 0;
}

/* `folded` counts the changes below each .git folder. */
static void print_change(const json_t *change, json_t *folded)
{
    const char *name = "", *what = "", *kind = "";
    int is_protected = 0, is_conflict = 0;

    json_unpack((json_t *)change, "{ss ss ss sb sb}", "path", &name, "change", &what, "kind", &kind,
                "protected", &is_protected, "conflict", &is_conflict);

    AUTO_FREE char *path = text_printable(name);
    AUTO_FREE char *folder = must(strndup(path, git_folder_length(path)));
    if (*folder)
        json_object_set_new(folded, folder,
                            json_integer(json_integer_value(json_object_get(folded, folder)) + 1));
    if (!*folder || is_protected || is_conflict)
        printf("%-8s  %s%s%s%s%s\n", what, path, str_equal(kind, "folder") ? "/" : "",
               str_equal(kind, "link") ? "  (link)" : "", is_protected ? "  (protected)" : "",
               is_conflict ? "  (conflict)" : "");
}

int stage_diff(struct ask *ask, bool json)
{
    json_auto_t *folded = must(json_object());
    const char *folder = NULL;
    const json_t *item = NULL;
    size_t i = 0;
    int r = start(ask, "DiffStage");

    while (r > 0) {
        r = receive(ask);
        json_array_foreach (json_object_get(ask->reply, "changes"), i, item) {
            if (json)
                print_json_line(item);
            else
                print_change(item, folded);
        }
    }
    json_object_foreach (folded, folder, item)
        printf("%-8s  %s  (%lld change%s)\n", "folded", folder, json_integer_value(item),
               json_integer_value(item) == 1 ? "" : "s");
    return r;
}

/* Keeps newlines and tabs. */
static void print_escaped(const char *data, size_t size)
{
    for (size_t at = 0, end = 0; at < size; at = ++end) {
        while (end < size && data[end] && data[end] != '\n' && data[end] != '\t')
            end++;

        AUTO_FREE char *part = must(strndup(data + at, end - at));
        AUTO_FREE char *printable = text_printable(part);
        fputs(printable, stdout);
        if (end < size && data[end])
            putchar(data[end]);
        else if (end < size)
            fputs("\\x00", stdout);
    }
}

static void print_for_terminal(const char *data, size_t size, struct split *split)
{
    size_t total = split->size + size;
    AUTO_FREE char *joined = must_calloc(total + 1, 1);

    memcpy(mempcpy(joined, split->bytes, split->size), data, size);
    split->size = text_unfinished_tail(joined, total);
    memcpy(split->bytes, joined + total - split->size, split->size);
    print_escaped(joined, total - split->size);
}

/* Without `split`, the bytes as they are. */
static int print_piece(struct ask *ask, struct split *split)
{
    const json_t *text = json_object_get(ask->reply, "text");
    const char *encoded = json_string_value(json_object_get(ask->reply, "base64"));
    size_t size = json_string_length(text);
    AUTO_FREE char *decoded = encoded ? base64_decode(encoded, strlen(encoded), &size) : NULL;
    const char *data = encoded ? decoded : json_string_value(text);

    if (encoded && !decoded)
        return error_set(&ask->err, EPROTO, "a piece of the supervisor's patch is not base64");
    if (data && split)
        print_for_terminal(data, size, split);
    else if (data)
        fwrite(data, 1, size, stdout);
    return 0;
}

int stage_patch(struct ask *ask, bool json)
{
    bool escapes = !json && isatty(STDOUT_FILENO);
    struct split split = { 0 };

    if (escapes)
        json_object_set_new(ask->parameters, "raw", json_true());

    int r = start(ask, "GetStagePatch");
    while (r > 0) {
        r = receive(ask);
        if (r >= 0 && json)
            print_json_line(ask->reply);
        else if (r >= 0 && print_piece(ask, escapes ? &split : NULL) < 0)
            return -ask->err.code;
    }
    print_escaped(split.bytes, split.size);
    return r;
}
