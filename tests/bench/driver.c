/* The benchmarks' stopwatch: every contender is timed by the same few lines of C.
 *
 * Each line of input is a job, with tabs between its fields:
 *     PAUSE_USEC  REPEAT_USEC  spawn     /PROGRAM  ARG...     from fork to the return of waitpid
 *     PAUSE_USEC  REPEAT_USEC  filtered  /PROGRAM  ARG...     the same, under an allow-all filter
 *     PAUSE_USEC  REPEAT_USEC  call      SOCKET    REQUEST    from request sent to receipt read
 * It pauses, runs the job once and then again until REPEAT_USEC have passed, and answers with one
 * line that holds each run's microseconds. A run that fails ends the driver. All calls share one
 * connection, to the first socket named.
 *
 * `driver filtered PROGRAM ARG...` only executes the program under that filter, for a pipeline. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/util.h"

enum { FIELD_PAUSE, FIELD_REPEAT, FIELD_KIND, FIELD_ARGS, FIELDS_MAX = 256 };

static void attach_allow_all(void)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog program = { .len = 1, .filter = &allow };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        err(127, "attach the filter");
}

static uint64_t time_spawn(char **argv, bool is_filtered, int null_fd)
{
    uint64_t start = now_usec();
    int status = 0;
    pid_t pid = fork();

    if (pid == 0) {
        if (is_filtered)
            attach_allow_all();
        if (dup2(null_fd, STDIN_FILENO) >= 0 && dup2(null_fd, STDOUT_FILENO) >= 0)
            execv(argv[0], argv);
        _exit(127);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        err(1, "spawn %s", argv[0]);
    if (status != 0)
        errx(1, "%s ended with wait status %#x", argv[0], (unsigned)status);
    return now_usec() - start;
}

static int connection(const char *path)
{
    static int fd = -1;
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    if (fd >= 0)
        return fd;
    if (strlen(path) >= sizeof(address.sun_path))
        errx(1, "%s is too long for a socket", path);
    memcpy(address.sun_path, path, strlen(path) + 1);
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        err(1, "connect to %s", path);
    return fd;
}

static uint64_t time_call(int fd, const char *request)
{
    static char reply[64 * KIB];
    size_t size = 0;
    uint64_t start = now_usec();

    if (write_all(fd, request, strlen(request) + 1) < 0)
        err(1, "send the request");
    do {
        ssize_t count = read(fd, reply + size, sizeof(reply) - size);
        if (count <= 0)
            errx(1, "no receipt, or one above %zu bytes", sizeof(reply));
        size += (size_t)count;
    } while (reply[size - 1] != '\0');
    uint64_t elapsed = now_usec() - start;

    if (!strstr(reply, "\"outcome\":\"exited\"") || !strstr(reply, "\"exitCode\":0"))
        errx(1, "the call failed: %s", reply);
    return elapsed;
}

static void run_job(char *line, int null_fd)
{
    char *fields[FIELDS_MAX + 1] = { 0 };
    size_t count = 0;

    line[strcspn(line, "\n")] = '\0';
    while (line && count < FIELDS_MAX)
        fields[count++] = strsep(&line, "\t");
    bool is_call = count == FIELD_ARGS + 2 && str_equal(fields[FIELD_KIND], "call");
    bool is_filtered = count > FIELD_ARGS && str_equal(fields[FIELD_KIND], "filtered");
    if (line || count <= FIELD_ARGS ||
        !(is_call || is_filtered || str_equal(fields[FIELD_KIND], "spawn")))
        errx(1, "malformed job");

    char **args = fields + FIELD_ARGS;
    int fd = is_call ? connection(args[0]) : -1;
    usleep((useconds_t)strtoul(fields[FIELD_PAUSE], NULL, 10));
    uint64_t end = now_usec() + strtoull(fields[FIELD_REPEAT], NULL, 10);
    do
        printf("%" PRIu64 " ",
               is_call ? time_call(fd, args[1]) : time_spawn(args, is_filtered, null_fd));
    while (now_usec() < end);
    if (putchar('\n') < 0 || fflush(stdout) != 0)
        err(1, "write the times");
}

int main(int argc, char **argv)
{
    AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    if (argc > 2 && str_equal(argv[1], "filtered")) {
        attach_allow_all();
        execvp(argv[2], argv + 2);
        err(127, "execute %s", argv[2]);
    }
    if (argc > 1)
        errx(2, "usage: driver [filtered PROGRAM ARG...]");
    if (null_fd < 0)
        err(1, "open /dev/null");
    while (getline(&line, &capacity, stdin) > 0)
        run_job(line, null_fd);
    return 0;
}
