/* A command line, one word a line. */
#include "client/base/options.h"

#include <stdlib.h>
#include <string.h>

#define WORDS_MAX 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must(strndup((const char *)data, size));
    char *argv[WORDS_MAX + 1] = { "run" };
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
    if (options_parse(argc, argv, flags, "", &options, &err) == 0 &&
        !json_is_string(json_object_get(options.request, "workspace")))
        abort();
    options_done(&options);
    return 0;
}
