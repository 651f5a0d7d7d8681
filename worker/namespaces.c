/* The worker's own process and the namespaces that it shares with the tool. */

#include "lib/base/core_pattern.h"
#include "lib/base/layout.h"
#include "proto/platform.h"
#include "worker/base/credentials.h"
#include "worker/base/mounts.h"
#include "worker/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int set_up_process(struct jail *jail, struct error *err)
{
    sigset_t children;

    umask(0);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    if (jail->own_uid == 0 || jail->init_uid == 0)
        return error_set(err, EINVAL, "the reserved uids are missing");
    if (sigprocmask(SIG_BLOCK, &children, NULL) < 0 ||
        (jail->signal_fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
        return error_system(err, errno, "watch for children");
    /* Whatever shields the supervisor from the OOM killer must not shield a jail. */
    int r = file_write(AT_FDCWD, "/proc/self/oom_score_adj", "500");
    return r < 0 ? error_system(err, -r, "set oom_score_adj") : credentials_init(err);
}

/* The supervisor's session keyring would lend its keys to the tool. A container's filter may refuse
 * keyctl, but then it refuses the tool's too. */
int leave_keyring(struct jail *jail UNUSED, struct error *err)
{
    if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS &&
        errno != EPERM)
        return error_system(err, errno, "join an empty keyring");
    return 0;
}

/* No core limit keeps a crash from a core_pattern socket, so at least no memory goes with it. */
int empty_core_dumps(struct jail *jail UNUSED, struct error *err)
{
    int r = core_pattern_is_socket();

    if (r > 0)
        r = file_write(AT_FDCWD, "/proc/self/coredump_filter", "0");
    return r < 0 ? error_system(err, -r, "keep memory out of core dumps") : 0;
}

int enter_namespaces(struct jail *jail, struct error *err)
{
    static const char name[] = "tooljail";

    if ((jail->host_mounts_fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC)) < 0)
        return error_system(err, errno, "open the supervisor's mount namespace");
    /* In a user namespace, a new /proc is given only where a whole one can be seen. */
    if ((jail->proc_fd = mounts_new_proc()) < 0)
        return error_system(err, -jail->proc_fd, "mount /proc");
    if (platform.is_rootless && enter_own_view(jail, err) < 0)
        return -err->code;
    if (!platform.is_rootless &&
        (setns(WORKER_NETWORK_FD, CLONE_NEWNET) < 0 || setns(WORKER_VIEW_FD, CLONE_NEWNS) < 0))
        return error_system(err, errno, "enter the base view");
    close(WORKER_NETWORK_FD);
    close(WORKER_VIEW_FD);
    if (unshare((platform.is_rootless ? 0 : CLONE_NEWNS) | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return error_system(err, errno, "make namespaces");
    if (sethostname(name, strlen(name)) < 0)
        return error_system(err, errno, "set the host name");
    return 0;
}

/* A call whose filter allows no socket() stays in a shared namespace where no interface is up. */
int enter_network(struct jail *jail, struct error *err)
{
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };

    if (jail->own_network || !jail->spec.n.own_network)
        return 0;
    if (unshare(CLONE_NEWNET) < 0)
        return error_system(err, errno, "make a network namespace");
    jail->own_network = true;

    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
        return error_system(err, errno, "bring the loopback interface up");
    return 0;
}

/* A socket stays in the namespace that it was made in, wherever the proxy accepts on it. */
int open_proxy_port(struct jail *jail, struct error *err)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_port = htons(JAIL_PROXY_PORT),
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

    if (!jail->spec.n.proxy)
        return 0;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, 1024) < 0)
        return error_system(err, errno, "listen on port %d", JAIL_PROXY_PORT);
    int r = message_send(WORKER_CONTROL_FD, MESSAGE_PROXY, NULL, 0, &fd, 1);
    return r < 0 ? error_system(err, -r, "hand the port over") : 0;
}
