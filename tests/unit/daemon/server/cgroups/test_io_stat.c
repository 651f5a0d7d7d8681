#include "daemon/server/cgroups/io_stat.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char sysfs[] = "/tmp/tooljail-sysfs-XXXXXX";

static void make_file(const char *folder, const char *name, const char *text)
{
    AUTO_FREE char *path = must_printf("%s/%s", folder, name);
    AUTO_FCLOSE FILE *file = must(fopen(path, "we"));

    fprintf(file, "%s\n", text);
}

/* `folder` is named after a disk's number, or lies in such a one for a partition. */
static void make_device(const char *folder)
{
    AUTO_FREE char *slaves = must_printf("%s/slaves", folder);

    assert_int_equal(mkdir(folder, 0755) | mkdir(slaves, 0755), 0);
    make_file(folder, "dev", basename(folder));
    if (strchr(folder, '/'))
        make_file(folder, "partition", "2");
}

static void stack(const char *upper, const char *lower)
{
    AUTO_FREE char *link = must_printf("%s/slaves/%s", upper, basename(lower));
    AUTO_FREE char *target = must_printf("../../%s", lower);

    assert_int_equal(symlink(target, link), 0);
}

static int make_sysfs(UNUSED void **state)
{
    static const char *const devices[] = { "8:0",   "8:0/8:2", "8:16",  "9:0",
                                           "253:0", "253:1",   "253:2", "7:0" };

    assert_int_equal(chdir(must(mkdtemp(sysfs))), 0);
    for (size_t i = 0; i < ARRAY_LEN(devices); i++)
        make_device(devices[i]);
    stack("253:0", "8:0/8:2"); /* a volume on a partition */
    stack("9:0", "8:0");       /* an array of two disks, and a volume on that */
    stack("9:0", "8:16");
    stack("253:1", "9:0");
    stack("253:2", "7:0"); /* a volume on a loop device */
    return 0;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *at)
{
    return remove(path);
}

static int remove_sysfs(UNUSED void **state)
{
    return nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void bytes_are_counted_once(UNUSED void **state)
{
    static const struct {
        const char *text;
        int64_t written;
    } cases[] = {
        { "", 0 },
        { "8:0 rbytes=5 wbytes=32 rios=1 wios=1 dbytes=9 dios=0\n", 32 },
        { "8:0 wbytes=32\n8:16 wbytes=10\n", 42 },                /* two disks */
        { "253:0 wbytes=32\n8:0 wbytes=32\n", 32 },               /* a volume */
        { "253:0 wbytes=32\n8:0 wbytes=42\n", 42 },               /* and beside it */
        { "253:0 wbytes=32\n8:0 wbytes=0\n", 32 },                /* not passed on */
        { "9:0 wbytes=32\n8:0 wbytes=32\n8:16 wbytes=32\n", 32 }, /* mirrored */
        { "9:0 wbytes=32\n8:0 wbytes=16\n8:16 wbytes=16\n", 32 }, /* striped */
        { "8:0 wbytes=32\n253:1 wbytes=32\n9:0 wbytes=32\n8:16 wbytes=32\n", 32 }, /* two levels */
        { "253:2 wbytes=32\n7:0 wbytes=32\n8:0 wbytes=32\n", 32 },                 /* in a file */
        { "7:0 wbytes=32\n253:0 wbytes=32\n8:0 wbytes=32\n", 32 }, /* whose disk is a volume */
        { "7:0 wbytes=32\n", 32 },                                 /* not passed on */
        { "7:0 wbytes=32\n8:0 wbytes=42\n", 42 },                  /* and beside it */
        { "9:0 8:0 wbytes=32\n8:16 wbytes=10\n", 42 }, /* a line without figures or its end */
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_int_equal(io_stat_sum(cases[i].text, "wbytes", sysfs), cases[i].written);
    assert_int_equal(io_stat_sum(cases[1].text, "rbytes", sysfs), 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(bytes_are_counted_once) };

    return cmocka_run_group_tests(tests, make_sysfs, remove_sysfs);
}
