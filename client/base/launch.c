#include "client/base/launch.h"

#include "lib/base/layout.h"
#include "lib/base/strv.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* Where `tooljaild --embedded` expects its descriptors. */
enum { EMBEDDED_LISTENER = 3, EMBEDDED_LIFELINE, EMBEDDED_END };

struct launch {
    const char *program;
    char *const *argv, *const *env;
    const int *fds; /* they become those from stderr on */
    int fd_count;
    bool in_root;
};

static int add_files(posix_spawn_file_actions_t *files, const struct launch *launch, int *copies)
{
    int r = posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDWR, 0);

    if (r == 0)
        r = posix_spawn_file_actions_adddup2(files, STDIN_FILENO, STDOUT_FILENO);
    for (int i = 0; r == 0 && i < launch->fd_count; i++) {
        /* A copy above the targets, so that no dup2 overwrites another's source. */
        copies[i] = fcntl(launch->fds[i], F_DUPFD_CLOEXEC, EMBEDDED_END);
        r = copies[i] < 0 ? errno
                          : posix_spawn_file_actions_adddup2(files, copies[i], STDERR_FILENO + i);
    }
    if (r == 0 && launch->in_root)
        r = posix_spawn_file_actions_addchdir_np(files, "/");
    return r ? r
             : posix_spawn_file_actions_addclosefrom_np(files, STDERR_FILENO + launch->fd_count);
}

/* Returns the pid, or a negative errno. */
static pid_t spawn(const struct launch *launch)
{
    int copies[EMBEDDED_END - STDERR_FILENO] = { -1, -1, -1 };
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    pid_t pid = 0;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    /* Its own session: Ctrl-C is for the tool, and must not stop the supervisor. */
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&files);

    int r = add_files(&files, launch, copies);
    if (r == 0)
        r = posix_spawn(&pid, launch->program, &files, &attributes, launch->argv, launch->env);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    for (size_t i = 0; i < ARRAY_LEN(copies); i++)
        fd_close(&copies[i]);
    return r ? -r : pid;
}

pid_t launch_embedded(int listener, int lifeline, struct error *err)
{
    AUTO_FREE char *program = layout_path(LAYOUT_DAEMON);
    const int fds[] = { STDERR_FILENO, listener, lifeline };
    pid_t pid = spawn(&(struct launch){ program, (char *[]){ program, "--embedded", NULL }, environ,
                                        fds, ARRAY_LEN(fds), .in_root = false });

    return pid < 0 ? error_system(err, -pid, "cannot start %s", program) : pid;
}

/* The others may hold secrets, or be meant for the starter, as LISTEN_FDS is. */
static void choose_variables(struct strv *env)
{
    static const char *const kept[] = { "HOME",           "XDG_CONFIG_HOME",
                                        "XDG_STATE_HOME", "XDG_RUNTIME_DIR",
                                        "ASAN_OPTIONS",   "UBSAN_OPTIONS" };

    strv_add(env, "PATH=" JAIL_PATH);
    for (size_t i = 0; i < ARRAY_LEN(kept); i++) {
        const char *value = getenv(kept[i]);
        if (value)
            strv_take(env, must_printf("%s=%s", kept[i], value));
    }
}

/* By way of a child that ends at once, since some programs kill their helpers by the tree. */
static pid_t spawn_orphan(const struct launch *launch)
{
    pid_t pid = -ECHILD;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;

    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    pid_t child = fork();
    if (child < 0)
        return -errno;
    if (child == 0) {
        pid = spawn(launch);
        _exit(write_all(writer, &pid, sizeof(pid)) < 0);
    }
    fd_close(&writer);
    if (TEMP_FAILURE_RETRY(read(reader, &pid, sizeof(pid))) != sizeof(pid))
        pid = -ECHILD;
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return pid;
}

int launch_detached(char *const *argv, int log_fd, int *ret_pidfd, struct error *err)
{
    AUTO_FREE char *program = layout_path(LAYOUT_DAEMON);
    AUTO_STRV struct strv words = { 0 };
    AUTO_STRV struct strv env = { 0 };

    strv_add(&words, program);
    for (; *argv; argv++)
        strv_add(&words, *argv);
    choose_variables(&env);

    pid_t pid = spawn_orphan(
        &(struct launch){ program, words.items, env.items, &log_fd, 1, .in_root = true });
    if (pid < 0)
        return error_system(err, -pid, "cannot start %s", program);
    *ret_pidfd = pidfd_open(pid, 0);
    return *ret_pidfd < 0 && errno != ESRCH ? error_system(err, errno, "watch %s", program) : 0;
}
