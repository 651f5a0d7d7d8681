#include "daemon/monitor/listener.h"

#include "daemon/monitor/carry.h"
#include "proto/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

static int listen_fd = -1;
static bool own_file, is_systemds;

/* A socket that a dead supervisor left is replaced; anything else there is not. */
static int clear_path(const struct sockaddr_un *address, struct error *err)
{
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat status;

    if (lstat(address->sun_path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(err, EEXIST, "%s exists and is not a socket", address->sun_path);
    if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
        errno != ECONNREFUSED)
        return error_set(err, EADDRINUSE, "another supervisor is listening on %s",
                         address->sun_path);
    return unlink(address->sun_path) < 0 ? error_system(err, errno, "remove %s", address->sun_path)
                                         : 0;
}

static int bind_path(const char *path, struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    if (!path[0] || strlen(path) >= sizeof(address.sun_path))
        return error_set(err, EINVAL, "a socket's path has 1 to %zu bytes: \"%s\"",
                         sizeof(address.sun_path) - 1, path);
    memcpy(address.sun_path, path, strlen(path));
    if (clear_path(&address, err) < 0)
        return -err->code;

    listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    mode_t mask = umask(0111); /* its folder decides who gets in */
    own_file = listen_fd >= 0 && bind(listen_fd, (struct sockaddr *)&address, sizeof(address)) == 0;
    umask(mask);
    return own_file && listen(listen_fd, SOMAXCONN) == 0
               ? 0
               : error_system(err, errno, "listen on %s", path);
}

static int inherit_or_bind(const char *path, struct error *err)
{
    is_systemds = !platform.traits.has_one_user && sd_listen_fds(true) > 0;
    if (!platform.traits.has_one_user && !is_systemds)
        return bind_path(path, err);
    listen_fd = SD_LISTEN_FDS_START;
    return 0;
}

int listener_open(const char *path, struct error *err)
{
    struct sockaddr_un address = { 0 };
    socklen_t size = sizeof(address) - 1;

    if (listen_fd < 0 && inherit_or_bind(path, err) < 0)
        return -err->code;
    if (sd_is_socket_unix(listen_fd, SOCK_STREAM, true, NULL, 0) <= 0 ||
        fcntl(listen_fd, F_SETFL, O_NONBLOCK) < 0 ||
        getsockname(listen_fd, (struct sockaddr *)&address, &size) < 0)
        return error_set(err, EINVAL,
                         "the inherited descriptor is not a listening Unix stream socket");
    if (address.sun_path[0] && !realpath(address.sun_path, platform.socket_path))
        return error_system(err, errno, "find %s", address.sun_path);
    return 0;
}

int listener_fd(void)
{
    return listen_fd;
}

int listener_accept(void)
{
    int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0)
        return errno == ECONNABORTED ? -EAGAIN : -errno;
    /* Otherwise a read would drop such a byte, and close its descriptors, which can block. */
    setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &(int){ 1 }, sizeof(int));
    return fd;
}

void listener_leave_to_successor(void)
{
    if (is_systemds)
        fd_close(&listen_fd);
}

/* A waiting connection may carry a lingering socket. A close waits for that, but an exit does not.
 */
void listener_shut_down(void)
{
    if (own_file)
        unlink(platform.socket_path);
    if (!is_systemds)
        shutdown(listen_fd, SHUT_RD);
}

void listener_carry(void)
{
    carry_fd("socket", &listen_fd);
    own_file = carry_number("socket-is-own", own_file);
    is_systemds = carry_number("socket-is-systemds", is_systemds);
}
