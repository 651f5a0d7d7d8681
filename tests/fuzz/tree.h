/* For code that follows the paths which it reads. The input is a tree of files, and the process has
 * that for its root folder while it works on them. Each file starts with one of these lines:
 *
 *   == PATH              a file, with the lines that follow; or a folder, if it ends with a slash
 *   == PATH -> TARGET    a link
 *
 * Anyone but root needs a user namespace for this. */
#pragma once

#include "tests/fuzz/fuzz.h"

#include <sched.h>
#include <signal.h>

#define ENTRIES_MAX 24
#define ENTRY_PATH_MAX 100

static int real_root = -1, real_folder = -1;
static volatile sig_atomic_t is_in_tree;

static void go_in(void)
{
    is_in_tree = true;
    require(fchdir(scratch_fd()) == 0 && chroot(".") == 0);
}

static void go_out(void)
{
    if (is_in_tree && (fchdir(real_root) < 0 || chroot(".") < 0 || fchdir(real_folder) < 0))
        _exit(1);
    is_in_tree = false;
}

/* A report needs the symbolizer, and the failing input belongs outside. */
void __asan_on_error(void)
{
    go_out();
}

void __ubsan_on_report(void)
{
    go_out();
}

int REAL(__sanitizer_acquire_crash_state)(void);

/* libFuzzer calls this before it reports a signal or a timeout. Its other thread, which watches the
 * memory, must not take the root folder away from an input that is still at work. */
int STAND_IN(__sanitizer_acquire_crash_state)(void)
{
    if (gettid() == getpid())
        go_out();
    return REAL(__sanitizer_acquire_crash_state)();
}

/* Before libFuzzer has a thread. */
int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();

    if (uid != 0)
        require(unshare(CLONE_NEWUSER) == 0 &&
                file_write(AT_FDCWD, "/proc/self/setgroups", "deny") == 0 &&
                file_write(AT_FDCWD, "/proc/self/uid_map", "0 %u 1", uid) == 0 &&
                file_write(AT_FDCWD, "/proc/self/gid_map", "0 %u 1", gid) == 0);
    return 0;
}

static void make_parents(char *path)
{
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0755);
    }
}

/* One that cannot be made is left out. Every file is a program. */
static int make_entry(struct unpack head, struct unpack content)
{
    AUTO_FREE char *path = text_of(head);
    char *arrow = strstr(path, " -> ");

    if (arrow)
        *arrow = '\0';
    if (strlen(path) > ENTRY_PATH_MAX)
        return -1;
    make_parents(path);
    if (arrow)
        return symlink(arrow + strlen(" -> "), path);

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
    return fd < 0 ? -1 : write_all(fd, content.at, content.left);
}

/* Takes the lines up to the next entry. */
static struct unpack next_content(struct unpack *input)
{
    struct unpack content = *input;

    while (input->left > 0 && !(input->left >= 3 && memcmp(input->at, "== ", 3) == 0))
        next_line(input);
    content.left -= input->left;
    return content;
}

/* Returns what comes before the first entry. */
static struct unpack tree_enter(const uint8_t *data, size_t size)
{
    struct unpack input = { .at = (const char *)data, .left = size };
    struct unpack start = next_content(&input);

    if (real_root < 0) {
        real_root = open("/", O_PATH | O_CLOEXEC);
        real_folder = open(".", O_PATH | O_CLOEXEC);
    }
    go_in();
    for (int count = 0; input.left > 0 && count < ENTRIES_MAX; count++) {
        unpack_bytes(&input, (char[3]){ 0 }, 3);
        struct unpack head = next_line(&input);
        make_entry(head, next_content(&input));
    }
    return start;
}

static void tree_leave(void)
{
    go_out();
    empty_scratch_folder();
}
