#include "egress/confine.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define QUIET (SOCK_NONBLOCK | SOCK_CLOEXEC)

enum { TCP = 1, UDP = 2, UNIX = 4, OPEN = 8, SIGNAL = 16, NEW_CODE = 32, EVERYTHING = 63 };

/* Which of these work in a child. */
static int what_works(bool confined)
{
    struct error err;
    int status = 0;
    pid_t pid = fork();

    if (pid == 0) {
        if (confined && confine(&err) < 0)
            _exit(0);
        void *code = mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        syscall(SYS_exit_group, (socket(AF_INET, SOCK_STREAM | QUIET, 0) >= 0 ? TCP : 0) |
                                    (socket(AF_INET, SOCK_DGRAM | QUIET, 0) >= 0 ? UDP : 0) |
                                    (socket(AF_UNIX, SOCK_STREAM | QUIET, 0) >= 0 ? UNIX : 0) |
                                    (open(SOURCE_DIR "/LICENSE", O_CLOEXEC) >= 0 ? OPEN : 0) |
                                    (kill(getpid(), 0) == 0 ? SIGNAL : 0) |
                                    (code != MAP_FAILED ? NEW_CODE : 0));
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void test_only_tcp_is_left(UNUSED void **state)
{
    assert_int_equal(what_works(false), EVERYTHING);
    assert_int_equal(what_works(true), TCP);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_only_tcp_is_left) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
