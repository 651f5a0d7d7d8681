/* Asks the caller's own npm and uv where packages come from. They run in "/", where no project's
 * settings apply, and get nothing from the file. */
#include "client/wrap/wrap.h"
#include "lib/base/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define OUTPUT_MAX (4 * MIB)

/* uv does not show its built-in index. */
#define UV_DEFAULT_HOSTS "pypi.org", "files.pythonhosted.org"

char *wrap_own_path(const struct wrap *wrap)
{
    const char *named = getenv("PATH");
    AUTO_FREE char *copy = must_strdup(named ? named : JAIL_PATH);
    char *path = NULL;

    for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *real = folder[0] == '/' ? realpath(folder, NULL) : NULL;
        if (real && !(wrap->project && path_within(real, wrap->project)))
            colon_list_add(&path, folder);
    }
    return path ? path : must_strdup(JAIL_PATH);
}

static int spawn(char *const *argv, char *const *env, int output, int errors)
{
    posix_spawn_file_actions_t files;
    pid_t pid = 0;
    int r = ENOMEM, status = 0;

    posix_spawn_file_actions_init(&files);
    if (!posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0) &&
        !posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) &&
        !posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO) &&
        !posix_spawn_file_actions_addchdir_np(&files, "/"))
        r = posix_spawn(&pid, argv[0], &files, NULL, argv, env);
    posix_spawn_file_actions_destroy(&files);
    if (r != 0 || waitpid(pid, &status, 0) < 0)
        return r ? -r : -errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* It is sealed at that size, so that a package cannot fill the caller's memory. */
static int open_capture(void)
{
    AUTO_CLOSE int fd = memfd_create("output", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, OUTPUT_MAX) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return -errno;
    return fd_take(&fd);
}

static char *read_capture(int fd)
{
    off_t end = lseek(fd, 0, SEEK_CUR);
    size_t size = MIN((size_t)MAX(end, 0), OUTPUT_MAX);
    char *text = must_calloc(size + 1, 1);

    if (pread(fd, text, size, 0) < 0)
        text[0] = '\0';
    return text;
}

int wrap_spawn(const struct wrap *wrap, char *const *argv, const struct strv *variables,
               char **ret_output, char **ret_errors, struct error *err)
{
    AUTO_FREE char *path = wrap_own_path(wrap);
    AUTO_STRV struct strv env = { 0 };
    AUTO_CLOSE int output = open_capture(), errors = open_capture();

    strv_take(&env, must_printf("PATH=%s", path));
    if (variables)
        strv_add_all(&env, variables);
    for (char **pair = environ; *pair; pair++)
        if (!str_starts(*pair, "PATH="))
            strv_add(&env, *pair);

    int r = output < 0 || errors < 0 ? MIN(output, errors) : spawn(argv, env.items, output, errors);
    if (r < 0)
        return error_system(err, -r, "cannot run %s", argv[0]);
    if (ret_output)
        *ret_output = read_capture(output);
    if (ret_errors)
        *ret_errors = read_capture(errors);
    return r;
}

/* Gives the URL without its user and password, which the caller frees. */
static char *take_url(struct registry *registry, const char *url)
{
    const char *start = strstr(url, "://");

    if (!start || !str_starts(url, "http"))
        return must_strdup(url);
    start += strlen("://");

    const char *end = strchrnul(start, '/'), *login = memrchr(start, '@', (size_t)(end - start));
    const char *host = login ? login + 1 : start;
    AUTO_FREE char *name = must(strndup(host, (size_t)(end - host)));
    if (!strv_contains(&registry->hosts, name))
        strv_add(&registry->hosts, name);
    return must_printf("%.*s%s", (int)(start - url), url, host);
}

static bool read_npm(struct registry *registry, char *output)
{
    json_auto_t *settings = json_loads(output, 0, NULL);
    const json_t *value = NULL;
    const char *key = NULL;

    json_object_foreach (settings, key, value) {
        if (!json_is_string(value) ||
            (!str_equal(key, "registry") && fnmatch("@*:registry", key, 0) != 0))
            continue;
        AUTO_FREE char *url = take_url(registry, json_string_value(value));
        strv_take(&registry->variables, must_printf("npm_config_%s=%s", key, url));
    }
    return registry->variables.count > 0;
}

static void add_word(char **list, const char *word)
{
    AUTO_FREE char *before = *list;

    *list = before ? must_printf("%s %s", before, word) : must_strdup(word);
}

/* uv prints each index as a record with the lines `given: Some(`, `"URL",` and `default: true,`. */
static bool read_uv(struct registry *registry, char *output)
{
    char *rest = strstr(output, "index_locations:"),
         *end = rest ? strstr(rest, "flat_index:") : NULL;
    AUTO_FREE char *url = NULL, *usual = NULL, *others = NULL;
    bool is_given = false, is_explicit = false;

    if (!end)
        return false;
    *end = '\0';
    for (char *line; (line = strsep(&rest, "\n")); is_given = str_equal(line, "given: Some(")) {
        line += strspn(line, " ");
        is_explicit = str_starts(line, "explicit:") ? strstr(line, "true") != NULL : is_explicit;
        if (is_given && line[0] == '"') {
            free(url);
            url = must(strndup(line + 1, strcspn(line + 1, "\"")));
        } else if (url && str_starts(line, "default:") && !is_explicit) {
            bool is_default = strstr(line, "true");
            AUTO_FREE char *plain = is_default && usual ? NULL : take_url(registry, url);
            if (plain)
                add_word(is_default ? &usual : &others, plain);
        }
    }
    if (others)
        strv_take(&registry->variables, must_printf("UV_INDEX=%s", others));
    if (usual)
        strv_take(&registry->variables, must_printf("UV_DEFAULT_INDEX=%s", usual));
    for (const char *const *host = LIST(UV_DEFAULT_HOSTS); !usual && *host; host++)
        strv_add(&registry->hosts, *host);
    return true;
}

const struct registry *wrap_registry(struct wrap *wrap, enum registry_kind kind, struct error *err)
{
    struct registry *registry = &wrap->registries[kind];
    const char *name = kind == REGISTRY_NPM ? "npm" : "uv";

    if (registry->known)
        return registry;

    AUTO_FREE char *folders = wrap_own_path(wrap);
    AUTO_FREE char *program = find_program(name, folders);
    AUTO_FREE char *output = NULL;
    char *const npm[] = { program, "config", "list", "--json", "--no-update-notifier", NULL };
    char *const uv[] = { program, "tool", "run", "--show-settings", NULL };
    if (!program) {
        error_set(err, ENOENT, "%s is not on your PATH, so it cannot be asked for its registry",
                  name);
        return NULL;
    }

    int r = wrap_spawn(wrap, kind == REGISTRY_NPM ? npm : uv, NULL, &output, NULL, err);
    registry->known =
        r == 0 && output && (kind == REGISTRY_NPM ? read_npm : read_uv)(registry, output);
    if (!registry->known && r >= 0)
        error_set(err, EINVAL, "%s does not say which registry it uses; check its settings",
                  program);
    return registry->known ? registry : NULL;
}
