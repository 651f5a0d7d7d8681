/* What several fuzzers need. */
#pragma once

#include "lib/base/pack.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The linker sends other files' calls of a function to its STAND_IN, which can call the REAL one.
 */
#define STAND_IN(name) __wrap_##name
#define REAL(name) __real_##name

#define require(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

__attribute__((noreturn)) static inline void fail(const char *file, int line, const char *condition)
{
    dprintf(STDERR_FILENO, "%s:%d: it does not hold that %s\n", file, line, condition);
    abort();
}

static inline bool same_bytes(const void *a, size_t a_size, const void *b, size_t b_size)
{
    return a_size == b_size && (a_size == 0 || memcmp(a, b, a_size) == 0);
}

static inline uint8_t next_byte(struct unpack *input)
{
    uint8_t byte = 0;

    unpack_bytes(input, &byte, 1);
    return byte;
}

/* Takes a line off the input, and gives it without its newline. */
static inline struct unpack next_line(struct unpack *input)
{
    const char *end = input->left ? memchr(input->at, '\n', input->left) : NULL;
    struct unpack line = { .at = input->at, .left = end ? (size_t)(end - input->at) : input->left };
    size_t taken = line.left + (end != NULL);

    input->at += taken;
    input->left -= taken;
    return line;
}

/* Up to the first NUL. The caller frees it. */
static inline char *text_of(struct unpack bytes)
{
    return must(strndup(bytes.left ? bytes.at : "", bytes.left));
}

/* Adds all that a descriptor has to give now. */
static inline void read_available(int fd, struct pack *bytes)
{
    char piece[4 * KIB];

    for (ssize_t n; (n = read(fd, piece, sizeof(piece))) > 0;)
        pack_bytes(bytes, piece, (size_t)n);
}

/* Two of these differ if a descriptor was left open between them. */
static inline size_t count_fds(void)
{
    AUTO_CLOSEDIR DIR *fds = must(opendir("/proc/self/fd"));
    size_t count = 0;

    while (readdir(fds))
        count++;
    return count;
}

static inline const char *scratch_folder(void);

static inline int remove_one(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                             struct FTW *where)
{
    return where->level == 0 ? 0 : remove(path);
}

static inline void empty_scratch_folder(void)
{
    require(nftw(scratch_folder(), remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

static inline void remove_scratch_folder(void)
{
    empty_scratch_folder();
    rmdir(scratch_folder());
}

/* It is made when it is first asked for, and removed at the exit. */
static inline const char *scratch_folder(void)
{
    static char path[] = "/dev/shm/tooljail-fuzz-XXXXXX";
    static bool is_made;

    if (!is_made)
        require(mkdtemp(path) && atexit(remove_scratch_folder) == 0);
    is_made = true;
    return path;
}

static inline int scratch_fd(void)
{
    static int fd = -1;

    if (fd < 0)
        fd = open(scratch_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd;
}

static inline void scratch_write(const char *name, const void *data, size_t size)
{
    AUTO_CLOSE int fd = openat(scratch_fd(), name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    require(fd >= 0 && write_all(fd, data, size) == 0);
}
