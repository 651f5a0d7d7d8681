/* Finds a supervisor, or starts one: a user's own (own.h), or one that lives as long as this
 * command, which is an embedded run. */
#include "client/base/launch.h"
#include "client/base/link.h"
#include "client/base/own.h"
#include "client/base/userns.h"
#include "lib/base/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum need { NEED_RUNNING, NEED_LASTING, NEED_ANY };

struct endpoint {
    enum endpoint_kind kind;
    struct sockaddr_un address;
    socklen_t length;
    pid_t pid;    /* of an embedded supervisor, or 0 */
    int lifeline; /* the pipe whose end of file stops it */
    struct own own;
};

/* The socket listens before the supervisor exists, so there is nothing to wait for. */
static int embed(struct endpoint *endpoint, struct error *err)
{
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr *address = (struct sockaddr *)&endpoint->address;
    int ends[2];

    /* Binding to no name makes the kernel choose an abstract one. */
    if (listener < 0 || bind(listener, address, sizeof(sa_family_t)) < 0 ||
        listen(listener, SOMAXCONN) < 0 || getsockname(listener, address, &endpoint->length) < 0 ||
        pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, errno, "cannot make a socket for the embedded supervisor");

    endpoint->kind = ENDPOINT_EMBEDDED;
    endpoint->lifeline = ends[1];
    pid_t pid = launch_embedded(listener, ends[0], err);
    close(ends[0]);
    endpoint->pid = MAX(pid, 0);
    return MIN(pid, 0);
}

/* Waits for its first answer, so that a failure to start can be given its remedy. */
static int embed_rootless(struct endpoint *endpoint, struct error *err)
{
    struct link *link = NULL;

    if (userns_check(0, err) < 0 || embed(endpoint, err) < 0)
        return -err->code;
    int r = link_connect(endpoint, &link, err);
    if (r == 0)
        r = link_greet(link, err);
    link_free(link);
    if (r != -ECONNRESET)
        return r < 0 ? r : userns_check(endpoint->pid, err);
    error_set(err, ECONNRESET, "the embedded supervisor did not start");
    return userns_blame(err);
}

/* A command that needs none still uses the user's own supervisor if that runs: it is quicker, keeps
 * the receipt, and knows the sessions that hold a stage. */
static int choose_for_user(struct endpoint *endpoint, enum need need, struct error *err)
{
    int r = need == NEED_LASTING ? own_start(&endpoint->own, err) : own_find(&endpoint->own, err);

    endpoint->kind = ENDPOINT_OWN;
    return r < 0 && need == NEED_ANY ? embed_rootless(endpoint, err) : r;
}

static const char *named_path(const char *socket)
{
    const char *named = socket ? socket : getenv("TOOLJAIL_SOCKET");

    return named && *named ? named : NULL;
}

bool endpoint_has_service(void)
{
    return access(DEFAULT_SOCKET, F_OK) == 0 || errno != ENOENT;
}

bool endpoint_is_given(const char *socket)
{
    return named_path(socket) || endpoint_has_service();
}

static int choose(struct endpoint *endpoint, const char *socket, enum need need, struct error *err)
{
    const char *named = named_path(socket), *path = named ? named : DEFAULT_SOCKET;

    if (socket && !*socket)
        return error_set(err, EINVAL, "--socket needs a path");
    if (strlen(path) >= sizeof(endpoint->address.sun_path))
        return error_set(err, EINVAL, "a socket's path has at most %zu bytes: %s",
                         sizeof(endpoint->address.sun_path) - 1, path);
    if (endpoint_is_given(socket)) {
        memcpy(endpoint->address.sun_path, path, strlen(path));
        return 0;
    }
    if (geteuid() != 0)
        return choose_for_user(endpoint, need, err);
    if (need == NEED_ANY)
        return embed(endpoint, err);
    return error_set(err, ENOENT,
                     "no supervisor at %s: start one (sudo systemctl enable --now "
                     "tooljail.socket) or name one with --socket",
                     path);
}

static int open_for(const char *socket, enum need need, struct endpoint **ret_endpoint,
                    struct error *err)
{
    struct endpoint *endpoint = must_calloc(1, sizeof(*endpoint));
    struct error failure; /* a way that was tried in vain must not stay in `err` */

    *endpoint = (struct endpoint){ .address.sun_family = AF_UNIX,
                                   .length = sizeof(endpoint->address),
                                   .lifeline = -1 };
    if (choose(endpoint, socket, need, &failure) < 0) {
        endpoint_close(endpoint);
        *err = failure;
        return -err->code;
    }
    *ret_endpoint = endpoint;
    return 0;
}

int endpoint_open(const char *socket, bool may_embed, struct endpoint **ret_endpoint,
                  struct error *err)
{
    return open_for(socket, may_embed ? NEED_ANY : NEED_LASTING, ret_endpoint, err);
}

int endpoint_find(const char *socket, struct endpoint **ret_endpoint, struct error *err)
{
    return open_for(socket, NEED_RUNNING, ret_endpoint, err);
}

enum endpoint_kind endpoint_kind(const struct endpoint *endpoint)
{
    return endpoint->kind;
}

const char *endpoint_path(const struct endpoint *endpoint)
{
    return (endpoint->kind == ENDPOINT_OWN ? &endpoint->own.address : &endpoint->address)->sun_path;
}

int endpoint_blame_session(struct error *err)
{
    if (err->code != ENOENT || geteuid() != 0)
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

bool endpoint_peer_is_caller(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

/* A gateway may outlast a supervisor that was stopped or killed. `forward` has threads. */
static int connect_own(struct own *own, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct error failure = { 0 };

    pthread_mutex_lock(&lock);
    int r = own->hold ? own_connect(own, &failure) : -ENOENT;
    if (r == -ENOENT) {
        own_done(own);
        r = own_start(own, &failure) < 0 ? -failure.code : own_connect(own, &failure);
    }
    pthread_mutex_unlock(&lock);
    if (r < 0)
        *err = failure;
    return r;
}

static int connect_address(const struct endpoint *endpoint, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct sockaddr *address = (struct sockaddr *)&endpoint->address;
    const char *path = endpoint->address.sun_path;

    if (fd < 0)
        return error_system(err, errno, "cannot make a socket");
    /* An abstract name has no owner: once the embedded supervisor has gone, anyone can take it. */
    if (TEMP_FAILURE_RETRY(connect(fd, address, endpoint->length)) == 0 &&
        (endpoint->pid == 0 || endpoint_peer_is_caller(fd)))
        return fd_take(&fd);
    if (endpoint->pid > 0)
        return error_set(err, ECONNRESET, "the embedded supervisor has stopped");
    if (errno == EACCES)
        return explain_denial(path, err);
    return error_system(err, errno, "no supervisor answers at %s", path);
}

int endpoint_connect(struct endpoint *endpoint, struct error *err)
{
    return endpoint->kind == ENDPOINT_OWN ? connect_own(&endpoint->own, err)
                                          : connect_address(endpoint, err);
}

void endpoint_close(struct endpoint *endpoint)
{
    if (!endpoint)
        return;
    own_done(&endpoint->own);
    fd_close(&endpoint->lifeline);
    if (endpoint->pid > 0)
        TEMP_FAILURE_RETRY(waitpid(endpoint->pid, NULL, 0));
    free(endpoint);
}
