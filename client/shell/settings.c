#include "client/shell/settings.h"

#include "client/shell/instructions.h"
#include "client/shell/words.h"
#include "lib/policy/file.h"
#include "lib/policy/limits.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FILE_MAX (64 * KIB)

static const char *const refused[][2] = {
    { "--workspace", "the workspace is the current folder" },
    { "--id", "the session's id is made from its folder and options" },
    { "--receipt", "`tooljail receipts` has the receipts" },
    { "--stats", "`tooljail-shell --close` prints the bill" },
    { "--help", "`tooljail session open --help` lists the options" },
    { "-h", "`tooljail session open --help` lists the options" },
    { "--", "the file holds no command" },
};

char *settings_place(const char *variable, const char *below_home, struct error *err)
{
    const char *value = getenv(variable), *home = getenv("HOME");

    if (value && *value)
        return options_absolute_path(value, err);
    if (home && home[0] == '/')
        return must_printf("%s/%s", home, below_home);
    error_set(err, EINVAL, "neither HOME nor %s names a folder", variable);
    return NULL;
}

static int parse(struct settings *settings, struct error *err)
{
    const struct flag flags[] = { { "idle-timeout", .value = &settings->idle }, { 0 } };
    int64_t idle_usec;
    int argc = 0;

    settings->argv = must_calloc(settings->words.count + 3, sizeof(char *));
    settings->argv[argc++] = "session open";
    settings->argv[argc++] = "--no-toolchains";
    STRV_FOREACH (word, &settings->words)
        settings->argv[argc++] = *word;
    settings->no_toolchains = strv_contains(&settings->words, "--no-toolchains");

    if (options_parse(argc, settings->argv, flags, "", &settings->options, err) < 0)
        return -err->code;
    if (settings->options.operands[0])
        return error_set(err, EINVAL,
                         "\"%s\" is no option: those start with --, and a value with spaces needs "
                         "quotes",
                         settings->options.operands[0]);
    if (settings->idle && limit_parse(LIMIT_TIMEOUT, settings->idle, &idle_usec, err) < 0)
        return error_set(err, EINVAL, "--idle-timeout: %s", err->message);
    return 0;
}

/* Each line is parsed alone first, so that a flag without its value cannot take the next line. */
static int check_line(const struct strv *words, struct error *err)
{
    __attribute__((cleanup(settings_done))) struct settings alone = { 0 };

    STRV_FOREACH (word, words) {
        AUTO_FREE char *name = must(strndup(*word, strcspn(*word, "=")));
        for (size_t i = 0; i < ARRAY_LEN(refused); i++)
            if (str_equal(name, refused[i][0]))
                return error_set(err, EINVAL, "%s cannot be given here: %s", name, refused[i][1]);
    }
    strv_add_all(&alone.words, words);
    return words->count ? parse(&alone, err) : 0;
}

static int take_text(struct settings *settings, const char *text, size_t size, struct error *err)
{
    struct words_reader reader = { text + byte_order_mark(text, size), 1 };

    if (memchr(text, 0, size))
        return error_set(err, EINVAL, "%s has NUL bytes, as UTF-16 does; save it as UTF-8",
                         settings->path);
    while (*reader.at) {
        AUTO_STRV struct strv words = { 0 };
        unsigned line = reader.line;
        if (words_read_line(&reader, &words, err) < 0 || check_line(&words, err) < 0)
            return error_set(err, err->code, "%s:%u: %s", settings->path, line, err->message);
        strv_add_all(&settings->words, &words);
    }
    return 0;
}

static char *find_file(const char *named, struct error *err)
{
    if (named)
        return options_absolute_path(named, err);

    AUTO_FREE char *folder = settings_place("XDG_CONFIG_HOME", ".config", err);
    return folder ? must_printf("%s/tooljail/shell.options", folder) : NULL;
}

int settings_load(struct settings *settings, struct error *err)
{
    const char *named = getenv(SETTINGS_VARIABLE);
    AUTO_FREE char *text = NULL;
    struct stat status;
    size_t size = 0;

    named = named && *named ? named : NULL;
    *settings = (struct settings){ .path = find_file(named, err) };
    if (!settings->path)
        return -err->code;

    /* A link to nowhere is an error: the file that it stood for may have narrowed the jail. */
    bool absent = !named && lstat(settings->path, &status) < 0 && errno == ENOENT;
    if (!absent && (file_load(settings->path, FILE_MAX, false, &text, &size, err) < 0 ||
                    take_text(settings, text, size, err) < 0))
        return -err->code;
    if (parse(settings, err) < 0)
        return error_set(err, err->code, "%s: %s", settings->path, err->message);
    return 0;
}

int settings_complete(struct settings *settings, struct link *link, const json_t *plan,
                      struct error *err)
{
    struct options *options = &settings->options;
    json_auto_t *extended = NULL;

    if (instructions_protect(options->request, plan) &&
        link_explain(link, options->request, &extended, err) < 0)
        return error_set(err, err->code,
                         "cannot protect CLAUDE.md, CLAUDE.local.md and AGENTS.md, so use a policy "
                         "that does: %s",
                         err->message);
    if (!settings->no_toolchains)
        options->fallback =
            toolchains_add(&options->toolchains, options->request, options->operands);
    return 0;
}

void settings_done(struct settings *settings)
{
    options_done(&settings->options);
    strv_done(&settings->words);
    free(settings->argv);
    free(settings->path);
}
