#include "helper/helper.h"

#include "helper/lookup.h"
#include "helper/verbs.h"

#include <signal.h>
#include <stdlib.h>

static int64_t number(const char *text)
{
    return strtoll(text, NULL, 10);
}

static int dispatch(char **argv, size_t count)
{
    const char *verb = argv[0], *path = argv[1];
    bool frames = count > 2 && str_equal(argv[count - 1], HELPER_FRAMES);

    if (count == 3 && str_equal(verb, "read"))
        return errand_read(path, frames ? -1 : number(argv[2]), frames);
    if (count == 4 && (str_equal(verb, "write") || str_equal(verb, "append")))
        return errand_write(&(struct write_order){ .path = path,
                                                   .mode = (int)number(argv[2]),
                                                   .size = number(argv[3]),
                                                   .frames = frames,
                                                   .append = str_equal(verb, "append") });
    if (str_equal(verb, "stat") || str_equal(verb, "lstat"))
        return errand_stat(path, str_equal(verb, "stat"));
    if (str_equal(verb, "list"))
        return errand_list(path);
    if (str_equal(verb, "mkdir"))
        return lookup_make_folders(path);
    if (str_equal(verb, "remove") || str_equal(verb, "remove-tree"))
        return errand_remove(path, str_equal(verb, "remove-tree"));
    if (str_equal(verb, "connect") || str_equal(verb, "hand-over"))
        return errand_connect((uint16_t)number(argv[1]), str_equal(verb, "hand-over"));
    if (str_equal(verb, "listen"))
        return errand_listen((uint16_t)number(argv[1]));
    return -EINVAL;
}

int helper_run(char **argv)
{
    size_t count = 0;

    while (argv[count])
        count++;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int status = count < 2 ? EINVAL : -dispatch(argv, count);
    return status < 126 ? status : EIO;
}
