#include "daemon/server/confine.h"

#include "daemon/server/cgroups/io_stat.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    OWN_FOLDERS,
    OWN_READS,
    READ,
    WRITE,
    LINK,
    SOCKET,
    SIGNAL,
    SIGNAL_BY_FILE,
    NEW_CODE,
    EXEC,
    ATTEMPTS
};

static bool can_create(int folder, const char *name)
{
    return openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) >= 0;
}

static bool attempt(int what, int calls, int log)
{
    static char *const argv[] = { "true", NULL };

    switch (what) {
    case OWN_FOLDERS:
        return mkdirat(calls, "leaf", 0700) == 0 && unlinkat(calls, "leaf", AT_REMOVEDIR) == 0 &&
               can_create(log, "segment") && unlinkat(log, "segment", 0) == 0;
    case OWN_READS:
        return io_stat_sum("253:0 wbytes=5\n8:0 wbytes=5\n", "wbytes", "log") == 5;
    case READ:
        return open("other", O_RDONLY | O_CLOEXEC) >= 0;
    case WRITE:
        return can_create(AT_FDCWD, "other");
    case LINK:
        return symlinkat("../other", log, "link") == 0 && unlinkat(log, "link", 0) == 0;
    case SOCKET:
        return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0;
    case SIGNAL:
        return kill(getpid(), 0) == 0;
    case SIGNAL_BY_FILE:
        return fcntl(STDERR_FILENO, F_SETOWN, 0) == 0;
    case NEW_CODE:
        return mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
    default:
        return execv("/bin/true", argv) == 0;
    }
}

static bool works(int what, bool confined)
{
    struct error err;
    int status = 0;
    pid_t pid = fork();

    if (pid == 0) {
        int calls = open("calls", O_PATH | O_CLOEXEC);
        int log = open("log", O_PATH | O_CLOEXEC);
        if (confined && confine(calls, log, &err) < 0)
            abort();
        syscall(SYS_exit_group, !attempt(what, calls, log));
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status) == 0;
}

static void shell(const char *script)
{
    assert_int_equal(system(script), 0); // NOLINT(cert-env33-c): the test's own text
}

/* The log's folder also stands for sysfs, with a volume on a partition. */
static void test_only_its_own_folders_are_left(UNUSED void **state)
{
    char path[] = "/tmp/tooljail-test-XXXXXX";

    assert_int_equal(chdir(must(mkdtemp(path))), 0);
    shell("mkdir -p calls log/253:0/slaves log/8:0/8:2 && touch other log/8:0/8:2/partition &&"
          "echo 8:0 >log/8:0/dev && ln -s ../../8:0/8:2 log/253:0/slaves");
    for (int what = 0; what < ATTEMPTS; what++) {
        assert_true(works(what, false));
        assert_int_equal(works(what, true), what <= OWN_READS);
    }
    shell("rm -r calls log other");
    assert_int_equal(rmdir(path), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_only_its_own_folders_are_left) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
