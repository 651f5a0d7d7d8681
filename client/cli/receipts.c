/* tooljail receipts */
#include "client/cli/commands.h"
#include "client/cli/selection.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FOLLOW_PAUSE_USEC (200 * USEC_PER_MSEC)
#define ROW_FORMAT "%-20.20s  %6s  %-12s  %-12s  %4s  %8s  %8s  %7s  "

static const char help[] =
    "Usage: tooljail receipts [OPTIONS]\n\n"
    "Prints the logged receipts of your calls (for root, everyone's), oldest first.\n\n"
    "  --json              one receipt a line\n" SELECTION_HELP
    "  --id ID             only those with this id\n"
    "  --follow            keep printing as calls end\n"
    "  --cursor CURSOR     start after this cursor\n"
    "  --cursor-file FILE  start after the cursor in FILE, if any, and keep the next one there\n"
    "  --socket PATH       the supervisor's socket\n\n"
    "Example:\n  tooljail receipts --json --cursor-file billed.cursor >> new.jsonl\n";

struct choices {
    const char *id, *cursor, *cursor_file;
    bool json, follow;
};

static struct unit_text number_cell(const json_t *object, const char *key, enum unit unit)
{
    const json_t *number = json_object_get(object, key);

    if (!json_is_integer(number))
        return (struct unit_text){ "-" };
    return unit_format(unit, json_integer_value(number));
}

static void print_row(json_t *receipt)
{
    const json_t *usage = json_object_get(receipt, "usage");
    const char *started = "";
    const char *tenant = "";
    const char *outcome = "";
    const char *id = "";
    const char *command = "";

    json_unpack(receipt, "{s?s,s?s,s?s,s?s,s?s}", "startedAt", &started, "tenant", &tenant,
                "outcome", &outcome, "id", &id, "command", &command);
    AUTO_FREE char *second = must_printf("%.19sZ", started);
    AUTO_FREE char *line =
        must_printf(ROW_FORMAT "%s %s", second, number_cell(receipt, "callerUid", UNIT_COUNT).text,
                    tenant, outcome, number_cell(receipt, "exitCode", UNIT_COUNT).text,
                    number_cell(usage, "wallUsec", UNIT_USEC).text,
                    number_cell(usage, "cpuUsec", UNIT_USEC).text,
                    number_cell(usage, "memoryPeakBytes", UNIT_BYTES).text, id, command);
    AUTO_FREE char *printable = text_printable(line);
    puts(printable);
}

static int cursor_load(struct ask *ask, const char *path)
{
    char text[256];
    ssize_t r = file_read(AT_FDCWD, path, text, sizeof(text));

    if (r < 0 && r != -ENOENT)
        return error_system(&ask->err, (int)-r, "read %s", path);
    text[strcspn(text, "\n")] = '\0';
    return ask_set(ask, "cursor", text[0] ? text : NULL);
}

/* Only after the receipts before it are out: a reader that dies sees some again, and misses none.
 */
static int cursor_save(struct ask *ask, const char *path, const char *cursor)
{
    AUTO_FREE char *draft = must_printf("%s.XXXXXX", path);
    AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);

    if (fd < 0)
        return error_system(&ask->err, errno, "write %s", path);
    (void)fdatasync(STDOUT_FILENO); /* fails where the output is not a file */
    if (dprintf(fd, "%s\n", cursor) < 0 || fdatasync(fd) < 0 || rename(draft, path) < 0) {
        int r = error_system(&ask->err, errno, "write %s", path);
        unlink(draft);
        return r;
    }
    return 0;
}

static int print_page(struct ask *ask, const struct choices *choices, bool first)
{
    const json_t *receipts = json_object_get(ask->reply, "receipts");

    if (first && !choices->json)
        printf(ROW_FORMAT "ID COMMAND\n", "STARTED", "UID", "TENANT", "OUTCOME", "EXIT", "WALL",
               "CPU", "MEMORY");
    for (size_t i = 0; i < json_array_size(receipts); i++)
        if (choices->json)
            print_json_line(json_array_get(receipts, i));
        else
            print_row(json_array_get(receipts, i));
    return ask_flush(ask);
}

static int print_all(struct ask *ask, const struct choices *choices)
{
    AUTO_FREE char *saved = NULL;

    for (bool first = true;; first = false) {
        int at_end = ask_receipts(ask);
        int r = at_end < 0 ? at_end : print_page(ask, choices, first);
        const char *cursor = json_string_value(json_object_get(ask->reply, "cursor"));

        if (r == 0 && choices->cursor_file && (first || !str_equal(saved, cursor))) {
            free(saved);
            saved = must_strdup(cursor);
            r = cursor_save(ask, choices->cursor_file, cursor);
        }
        if (r < 0 || (at_end && !choices->follow))
            return r;
        if (at_end)
            usleep(FOLLOW_PAUSE_USEC);
    }
}

int command_receipts(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    struct choices choices = { 0 };
    AUTO_SELECTION struct selection selection = { 0 };
    const struct flag flags[] = {
        SELECTION_FLAGS(selection),
        { "id", .value = &choices.id },
        { "cursor", .value = &choices.cursor },
        { "cursor-file", .value = &choices.cursor_file },
        { "json", .set = &choices.json },
        { "follow", .set = &choices.follow },
        { 0 },
    };

    int r = ask_parse(&ask, argc, argv, flags, help, false);
    if (r == 0)
        r = selection_apply(&selection, &ask);
    if (r == 0)
        r = ask_set(&ask, "id", choices.id);
    if (r == 0 && selection.until && (choices.follow || choices.cursor_file))
        r = error_set(&ask.err, EINVAL,
                      "--until cannot go with --follow or --cursor-file, which would pass over "
                      "the later receipts");
    if (r == 0 && choices.cursor_file)
        r = cursor_load(&ask, choices.cursor_file);
    if (r == 0)
        r = ask_set(&ask, "cursor", choices.cursor);
    if (r == 0)
        r = print_all(&ask, &choices);
    return ask_finish(&ask, r);
}
