/* `mcp wrap` and `unwrap`, on a client's settings among the files of a tree (tree.h). The settings
 * come first. Nothing is started: every program prints the file /output.
 *
 * A second `wrap` changes nothing, and `unwrap` brings every value back. */
#include "client/wrap/commands.h"
#include "client/wrap/entry.h"
#include "client/wrap/wrap.h"
#include "lib/policy/file.h"
#include "tests/fuzz/tree.h"

#include <spawn.h>

#define PROGRAM "/bin/tooljail"

static int output_fd;

int STAND_IN(posix_spawn_file_actions_adddup2)(posix_spawn_file_actions_t *files UNUSED, int fd,
                                               int to)
{
    output_fd = to == STDOUT_FILENO ? fd : output_fd;
    return 0;
}

/* Only a question for the registry comes here. */
int STAND_IN(posix_spawn)(pid_t *pid UNUSED, const char *path UNUSED, const void *files UNUSED,
                          const void *attributes UNUSED, char *const *argv, char *const *env UNUSED)
{
    AUTO_FREE char *output = read_small_file("/output");

    require(str_equal(argv[1], "config") || str_equal(argv[1], "tool"));
    return output ? -write_all(output_fd, output, strlen(output)) : 0;
}

pid_t STAND_IN(waitpid)(pid_t pid, int *status, int options UNUSED)
{
    *status = 0;
    return pid;
}

/* Nothing that the file names is run outside a jail. */
int STAND_IN(wrap_spawn)(const struct wrap *wrap UNUSED, char *const *argv,
                         const struct strv *variables UNUSED, char **ret_output UNUSED,
                         char **ret_errors, struct error *err UNUSED)
{
    AUTO_FREE char *errors = read_small_file("/errors");

    require(str_equal(argv[0], PROGRAM) &&
            (str_equal(argv[1], "run") || str_equal(argv[1], "why")));
    if (ret_errors)
        *ret_errors = must_strdup(errors ? errors : "");
    return errors != NULL;
}

__typeof__(file_load) REAL(file_load);

/* It takes memory for the largest file that it allows, which is slow under ASan. */
int STAND_IN(file_load)(const char *path, size_t max_size, bool trusted, char **ret_text,
                        size_t *ret_size, struct error *err)
{
    struct stat status;

    if (stat(path, &status) == 0)
        max_size = MIN(max_size, (size_t)status.st_size);
    return REAL(file_load)(path, max_size, trusted, ret_text, ret_size, err);
}

char *REAL(realpath)(const char *path, char *buffer);

char *STAND_IN(realpath)(const char *path, char *buffer)
{
    return str_equal(path, "/proc/self/exe") ? must_strdup(PROGRAM) : REAL(realpath)(path, buffer);
}

static void put_settings(char *path, const char *text, size_t size)
{
    unlink(path);
    make_entry((struct unpack){ path, .left = strlen(path) },
               (struct unpack){ text, .left = size });
}

/* Gives the new text, which it also puts in the file; or NULL if the command has refused. */
static char *run(int (*command)(int argc, char **argv), char *path)
{
    FILE *real_out = stdout, *real_err = stderr;
    AUTO_FREE char *report = NULL;
    size_t size = 0, report_size = 0;
    char *text = NULL;

    stdout = must(open_memstream(&text, &size));
    stderr = must(open_memstream(&report, &report_size));
    int status = command(2, (char *[]){ "", path, NULL });
    fclose(stdout);
    fclose(stderr);
    stdout = real_out;
    stderr = real_err;
    for (size_t i = 0; i < report_size; i++)
        require((uint8_t)report[i] >= ' ' || report[i] == '\n');
    if (status > 1) {
        free(text);
        return NULL;
    }
    put_settings(path, text, size);
    return text;
}

static json_t *values_in(const char *path)
{
    __attribute__((cleanup(settings_done))) struct settings settings = { 0 };
    struct error err;

    return settings_load(&settings, path, &err) < 0 ? NULL
                                                    : json_incref(settings.document.root.json);
}

static void try_settings(char *path)
{
    json_auto_t *before = values_in(path);
    AUTO_FREE char *wrapped = before ? run(command_mcp_wrap, path) : NULL;

    if (!wrapped)
        return;
    AUTO_FREE char *twice = run(command_mcp_wrap, path);
    AUTO_FREE char *unwrapped = run(command_mcp_unwrap, path);
    AUTO_FREE char *plain = must(json_dumps(before, JSON_ENCODE_ANY));
    json_auto_t *after = values_in(path);

    require(twice && unwrapped && after);
    require(str_equal(wrapped, twice));
    if (!strstr(plain, WRAPPED_LABEL) && !strstr(plain, MOVED_PREFIX))
        require(json_equal(before, after));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *variables[] = { "HOME=/home/u", "PATH=/bin", NULL };
    char **real_variables = environ;
    struct unpack text = tree_enter(data, size);
    char *path = access("/p", F_OK) == 0 ? "/p/.mcp.json" : "/home/u/.claude.json";

    json_object_seed(1);
    environ = variables;
    put_settings(path, text.at, text.left);
    try_settings(path);
    environ = real_variables;
    tree_leave();
    return 0;
}
