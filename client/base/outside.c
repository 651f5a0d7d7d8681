#include "client/base/outside.h"

#include "client/base/image.h"
#include "client/base/toolchains_files.h"
#include "client/base/workspace_at.h"
#include "lib/base/layout.h"
#include "lib/base/strv.h"
#include "lib/hints/hints.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHEBANG_MAX 256 /* as in the kernel */
#define BLANKS " \t"

struct inquiry {
    struct strv view;   /* what the jail can see */
    struct strv grants; /* what it lacks */
    char *first;        /* the first file found outside the view */
};

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static char *follow(const char *path)
{
    return realpath(path, NULL);
}

struct host_files outside_files(void)
{
    const char *home = getenv("HOME");

    return (struct host_files){ home && home[0] == '/' ? home : NULL, exists, follow };
}

void outside_check_hints(json_t *receipt)
{
    const json_t *given = json_object_get(receipt, "hints");
    struct host_files host = outside_files();

    if (json_array_size(given) == 0)
        return;
    json_t *hints = must(json_array());
    hints_add_checked(hints, given, &host,
                      json_string_length(json_object_get(receipt, "session")) > 0);
    json_object_set_new(receipt, "hints", hints);
}

/* Where the caller's own shell would find `name`. */
static char *find_program(const char *name, const char *folder)
{
    const char *variable = getenv("PATH");
    AUTO_FREE char *copy = must_strdup(variable ? variable : "");

    if (strchr(name, '/')) {
        AUTO_FREE char *path =
            name[0] == '/' ? must_strdup(name) : must_printf("%s/%s", folder, name);
        return is_program(path) ? must_strdup(path) : NULL;
    }
    for (char *rest = copy, *entry; (entry = strsep(&rest, ":"));) {
        AUTO_FREE char *path = must_printf("%s/%s", entry, name);
        if (entry[0] == '/' && is_program(path))
            return must_strdup(path);
    }
    return NULL;
}

/* What a script's first line names; for `#!/usr/bin/env NAME`, NAME. */
static char *read_interpreter(const char *script)
{
    AUTO_CLOSE int fd = open(script, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char line[SHEBANG_MAX + 1] = "";
    char *rest = NULL;

    if (fd < 0 || read(fd, line, SHEBANG_MAX) < 0 || !str_starts(line, "#!"))
        return NULL;
    line[strcspn(line, "\n")] = '\0';

    const char *word = strtok_r(line + 2, BLANKS, &rest);
    if (word && (str_equal(word, "/usr/bin/env") || str_equal(word, "/bin/env")))
        do
            word = strtok_r(NULL, BLANKS, &rest);
        while (word && (word[0] == '-' || strchr(word, '=')));
    return word ? must_strdup(word) : NULL;
}

static bool holds(const struct strv *folders, const char *path)
{
    STRV_FOREACH (folder, folders)
        if (path_within(path, *folder))
            return true;
    return false;
}

/* Suggests the program's folder, with the lib beside a bin; but never a home or a top folder. */
static void examine_path(struct inquiry *inquiry, const char *path)
{
    struct host_files host = outside_files();
    AUTO_FREE char *copy = must_strdup(path);
    const char *folder = dirname(copy);
    const char *last = strrchr(folder, '/');

    if (holds(&inquiry->view, path) || holds(&inquiry->grants, path))
        return;
    if (!inquiry->first)
        inquiry->first = must_strdup(path);
    if (last == folder || !advice_may_grant(folder, &host)) {
        strv_add(&inquiry->grants, path);
        return;
    }
    strv_add(&inquiry->grants, folder);

    AUTO_FREE char *lib = must_printf("%.*s/lib", (int)(last - folder), folder);
    if (str_equal(last, "/bin") && access(lib, F_OK) == 0)
        strv_add(&inquiry->grants, lib);
}

/* Both the name, which may be a link, and the file behind it must be in the view. */
static void examine(struct inquiry *inquiry, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);

    if (!strstr(path, "/../"))
        examine_path(inquiry, path);
    if (real)
        examine_path(inquiry, real);
}

static void add_view(struct strv *view, const char *path)
{
    char *real = path && path[0] == '/' ? realpath(path, NULL) : NULL;

    if (real) {
        strv_add(view, path);
        strv_take(view, real);
    }
}

static int explain(struct link *link, json_t *request, json_t **ret_plan)
{
    json_auto_t *asked = must(json_copy(request));
    struct error ignored;

    json_object_del(asked, "pipes");
    json_object_del(asked, "idleTimeoutUsec");
    return link_explain(link, asked, ret_plan, &ignored);
}

json_t *outside_ask_plan(struct link *link, json_t *request)
{
    json_t *plan = NULL;

    return explain(link, request, &plan) < 0 ? NULL : plan;
}

bool outside_is_refused(struct link *link, json_t *request)
{
    json_auto_t *plan = NULL;
    int r = explain(link, request, &plan);

    return r == -EPERM || r == -EINVAL;
}

