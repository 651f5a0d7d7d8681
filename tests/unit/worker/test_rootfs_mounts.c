/* A part of an image that has become something else since it was listed. */
#include "worker/steps.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char image[] = "/tmp/tooljail-image-XXXXXX";

static int open_part(struct rootfs_part part)
{
    AUTO_CLOSE int top = open(image, O_PATH | O_CLOEXEC);
    struct jail jail = { .plan.rootfs = { .at.fd = top, .parts = &part, .count = 1 } };
    struct error err;
    int r = open_rootfs(&jail, &err);

    if (r == 0)
        assert_int_equal(close(jail.parts[0].fd), 0);
    free(jail.parts);
    return r;
}

static void only_the_kind_that_was_listed_is_opened(UNUSED void **state)
{
    static const struct {
        char *path;
        int as_folder, as_file;
    } cases[] = {
        { "/folder", 0, -ESTALE },
        { "/file", -ESTALE, 0 },
        { "/link", -ESTALE, -ESTALE },
        { "/pipe", -ESTALE, -ESTALE },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(open_part((struct rootfs_part){ PART_FOLDER, .path = cases[i].path }),
                         cases[i].as_folder);
        assert_int_equal(open_part((struct rootfs_part){ PART_FILE, .path = cases[i].path }),
                         cases[i].as_file);
    }
}

static int set_up(UNUSED void **state)
{
    return !mkdtemp(image) || chdir(image) || mkdir("folder", 0755) ||
           mknod("file", S_IFREG | 0644, 0) || symlink("folder", "link") || mkfifo("pipe", 0644);
}

static int tear_down(UNUSED void **state)
{
    return rmdir("folder") | unlink("file") | unlink("link") | unlink("pipe") | rmdir(image);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_kind_that_was_listed_is_opened),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
