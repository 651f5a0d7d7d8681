/* A session's keeper: the one process of an open jail that has a capability. It is outside the
 * session's cgroup, hears only from pid 1, and takes descriptors, never names. Each mount that it
 * makes takes rights away, and shows nothing that the jail did not have. */

#include "worker/base/mounts.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

static int cover(const int *fds, enum keeper_request request, struct error *err)
{
    int fd = fds[0];
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_system(err, errno, "look at it");
    const char *empty = S_ISDIR(status.st_mode) ? HIDDEN_FOLDER : HIDDEN_FILE;
    AUTO_CLOSE int tree = request == KEEPER_HIDE
                              ? mounts_clone(AT_FDCWD, empty, MOUNT_ATTR_RDONLY, -1)
                              : mounts_clone(fds[request == KEEPER_COPY], "",
                                             request == KEEPER_PIN ? 0 : MOUNT_ATTR_RDONLY, -1);
    int r = tree < 0 ? tree : mounts_attach(tree, fd, "");
    return r < 0 ? error_system(err, -r, "mount") : 0;
}

static void keep(struct jail *jail, int socket)
{
    struct credentials keeper = jail_credentials(jail);
    struct error err;

    keeper.real_uid = jail->init_uid;
    keeper.capabilities = CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_FOWNER);
    keeper.for_good = true;
    if (close_all_but(&socket, 1) < 0 || credentials_become(&keeper, &err) < 0)
        return;
    for (err = (struct error){ 0 };;) { /* the first answer says that it is ready */
        if (message_send(socket, 0, &err, sizeof(err), NULL, 0) < 0 ||
            message_receive_small(socket, &jail->start) < 0)
            return;
        err = (struct error){ 0 };
        if (jail->start.type == KEEPER_SHARE_PIPES)
            share_passed_pipes(jail, &err);
        else
            cover(jail->start.fds, jail->start.type, &err);
        message_done(&jail->start);
    }
}

int start_keeper(struct jail *jail, struct error *err)
{
    int link[2];
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0 ? -1 : fork();

    if (pid < 0)
        return error_system(err, errno, "start a process");
    if (pid == 0) {
        keep(jail, link[1]);
        _exit(1); /* pid 1 then ends the session */
    }
    close(link[1]);
    jail->keeper_fd = link[0];

    AUTO_MESSAGE struct message ready;
    int r = message_receive_small(link[0], &ready);
    return r < 0 ? error_system(err, -r, "wait for it to drop its privilege") : 0;
}
