/* Opens the proxy's port in a session that began without one. */

#include "helper/verbs.h"
#include "proto/message.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

int errand_listen(uint16_t port)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_port = htons(port),
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, 1024) < 0)
        return -errno;
    return message_send(STDOUT_FILENO, 0, NULL, 0, &fd, 1);
}
