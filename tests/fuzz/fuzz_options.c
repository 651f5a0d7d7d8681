/* A command line, one word a line. It is given to `run`, `cp`, `forward` and `receipts`, each as
 * far as its first question to a supervisor. */
#include "client/base/options.h"
#include "client/cli/cp.h"
#include "client/cli/forward.c" // NOLINT(bugprone-suspicious-include)
#include "client/cli/selection.h"
#include "lib/text/timestamp.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

#define WORDS_MAX 64

int STAND_IN(complain)(const char *format UNUSED, ...)
{
    return EXIT_REFUSED;
}

/* The session's path is the end of one operand, and the other is taken as it stands. */
static int check_copy(struct copy *copy, int remote, const char *path, const char *local)
{
    char **operands = copy->ask.operands;
    const char *after_id = must(strchr(operands[remote], ':'));

    require(*json_string_value(json_object_get(copy->ask.parameters, "session")) ||
            after_id == operands[remote]);
    require(str_equal(path, after_id[1] ? after_id + 1 : ".") && local == operands[!remote]);

    AUTO_FREE char *name = copy_name(path);
    require(*name && !strchr(name, '/') && !str_equal(name, ".."));
    return error_set(&copy->ask.err, ESRCH, "no such session");
}

int STAND_IN(copy_out)(struct copy *copy, const char *path, const char *local)
{
    return check_copy(copy, 0, path, local);
}

int STAND_IN(copy_in)(struct copy *copy, const char *local, const char *path)
{
    return check_copy(copy, 1, path, local);
}

static void try_forward(char **operands)
{
    AUTO_ASK struct ask ask = { .operands = operands, .parameters = must(json_object()) };
    int local = take_operands(&ask);
    json_int_t port = json_integer_value(json_object_get(ask.parameters, "port"));

    if (local < 0)
        return;
    require(local <= UINT16_MAX && port >= 1 && port <= UINT16_MAX);
    require(!operands[1][strspn(operands[1], "0123456789:")]);
    require(strchr(operands[1], ':') || local == port);
}

static void try_selection(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    AUTO_SELECTION struct selection selection = { 0 };
    const struct flag flags[] = { SELECTION_FLAGS(selection), { 0 } };
    uint64_t usec = 0;

    if (ask_parse(&ask, argc, argv, flags, "", false) != 0 || selection_apply(&selection, &ask) < 0)
        return;

    const char *since = json_string_value(json_object_get(ask.parameters, "since"));
    require(!since == !selection.since);
    require(!since || !timestamp_parse(since, &usec) || usec == selection.since_usec);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must(strndup((const char *)data, size));
    char *argv[WORDS_MAX + 1] = { "run" };
    char *words[WORDS_MAX + 1]; /* a parser may reorder them */
    AUTO_STRV struct strv allowed = { 0 };
    const struct flag flags[] = { { "allow", .list = &allowed }, { 0 } };
    struct options options;
    struct error err;
    int argc = 1;

    /* These would open any file that the fuzzer names, or flood its log. */
    if (strstr(text, "--policy") || strstr(text, "--help") || strstr(text, "-h\n") ||
        (strlen(text) >= 2 && str_equal(text + strlen(text) - 2, "-h")))
        return 0;
    for (char *rest = text; rest && argc < WORDS_MAX;)
        argv[argc++] = strsep(&rest, "\n");
    try_forward(argv + 1);
    try_selection(argc, memcpy(words, argv, sizeof(argv)));
    command_cp(argc, memcpy(words, argv, sizeof(argv)));
    if (options_parse(argc, argv, flags, "", &options, &err) == 0 &&
        !json_is_string(json_object_get(options.request, "workspace")))
        abort();
    options_done(&options);
    return 0;
}
