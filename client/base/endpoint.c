/* Finds a supervisor, or starts one that lives as long as this command: an embedded run. */
#include "client/base/link.h"
#include "lib/base/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* Where `tooljaild --embedded` expects its descriptors. */
enum { EMBEDDED_LISTENER = 3, EMBEDDED_LIFELINE, EMBEDDED_END };

struct endpoint {
    struct sockaddr_un address;
    socklen_t length;
    pid_t pid;    /* of an embedded supervisor, or 0 */
    int lifeline; /* the pipe whose end of file stops it */
};

static int spawn_supervisor(char *program, int listener, int lifeline, pid_t *ret_pid)
{
    /* Copies above the targets, so that neither dup2 overwrites the other's source. */
    AUTO_CLOSE int high_listener = fcntl(listener, F_DUPFD_CLOEXEC, EMBEDDED_END);
    AUTO_CLOSE int high_lifeline = fcntl(lifeline, F_DUPFD_CLOEXEC, EMBEDDED_END);
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;

    if (high_listener < 0 || high_lifeline < 0)
        return -errno;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    /* Its own session: Ctrl-C is for the tool, and must not stop the supervisor. */
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&files);

    int r = ENOMEM;
    if (!posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDWR, 0) &&
        !posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO) &&
        !posix_spawn_file_actions_adddup2(&files, high_listener, EMBEDDED_LISTENER) &&
        !posix_spawn_file_actions_adddup2(&files, high_lifeline, EMBEDDED_LIFELINE) &&
        !posix_spawn_file_actions_addclosefrom_np(&files, EMBEDDED_END))
        r = posix_spawn(ret_pid, program, &files, &attributes,
                        (char *[]){ program, "--embedded", NULL }, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return -r;
}

/* The socket listens before the supervisor exists, so there is nothing to wait for. */
static int embed(struct endpoint *endpoint, struct error *err)
{
    AUTO_FREE char *program = layout_path(LAYOUT_DAEMON);
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr *address = (struct sockaddr *)&endpoint->address;
    int ends[2];

    /* Binding to no name makes the kernel choose an abstract one. */
    if (listener < 0 || bind(listener, address, sizeof(sa_family_t)) < 0 ||
        listen(listener, SOMAXCONN) < 0 || getsockname(listener, address, &endpoint->length) < 0 ||
        pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, errno, "cannot make a socket for the embedded supervisor");

    endpoint->lifeline = ends[1];
    int r = spawn_supervisor(program, listener, ends[0], &endpoint->pid);
    close(ends[0]);
    return r < 0 ? error_system(err, -r, "cannot start %s", program) : 0;
}

int endpoint_open(const char *socket, bool may_embed, struct endpoint **ret_endpoint,
                  struct error *err)
{
    struct endpoint made = { .address.sun_family = AF_UNIX,
                             .length = sizeof(made.address),
                             .lifeline = -1 };
    const char *named = socket ? socket : getenv("TOOLJAIL_SOCKET");
    bool is_named = named && *named;
    const char *path = is_named ? named : DEFAULT_SOCKET;

    if (socket && !*socket)
        return error_set(err, EINVAL, "--socket needs a path");
    if (strlen(path) >= sizeof(made.address.sun_path))
        return error_set(err, EINVAL, "a socket's path has at most %zu bytes: %s",
                         sizeof(made.address.sun_path) - 1, path);
    if (is_named || access(path, F_OK) == 0 || errno != ENOENT) {
        memcpy(made.address.sun_path, path, strlen(path));
    } else if (!may_embed) {
        return error_set(err, ENOENT,
                         "no supervisor at %s: start one (sudo systemctl enable --now "
                         "tooljail.socket)%s or name one with --socket",
                         path, may_embed ? ", run this command as root," : "");
    } else if (embed(&made, err) < 0) {
        fd_close(&made.lifeline);
        return -err->code;
    }
    *ret_endpoint = must_calloc(1, sizeof(made));
    **ret_endpoint = made;
    return 0;
}

int endpoint_blame_session(struct error *err)
{
    if (err->code != ENOENT)
        return -err->code;
    return error_set(err, ENOENT, "a session needs a supervisor that outlasts this command; %s",
                     err->message);
}

/* From the file itself: a static program has no name service. The caller frees the name. */
static char *group_name(gid_t gid)
{
    AUTO_FCLOSE FILE *groups = fopen("/etc/group", "re");
    AUTO_FREE char *line = NULL;
    AUTO_FREE char *number = must_printf("%u", gid);
    size_t size = 0;

    while (groups && getline(&line, &size, groups) > 0) {
        char *rest = line;
        const char *name = strsep(&rest, ":");
        if (strsep(&rest, ":") && rest && str_equal(strsep(&rest, ":"), number))
            return must_strdup(name);
    }
    return must_strdup(number);
}

/* What keeps the caller out is the socket, or else the deepest folder that it can still see. */
static int explain_denial(const char *path, struct error *err)
{
    AUTO_FREE char *copy = must_strdup(path);
    char *gate = copy;
    struct stat status = { 0 };

    while (stat(gate, &status) < 0 && strlen(gate) > 1)
        gate = dirname(gate);
    if (status.st_gid == 0 || !(status.st_mode & (S_ISDIR(status.st_mode) ? S_IXGRP : S_IWGRP)))
        return error_set(err, EACCES,
                         "no permission to use the supervisor at %s: %s is closed to you", path,
                         gate);

    AUTO_FREE char *group = group_name(status.st_gid);
    return error_set(err, EACCES,
                     "no permission to use the supervisor at %s: join the group %s (sudo usermod "
                     "-aG %s $USER), then log in again",
                     path, group, group);
}

/* An abstract name has no owner: once the embedded supervisor has gone, anyone can take it. */
static bool peer_is_root(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

int endpoint_connect(struct endpoint *endpoint, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct sockaddr *address = (struct sockaddr *)&endpoint->address;
    const char *path = endpoint->address.sun_path;

    if (fd < 0)
        return error_system(err, errno, "cannot make a socket");
    if (TEMP_FAILURE_RETRY(connect(fd, address, endpoint->length)) == 0 &&
        (endpoint->pid == 0 || peer_is_root(fd)))
        return fd_take(&fd);
    if (endpoint->pid > 0)
        return error_set(err, ECONNRESET, "the embedded supervisor has stopped");
    if (errno == EACCES)
        return explain_denial(path, err);
    return error_system(err, errno, "no supervisor answers at %s", path);
}

void endpoint_close(struct endpoint *endpoint)
{
    if (!endpoint)
        return;
    fd_close(&endpoint->lifeline);
    if (endpoint->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(endpoint->pid, NULL, 0));
    free(endpoint);
}
