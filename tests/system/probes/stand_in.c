/* Takes the place of tooljail-server. It hands the server's two sockets to the test that listens at
 * its own path plus ".socket", and lives until the monitor kills it or the test hangs up. */
#include <err.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(void)
{
    static const char suffix[] = ".socket";
    static const int fds[] = { 3, 4 };
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    char control[CMSG_SPACE(sizeof(fds))] __attribute__((aligned(8))) = { 0 }, byte = 0;
    struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = sizeof(control) };
    ssize_t size =
        readlink("/proc/self/exe", address.sun_path, sizeof(address.sun_path) - sizeof(suffix));
    int test = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (size < 0 || test < 0)
        err(1, "find the test");
    memcpy(address.sun_path + size, suffix, sizeof(suffix));
    struct cmsghdr *header = (struct cmsghdr *)control;
    *header = (struct cmsghdr){ CMSG_LEN(sizeof(fds)), SOL_SOCKET, SCM_RIGHTS };
    memcpy(CMSG_DATA(header), fds, sizeof(fds));
    if (connect(test, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        sendmsg(test, &message, 0) < 0)
        err(1, "reach the test");
    return read(test, &byte, 1) < 0;
}
