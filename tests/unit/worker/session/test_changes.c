/* Pid 1 renews its watches while the host goes on changing the folders. */
#include "worker/session/changes.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHANGES_TRIED 20000

static bool is_heard(struct changes *changes, const char *path)
{
    changes->is_pending = false;
    assert_int_equal(symlink("elsewhere", path), 0);
    changes_catch_up(changes);
    assert_int_equal(unlink(path), 0);
    return changes->is_pending;
}

static void test_no_change_is_missed_while_a_watch_is_renewed(void **state)
{
    char folder[] = "/dev/shm/tooljail-test-XXXXXX";
    struct place place = { .at.path = folder, .access = ACCESS_WRITE };
    const struct jail jail = { .plan = { .places = &place, .count = 1 },
                               .proc_fd = open("/proc", O_PATH | O_CLOEXEC) };
    static struct changes changes;
    struct error err;
    int missed = 0;

    (void)state;
    assert_non_null(mkdtemp(folder));
    AUTO_FREE char *guarded = must_printf("%s/guarded", folder);
    AUTO_FREE char *plain = must_printf("%s/plain", folder);
    assert_int_equal(changes_init(&changes, &jail, &err), 0);
    fd_close(&changes.mounts_fd); /* other programs' mounts would count as a change */
    changes_watch(&changes, guarded);
    assert_false(is_heard(&changes, plain));

    pid_t renewer = fork();
    assert_true(renewer >= 0);
    while (renewer == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)
        changes_watch(&changes, guarded);
    for (int i = 0; i < CHANGES_TRIED; i++)
        missed += !is_heard(&changes, guarded);
    assert_int_equal(kill(renewer, SIGKILL), 0);
    assert_int_equal(waitpid(renewer, NULL, 0), renewer);
    assert_int_equal(rmdir(folder), 0);
    assert_int_equal(missed, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_change_is_missed_while_a_watch_is_renewed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
