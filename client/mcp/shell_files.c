/* The tools for a session's files. The supervisor opens each path inside the jail. */
#include "client/mcp/shell.h"

#include "lib/text/text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define IMAGE_MAX (3 * MIB) /* as base64, it stays under what models' APIs take */
#define PATH_PARAMETER(required)                                                                   \
    {                                                                                              \
        "path", "string", "Absolute, or relative to the folder in which the first command starts", \
            required, PATH_MAX - 1                                                                 \
    }
#define AUTO_SPAN __attribute__((cleanup(span_free)))

static const char *argument(const struct shell_call *call, const char *name)
{
    return mcp_receipt_text(call->arguments, name);
}

static size_t count_argument(const struct shell_call *call, const char *name, size_t usual)
{
    const json_t *value = json_object_get(call->arguments, name);

    return value ? (size_t)json_number_value(value) : usual;
}

static json_t *begin_read(struct shell_call *call)
{
    return shell_call_order(call, SHELL_READ, argument(call, "path"), (struct span){ 0 });
}

static bool has_at(struct span file, size_t offset, const char *magic)
{
    return file.size >= offset + strlen(magic) && !memcmp(file.data + offset, magic, strlen(magic));
}

static const char *image_type(struct span file)
{
    if (has_at(file, 0, "\x89PNG\r\n"))
        return "image/png";
    if (has_at(file, 0, "\xff\xd8\xff"))
        return "image/jpeg";
    if (has_at(file, 0, "GIF87a") || has_at(file, 0, "GIF89a"))
        return "image/gif";
    return has_at(file, 0, "RIFF") && has_at(file, 8, "WEBP") ? "image/webp" : NULL;
}

static json_t *image_result(struct span file, const char *type)
{
    if (file.size > IMAGE_MAX)
        return shell_failure("The image has more than 3 MiB. Make a smaller copy with `run`.");

    AUTO_FREE char *base64 = base64_encode(file.data, file.size);
    return must(json_pack("{s[{ss ss ss}] sb}", "content", "type", "image", "data", base64,
                          "mimeType", type, "isError", false));
}

static size_t line_end(struct span file, size_t start)
{
    const char *newline = memchr(file.data + start, '\n', file.size - start);

    return newline ? (size_t)(newline - file.data) + 1 : file.size;
}

/* Whole lines while they fit, or else the start of one. */
static json_t *lines_result(struct span file, size_t first, size_t count, size_t room)
{
    size_t lines = 0, last = 0, from = 0, to = 0;

    for (size_t start = 0, end; start < file.size; start = end) {
        end = line_end(file, start);
        if (++lines == first)
            from = start;
        if (lines == first || (lines > first && lines - first < count && end - from <= room)) {
            to = end;
            last = lines;
        }
    }
    if (first > MAX(lines, 1))
        return shell_failure("The file has only %zu lines.", lines);

    bool cut = to - from > room;
    AUTO_FREE char *shown = mcp_valid_text(file.data + from, MIN(to - from, room));
    AUTO_FREE char *text =
        cut ? must_printf("%s\n[Line %zu of %zu is cut here; `run` can show the rest.]", shown,
                          first, lines)
        : last < lines ? must_printf("%s[Lines %zu to %zu of %zu; the next offset is %zu.]", shown,
                                     first, last, lines, last + 1)
                       : must_strdup(lines ? shown : "[The file is empty.]");
    return mcp_tool_result(text, false);
}

static json_t *take_read(struct shell_call *call, json_t *reply)
{
    AUTO_SPAN struct span file = shell_bytes(reply);
    const char *type = image_type(file);

    if (type)
        return image_result(file, type);
    if (memchr(file.data, '\0', file.size))
        return shell_failure("The file has NUL bytes, so it is binary or UTF-16. `run` can examine "
                             "or convert it.");
    return lines_result(file, count_argument(call, "offset", 1),
                        count_argument(call, "limit", SIZE_MAX), call->shell->output_bytes);
}

const struct shell_tool shell_read_file = {
    .name = "read_file",
    .description = "Reads a text file of the jail, or shows a PNG, JPEG, GIF or WebP image. A long "
                   "file comes in parts, with a last line that says where to go on.",
    .parameters = {
        PATH_PARAMETER(true),
        { "offset", "integer", "The first line to show; lines count from 1", false, INT_MAX },
        { "limit", "integer", "How many lines to show", false, INT_MAX },
    },
    .read_only = true,
    .brief = true,
    .begin = begin_read,
    .take_reply = take_read,
};

static json_t *begin_write(struct shell_call *call)
{
    return shell_call_order(call, SHELL_WRITE, argument(call, "path"),
                            span_of(argument(call, "content")));
}

static json_t *take_write(struct shell_call *call, UNUSED json_t *reply)
{
    AUTO_FREE char *text = must_printf("Wrote %zu bytes.", strlen(argument(call, "content")));

    return mcp_tool_result(text, false);
}

const struct shell_tool shell_write_file = {
    .name = "write_file",
    .description = "Creates or replaces a file of the jail, and makes the folders above it.",
    .parameters = {
        PATH_PARAMETER(true),
        { "content", "string", "All of the file's text", true, SHELL_FILE_MAX },
    },
    .brief = true,
    .begin = begin_write,
    .take_reply = take_write,
};

static json_t *begin_edit(struct shell_call *call)
{
    if (!*argument(call, "old_text"))
        return shell_failure("\"old_text\" is empty. `write_file` creates a file.");
    return begin_read(call);
}

