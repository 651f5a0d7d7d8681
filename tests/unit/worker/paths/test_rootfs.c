/* An image that changes while it is listed. The image has the folder /a/b, which is split, and the
 * link /link. Beside it lie a folder and a link to put in their places. */
#include "worker/paths/rootfs.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct change {
    const char *name;
    const char *after; /* the name that has just been read */
    const char *from, *to;
    unsigned flags;
    const char *message;
} changes[] = {
    { "nothing changes", "", NULL, NULL, 0, NULL },
    { "a link becomes a folder", "link", "image/link", "folder", RENAME_EXCHANGE,
      "the image's /link changed while it was opened" },
    { "a folder becomes a link", "a", "image/a", "link", RENAME_EXCHANGE,
      "the image's /a changed while it was opened" },
    { "a folder on the way becomes a link", "b", "image/a", "link", RENAME_EXCHANGE,
      "the image's /a/b changed while it was opened" },
    { "a folder goes", "a", "image/a", "gone", 0, "the image's /a changed while it was opened" },
};

static const struct change *change;

/* Takes libc's place, to make the change at the one moment that matters. */
struct dirent *readdir(DIR *stream)
{
    struct dirent *entry = (struct dirent *)readdir64(stream);

    if (entry && str_equal(entry->d_name, change->after))
        assert_int_equal(renameat2(AT_FDCWD, change->from, AT_FDCWD, change->to, change->flags), 0);
    return entry;
}

static void check_change(void **state)
{
    static const char *const folders[] = { "folder", "image", "image/a", "image/a/b" };
    struct rootfs rootfs = { 0 };
    struct error err;

    change = *state;
    assert_int_equal(mkdir(change->name, 0755), 0);
    assert_int_equal(chdir(change->name), 0);
    for (size_t i = 0; i < ARRAY_LEN(folders); i++)
        assert_int_equal(mkdir(folders[i], 0755), 0);
    assert_int_equal(symlink("/", "link"), 0);
    assert_int_equal(symlink("/", "image/link"), 0);
    assert_int_equal(resolve_exact(AT_FDCWD, "image", &rootfs.at), 0);
    strv_add(&rootfs.hidden, "/a/b/hidden");

    assert_int_equal(rootfs_list(&rootfs, &err), change->message ? -EAGAIN : 0);
    if (change->message)
        assert_string_equal(err.message, change->message);
    else
        assert_int_equal(rootfs.count, 3);
    rootfs_done(&rootfs);
    assert_int_equal(chdir(".."), 0);
}

int main(void)
{
    struct CMUnitTest tests[ARRAY_LEN(changes)];

    for (size_t i = 0; i < ARRAY_LEN(changes); i++)
        tests[i] = (struct CMUnitTest){ .name = changes[i].name,
                                        .test_func = check_change,
                                        .initial_state = (void *)&changes[i] };
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", "/tmp", "tmpfs", 0, NULL) < 0 || chdir("/tmp") < 0) {
        perror("make a mount namespace (this test needs root)");
        return 1;
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
