/* tooljail toolchains: what `run` takes from the caller's surroundings. The Python and Node clients
 * run it too, so that all three agree. */
#include "client/base/options.h"
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>

#define INPUT_MAX (16 * MIB)

static const char help[] =
    "Usage: tooljail toolchains [--json] [OPTIONS] [-- COMMAND [ARG...]]\n\n"
    "Prints the grants, caches and variables that `tooljail run` with these options has, after it\n"
    "has looked at your PATH, your variables and the workspace. Nothing is run.\n\n"
    "  --json                    one object a line: the first to try, then those to try if the\n"
    "                            supervisor refuses the one before\n"
    "  --stdin                   read Run's parameters from stdin, in place of the options\n\n"
    "Example:\n"
    "  tooljail toolchains -- cargo test\n";

static const char *const lists[] = { "read", "hide", "cache" };

static size_t read_input(void *buffer, size_t size, void *total)
{
    size_t got = fread(buffer, 1, size, stdin);

    return (*(size_t *)total += got) > INPUT_MAX ? (size_t)-1 : got;
}

static int take_input(struct options *options, struct strv *command, struct error *err)
{
    static char *const none[] = { NULL };
    json_error_t problem;
    size_t total = 0;
    json_auto_t *request = json_load_callback(read_input, &total, 0, &problem);
    const json_t *argv = json_object_get(request, "argv");

    if (!json_is_object(request))
        return error_set(err, EINVAL, "stdin must be one JSON object of at most 16 MiB%s%s",
                         request ? "" : ": ", request ? "" : problem.text);
    for (size_t i = 0; json_is_string(json_array_get(argv, i)); i++)
        strv_add(command, json_string_value(json_array_get(argv, i)));
    options_done(options);
    options->request = json_incref(request);
    options->fallback =
        toolchains_add(&options->toolchains, request, command->items ? command->items : none);
    return 0;
}

static void print_item(const char *label, const char *name, const char *value)
{
    AUTO_FREE char *text = must_printf("%s%s%s", name, name[0] ? "=" : "", value ? value : "");
    AUTO_FREE char *printable = text_printable(text);

    printf("%-6s %s\n", label, printable);
}

static void print_text(const json_t *request)
{
    const char *name;
    const json_t *item;
    size_t at;

    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        json_array_foreach (json_object_get(request, lists[i]), at, item)
            print_item(lists[i], "", json_string_value(item));
    json_object_foreach (json_object_get(request, "env"), name, item)
        print_item("env", name, json_string_value(item));
}

static void print_json(const json_t *request, const char *notice)
{
    json_auto_t *line = must(json_pack("{s:O*}", "env", json_object_get(request, "env")));

    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        if (json_object_get(request, lists[i]))
            json_object_set(line, lists[i], json_object_get(request, lists[i]));
    if (notice) {
        AUTO_FREE char *printable = text_printable(notice);
        json_object_set_new(line, "notice", json_string(printable));
    }
    print_json_line(line);
}

int command_toolchains(int argc, char **argv)
{
    __attribute__((cleanup(options_done))) struct options options = { 0 };
    AUTO_STRV struct strv command = { 0 };
    bool json = false, from_input = false;
    const struct flag flags[] = { { "json", .set = &json },
                                  { "stdin", .set = &from_input },
                                  { 0 } };
    struct link *link = NULL;
    struct error err;
    int r = options_parse(argc, argv, flags, help, &options, &err);

    if (r == 0 && from_input)
        r = take_input(&options, &command, &err);
    if (r != 0)
        return r > 0 ? 0 : complain("%s", err.message);
    if (options.fallback) /* without a supervisor, there is no ceiling to know */
        link_open(options.socket, &link, &err);
    if (json) {
        for (json_t *request = options.request; request;
             request = options_retry_work(&options, link, -EPERM))
            print_json(request, options.toolchains.notice);
    } else {
        options_settle(&options, link);
        print_text(options.request);
    }
    link_free(link);
    return 0;
}