/* Models end lines with LF, whatever the file has. */
static bool ends_lines_with_crlf(struct span file)
{
    for (size_t i = 0; i < file.size; i++)
        if (file.data[i] == '\n' && (i == 0 || file.data[i - 1] != '\r'))
            return false;
    return memchr(file.data, '\n', file.size) != NULL;
}

static struct span with_line_ends(const char *text, bool crlf)
{
    char *copy = must_calloc(2 * strlen(text) + 1, 1), *end = copy;

    for (const char *c = text; *c; c++) {
        if (crlf && *c == '\n' && (c == text || c[-1] != '\r'))
            *end++ = '\r';
        *end++ = *c;
    }
    return (struct span){ copy, (size_t)(end - copy) };
}

/* The first match at or after `from`, or the file's size. */
static size_t find(struct span file, size_t from, struct span text)
{
    const char *found = memmem(file.data + from, file.size - from, text.data, text.size);

    return found ? (size_t)(found - file.data) : file.size;
}

static json_t *replace(struct shell_call *call, struct span file, struct span old, struct span new)
{
    AUTO_FREE char *edited = NULL;
    size_t size, from = 0, count = 0, first = find(file, 0, old);

    if (first == file.size)
        return shell_failure("The file does not contain \"old_text\". Blanks must match too.");
    if (!json_is_true(json_object_get(call->arguments, "replace_all")) &&
        find(file, first + 1, old) < file.size)
        return shell_failure("The file contains \"old_text\" more than once. Add the lines around "
                             "it, or set \"replace_all\".");

    FILE *stream = must(open_memstream(&edited, &size));
    for (size_t at = first; at < file.size && ftell(stream) <= (long)SHELL_FILE_MAX; count++) {
        fwrite(file.data + from, 1, at - from, stream);
        fwrite(new.data, 1, new.size, stream);
        from = at + old.size;
        at = find(file, from, old);
    }
    fwrite(file.data + from, 1, file.size - from, stream);
    fclose(stream);
    if (size > SHELL_FILE_MAX)
        return shell_failure("The file would have more than 16 MiB. Edit it with `run`.");
    call->replaced = count;
    return shell_call_order(call, SHELL_WRITE, argument(call, "path"),
                            (struct span){ must(edited), size });
}

static json_t *take_edit(struct shell_call *call, json_t *reply)
{
    if (call->order == SHELL_WRITE) {
        AUTO_FREE char *text = must_printf("Replaced the text in %zu place%s.", call->replaced,
                                           call->replaced == 1 ? "" : "s");
        return mcp_tool_result(text, false);
    }

    AUTO_SPAN struct span file = shell_bytes(reply);
    bool crlf = ends_lines_with_crlf(file);
    AUTO_SPAN struct span old = with_line_ends(argument(call, "old_text"), crlf);
    AUTO_SPAN struct span new = with_line_ends(argument(call, "new_text"), crlf);
    return replace(call, file, old, new);
}

const struct shell_tool shell_edit_file = {
    .name = "edit_file",
    .description = "Replaces a piece of text in a file of the jail, and leaves the rest as it is.",
    .parameters = {
        PATH_PARAMETER(true),
        { "old_text", "string", "The exact text, which must occur once", true, SHELL_FILE_MAX },
        { "new_text", "string", "What takes its place", true, SHELL_FILE_MAX },
        { "replace_all", "boolean", "Replace it wherever it occurs" },
    },
    .brief = true,
    .begin = begin_edit,
    .take_reply = take_edit,
};

static json_t *begin_list(struct shell_call *call)
{
    const char *path = argument(call, "path");

    return shell_call_order(call, SHELL_LIST, *path ? path : ".", (struct span){ 0 });
}

/* One line each, whatever a tool has put into a name. */
static void print_entry(const json_t *entry, FILE *stream)
{
    const char *kind = mcp_receipt_text(entry, "kind");
    AUTO_FREE char *name = text_printable(mcp_receipt_text(entry, "name"));
    AUTO_FREE char *target = text_printable(mcp_receipt_text(entry, "target"));

    if (str_equal(kind, "folder"))
        fprintf(stream, "%s/\n", name);
    else if (str_equal(kind, "link"))
        fprintf(stream, "%s -> %s\n", name, target);
    else if (str_equal(kind, "file"))
        fprintf(stream, "%s (%lld bytes)\n", name,
                json_integer_value(json_object_get(entry, "bytes")));
    else
        fprintf(stream, "%s (special file)\n", name);
}

static json_t *take_list(struct shell_call *call, json_t *reply)
{
    const json_t *files = json_object_get(reply, "files");
    size_t count = json_array_size(files), shown = 0, size;
    AUTO_FREE char *text = NULL;
    FILE *stream = must(open_memstream(&text, &size));

    while (shown < count && (size_t)ftell(stream) < call->shell->output_bytes)
        print_entry(json_array_get(files, shown++), stream);
    if (shown < count)
        fprintf(stream, "[%zu more entries; `run` can search them.]", count - shown);
    if (count == 0)
        fputs("[The folder is empty.]", stream);
    fclose(stream);
    return mcp_tool_result(must(text), false);
}

const struct shell_tool shell_list_files = {
    .name = "list_files",
    .description = "Lists a folder of the jail, by name. To search a tree, use `run`.",
    .parameters = { PATH_PARAMETER(false) },
    .read_only = true,
    .brief = true,
    .begin = begin_list,
    .take_reply = take_list,
};
