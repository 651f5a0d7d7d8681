#include "client/base/image.h"

#include "client/base/options.h"
#include "lib/base/layout.h"
#include "worker/paths/rootfs.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CONFIG_MAX MIB
#define VARIABLES_MAX 256
#define VARIABLE_BYTES_MAX (64 * KIB)
#define NOBODY 65534
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* These describe the container that the bundle was meant for, and would break the jail's own. */
static const char *const ignored[] = { "HOME", "HOSTNAME", "TERM", "TMPDIR", "USER", "*_PROXY" };

/* What the process that reads config.json leaves: each NAME=VALUE, with a NUL after it. */
struct variables {
    bool is_complete;
    size_t size;
    char text[VARIABLE_BYTES_MAX + 1];
};

static int open_image(const json_t *request, struct found *named, struct found *top)
{
    const char *path = json_string_value(json_object_get(request, "rootfs"));
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    AUTO_STRV struct strv links = { 0 };
    int r = path ? resolve(root, path, named, &links) : -ENOENT;

    return r < 0 ? r : rootfs_open(named, top);
}

bool image_has_program(const json_t *request, const char *path)
{
    AUTO_FOUND struct found named = { .fd = -1 }, top = { .fd = -1 }, at = { .fd = -1 };
    AUTO_STRV struct strv links = { 0 };

    return open_image(request, &named, &top) == 0 && resolve(top.fd, path, &at, &links) == 0 &&
           S_ISREG(at.mode) && (at.mode & (S_IXUSR | S_IXGRP | S_IXOTH));
}

/* In a child, so that root parses nothing that comes with an image. */
static void parse_config(int fd, struct variables *variables)
{
    size_t i = 0;
    const json_t *entry = NULL;

    if (geteuid() == 0 && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0))
        return;
    AUTO_FREE char *text = must_calloc(CONFIG_MAX + 1, 1);
    ssize_t got = read(fd, text, CONFIG_MAX + 1);
    json_auto_t *config =
        got >= 0 && (size_t)got <= CONFIG_MAX ? json_loadb(text, (size_t)got, 0, NULL) : NULL;
    const json_t *list = json_object_get(json_object_get(config, "process"), "env");

    if (!json_is_object(config) || (list && !json_is_array(list) && !json_is_null(list)) ||
        json_array_size(list) > VARIABLES_MAX)
        return;
    json_array_foreach (list, i, entry) {
        size_t size = json_string_length(entry) + 1;
        if (!json_is_string(entry) || size > VARIABLE_BYTES_MAX - variables->size)
            return;
        memcpy(variables->text + variables->size, json_string_value(entry), size);
        variables->size += size;
    }
    variables->is_complete = true;
}

static bool is_ignored(const json_t *request, const char *name)
{
    const json_t *secret = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(request, "secrets"), i, secret) {
        const char *taken = json_string_value(json_object_get(secret, "name"));
        if (taken && str_equal(taken, name))
            return true;
    }
    for (i = 0; i < ARRAY_LEN(ignored); i++)
        if (fnmatch(ignored[i], name, strchr(ignored[i], '*') ? FNM_CASEFOLD : 0) == 0)
            return true;
    return false;
}

static void add_variable(json_t *request, const char *entry)
{
    const char *home = json_string_value(json_object_get(request, "home"));
    size_t length = strspn(entry, NAME_CHARACTERS);
    AUTO_FREE char *name = must(strndup(entry, length));

    if (length == 0 || entry[length] != '=' || is_ignored(request, name))
        return;
    const char *value = entry + length + 1;
    AUTO_FREE char *path =
        str_equal(name, "PATH") ? layout_jail_path(value, home ? home : JAIL_HOME) : NULL;
    options_default_variable(request, name, path ? path : value);
}

int image_add_variables(json_t *request, struct error *err)
{
    AUTO_FOUND struct found named = { .fd = -1 }, top = { .fd = -1 };
    struct stat status;

    /* The supervisor says what is wrong with an image that does not open. */
    if (open_image(request, &named, &top) < 0 || str_equal(named.path, top.path))
        return 0;
    AUTO_CLOSE int fd =
        openat(named.fd, "config.json", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct variables *variables =
        mmap(NULL, sizeof(*variables), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (variables == MAP_FAILED)
        return error_system(err, errno, "read the image's variables");

    pid_t child = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? fork() : -1;
    if (child == 0) {
        parse_config(fd, variables);
        _exit(0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    bool is_complete = variables->is_complete && variables->size <= VARIABLE_BYTES_MAX;
    variables->text[VARIABLE_BYTES_MAX] = '\0';
    for (size_t at = 0; is_complete && at < variables->size; at += strlen(variables->text + at) + 1)
        add_variable(request, variables->text + at);
    munmap(variables, sizeof(*variables));
    if (is_complete)
        return 0;
    return error_set(err, EINVAL,
                     "the image's variables are not set: %s/config.json must be a readable file of "
                     "JSON, of at most 1 MiB, whose process.env has at most %d strings and 64 KiB",
                     named.path, VARIABLES_MAX);
}
