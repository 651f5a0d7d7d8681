/* attempt ACTION ARG...: tries one operation, and prints "ok" or the name of the errno.
 * The tests run it in a jail and then bare, so that each denial has a control. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static long number(const char *text)
{
    return strtol(text, NULL, 0);
}

static long try_open(char **args) /* PATH FLAGS MODE */
{
    return open(args[0], (int)number(args[1]), (mode_t)number(args[2]));
}

static long try_read(char **args)
{
    return open(args[0], O_RDONLY);
}

static long try_write(char **args)
{
    int fd = open(args[0], O_WRONLY | O_CREAT | O_APPEND, 0644);

    return fd < 0 ? -1 : write(fd, "changed", 7);
}

static long try_truncate(char **args)
{
    return truncate(args[0], 0);
}

static long try_chmod(char **args)
{
    return chmod(args[0], (mode_t)number(args[1]));
}

static long try_fchmod(char **args)
{
    return fchmod(open(args[0], O_RDONLY), (mode_t)number(args[1]));
}

static long try_lease(char **args)
{
    return fcntl(open(args[0], O_RDONLY), F_SETLEASE, F_WRLCK);
}

static long try_mknod(char **args)
{
    return mknod(args[0], (mode_t)number(args[1]), 0);
}

static long try_chown(char **args)
{
    return chown(args[0], (uid_t)number(args[1]), (gid_t)-1);
}

static long try_touch(char **args)
{
    return utimensat(AT_FDCWD, args[0], NULL, 0);
}

static long try_remove(char **args)
{
    return remove(args[0]);
}

static long try_rename(char **args)
{
    return rename(args[0], args[1]);
}

static long try_link(char **args)
{
    return link(args[0], args[1]);
}

static long try_unix(char **args) /* a path, or @NAME for an abstract socket */
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    size_t size = strnlen(args[0], sizeof(address.sun_path));
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    memcpy(address.sun_path, args[0], size);
    if (args[0][0] == '@')
        address.sun_path[0] = '\0';
    size += offsetof(struct sockaddr_un, sun_path);
    return fd < 0 ? -1 : connect(fd, (struct sockaddr *)&address, (socklen_t)size);
}

static long try_tcp(char **args) /* PORT, on 127.0.0.1 */
{
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)number(args[0])),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    return fd < 0 ? -1 : connect(fd, (struct sockaddr *)&address, sizeof(address));
}

static long try_socket(char **args) /* FAMILY TYPE PROTOCOL */
{
    return socket((int)number(args[0]), (int)number(args[1]), (int)number(args[2]));
}

static long try_signal(char **args) /* PID; signal 0 only asks whether it could be sent */
{
    return kill((pid_t)number(args[0]), 0);
}

static long try_trace(char **args)
{
    return ptrace(PTRACE_SEIZE, (pid_t)number(args[0]), NULL, NULL);
}

static long try_user_namespace(char **args)
{
    (void)args;
    return unshare(CLONE_NEWUSER);
}

static long try_syscall(char **args) /* NUMBER and three numeric arguments */
{
    return syscall(number(args[0]), number(args[1]), number(args[2]), number(args[3]), 0L, 0L, 0L);
}

static const struct action {
    const char *name;
    int arg_count;
    long (*run)(char **args);
} actions[] = {
    { "open", 3, try_open },       { "read", 1, try_read },
    { "write", 1, try_write },     { "truncate", 1, try_truncate },
    { "chmod", 2, try_chmod },     { "fchmod", 2, try_fchmod },
    { "mknod", 2, try_mknod },     { "chown", 2, try_chown },
    { "touch", 1, try_touch },     { "remove", 1, try_remove },
    { "rename", 2, try_rename },   { "link", 2, try_link },
    { "unix", 1, try_unix },       { "tcp", 1, try_tcp },
    { "socket", 3, try_socket },   { "signal", 1, try_signal },
    { "trace", 1, try_trace },     { "user-namespace", 0, try_user_namespace },
    { "syscall", 4, try_syscall }, { "lease", 1, try_lease },
};

int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof(actions) / sizeof(actions[0]); i++)
        if (argc == actions[i].arg_count + 2 && strcmp(argv[1], actions[i].name) == 0)
            return puts(actions[i].run(argv + 2) < 0 ? strerrorname_np(errno) : "ok") < 0;
    (void)fputs("attempt: unknown action, or wrong number of arguments\n", stderr);
    return 2;
}