static bool load_view(struct link *link, json_t *request, struct strv *view)
{
    json_auto_t *plan = outside_ask_plan(link, request);
    const json_t *item = NULL;
    size_t i = 0;

    if (!plan)
        return false;
    json_array_foreach (json_object_get(plan, "view"), i, item)
        add_view(view, json_string_value(item));
    json_array_foreach (json_object_get(plan, "rules"), i, item) {
        const char *kind = json_string_value(json_object_get(item, "kind"));
        if (kind && !str_equal(kind, "hide") && !str_equal(kind, "protect"))
            add_view(view, json_string_value(json_object_get(item, "path")));
    }
    return true;
}

static char *start_folder(const json_t *request)
{
    const char *workspace = json_string_value(json_object_get(request, "workspace"));
    const char *cwd = json_string_value(json_object_get(request, "cwd"));

    if (!cwd || cwd[0] == '/')
        return cwd ? path_on_host(request, cwd) : must_strdup(workspace);
    return must_printf("%s/%s", workspace, cwd);
}

static char *describe(const struct inquiry *inquiry, bool is_interpreter)
{
    AUTO_FREE char *first = hint_word(inquiry->first);
    AUTO_FREE char *grants = hint_word(inquiry->grants.items[0]);
    struct host_files host = outside_files();

    if (!advice_may_grant(inquiry->first, &host))
        return hint_sentence(HINT_SECRET, first, "", false);
    for (size_t i = 1; i < inquiry->grants.count; i++) {
        AUTO_FREE char *before = grants;
        AUTO_FREE char *word = hint_word(inquiry->grants.items[i]);
        grants = must_printf("%s --read %s", before, word);
    }
    return hint_sentence(is_interpreter ? HINT_INTERPRETER_OUTSIDE : HINT_OUTSIDE, first, grants,
                         false);
}

/* For a program that is named by its path on the host, as in a virtual environment's scripts. */
static char *describe_move(const json_t *request, const char *path)
{
    AUTO_FREE char *in_jail = path ? path_in_jail(request, path) : NULL;

    if (!in_jail || str_equal(in_jail, path))
        return NULL;

    AUTO_FREE char *from = hint_word(path);
    AUTO_FREE char *to = hint_word(in_jail);
    return hint_sentence(HINT_MOVED, from, to, false);
}

static char *describe_outside(struct inquiry *inquiry, const char *program, const char *interpreter)
{
    examine(inquiry, program);

    bool program_is_seen = !inquiry->first;
    if (interpreter)
        examine(inquiry, interpreter);
    return inquiry->first ? describe(inquiry, program_is_seen) : NULL;
}

static bool is_in_image_or_grant(const struct inquiry *inquiry, const json_t *request,
                                 const char *path)
{
    AUTO_FREE char *on_host = path_on_host(request, path);

    return holds(&inquiry->view, on_host) ? is_program(on_host) : image_has_program(request, path);
}

/* For a program that the host has. NULL if a jail with an image has it too. */
static char *describe_lack(const struct inquiry *inquiry, const json_t *request, const char *name)
{
    const char *chosen =
        json_string_value(json_object_get(json_object_get(request, "env"), "PATH"));
    AUTO_FREE char *entries = must_strdup(chosen ? chosen : JAIL_PATH);
    AUTO_FREE char *word = hint_word(name);

    if (strchr(name, '/') && (name[0] != '/' || is_in_image_or_grant(inquiry, request, name)))
        return NULL;
    for (char *rest = entries, *entry; name[0] != '/' && (entry = strsep(&rest, ":"));) {
        AUTO_FREE char *path = must_printf("%s/%s", entry, name);
        if (is_in_image_or_grant(inquiry, request, path))
            return NULL;
    }
    return hint_sentence(HINT_NOT_IN_IMAGE, word, "", false);
}

char *outside_explain(struct link *link, json_t *request, const char *command)
{
    AUTO_FREE char *folder = start_folder(request);
    AUTO_FREE char *program = find_program(command, folder);
    AUTO_FREE char *word = program ? read_interpreter(program) : NULL;
    AUTO_FREE char *interpreter = word ? find_program(word, folder) : NULL;
    struct inquiry inquiry = { 0 };

    if (!program || !load_view(link, request, &inquiry.view))
        return NULL;
    bool has_image = json_object_get(request, "rootfs");
    bool is_granted = has_image && holds(&inquiry.view, program);
    char *text = has_image ? describe_lack(&inquiry, request, command) : NULL;

    if (!text && is_granted && interpreter)
        text = describe_lack(&inquiry, request, word);
    if (!has_image)
        text = describe_outside(&inquiry, program, interpreter);
    if (!text)
        text = describe_move(request, command[0] == '/' ? program : NULL);
    if (!text)
        text = describe_move(request, interpreter);
    strv_done(&inquiry.view);
    strv_done(&inquiry.grants);
    free(inquiry.first);
    return text;
}
