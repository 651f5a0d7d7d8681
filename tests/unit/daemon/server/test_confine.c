#include "daemon/server/confine.h"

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

enum { OWN_FOLDERS, READ, WRITE, LINK, SOCKET, SIGNAL, NEW_CODE, EXEC, ATTEMPTS };

static bool can_create(int folder, const char *name)
{
    return openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) >= 0;
}

static bool attempt(int what, int top, int calls, int log)
{
    static char *const argv[] = { "true", NULL };

    switch (what) {
    case OWN_FOLDERS:
        return mkdirat(calls, "leaf", 0700) == 0 && unlinkat(calls, "leaf", AT_REMOVEDIR) == 0 &&
               can_create(log, "segment") && unlinkat(log, "segment", 0) == 0;
    case READ:
        return openat(top, "other", O_RDONLY | O_CLOEXEC) >= 0;
    case WRITE:
        return can_create(top, "other");
    case LINK:
        return symlinkat("../other", log, "link") == 0 && unlinkat(log, "link", 0) == 0;
    case SOCKET:
        return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0;
    case SIGNAL:
        return kill(getpid(), 0) == 0;
    case NEW_CODE:
        return mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
    default:
        return execv("/bin/true", argv) == 0;
    }
}

static bool works(int what, bool confined, int top)
{
    struct error err;
    int status = 0;
    pid_t pid = fork();

    if (pid == 0) {
        int calls = openat(top, "calls", O_PATH | O_CLOEXEC);
        int log = openat(top, "log", O_PATH | O_CLOEXEC);
        if (confined && confine(calls, log, &err) < 0)
            abort();
        syscall(SYS_exit_group, !attempt(what, top, calls, log));
    }
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status) == 0;
}

static void test_only_its_own_folders_are_left(UNUSED void **state)
{
    char path[] = "/tmp/tooljail-test-XXXXXX";
    AUTO_CLOSE int top = open(must(mkdtemp(path)), O_PATH | O_CLOEXEC);

    assert_true(mkdirat(top, "calls", 0700) == 0 && mkdirat(top, "log", 0700) == 0 &&
                can_create(top, "other"));
    for (int what = 0; what < ATTEMPTS; what++) {
        assert_true(works(what, false, top));
        assert_int_equal(works(what, true, top), what == OWN_FOLDERS);
    }
    assert_true(unlinkat(top, "calls", AT_REMOVEDIR) == 0 &&
                unlinkat(top, "log", AT_REMOVEDIR) == 0 && unlinkat(top, "other", 0) == 0 &&
                rmdir(path) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_only_its_own_folders_are_left) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
