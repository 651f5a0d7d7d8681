/* Small helpers that every program uses. libc only. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/types.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define UNUSED __attribute__((unused))
#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Unlike those of sys/param.h, these work out each argument once. */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(a, <, b, __COUNTER__)
#define MAX(a, b) CHOOSE(a, >, b, __COUNTER__)
#define CHOOSE(a, order, b, id) CHOOSE_NAMED(a, order, b, id)
#define CHOOSE_NAMED(a, order, b, id)                                                              \
    ({                                                                                             \
        __typeof__((a) + (b)) first_##id = (a), second_##id = (b);                                 \
        first_##id order second_##id ? first_##id : second_##id;                                   \
    })

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define USEC_PER_MSEC UINT64_C(1000)
#define USEC_PER_SEC UINT64_C(1000000)

/* Released at the end of the scope. errno is preserved. */
#define AUTO_CLOSE __attribute__((cleanup(fd_close)))
#define AUTO_FREE __attribute__((cleanup(free_pointee)))
#define AUTO_CLOSEDIR __attribute__((cleanup(dir_close)))
#define AUTO_FCLOSE __attribute__((cleanup(file_close)))

void fd_close(int *fd); /* accepts -1 and leaves -1 */
int fd_take(int *fd);   /* returns *fd and leaves -1 */
void free_pointee(void *pointer);
DIR *dir_open_at(int dir_fd, const char *path); /* NULL, with errno */
void dir_close(DIR **dir);
void file_close(FILE **file);

/* Every input is bounded before memory is taken for it, so these abort when none is left. */
void *must(void *allocated) __attribute__((returns_nonnull));
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull));
char *must_strdup(const char *text) __attribute__((returns_nonnull));
char *must_printf(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull));

bool str_equal(const char *a, const char *b);
bool str_starts(const char *text, const char *prefix);

/* Whether `path` is `folder` or lies below it. Both are absolute and have no "." or "..". */
bool path_within(const char *path, const char *folder);

/* Absolute, with no empty, "." or ".." part. "/" is not. */
bool path_is_tidy(const char *path);

bool same_file(const struct stat *a, const struct stat *b);

/* The length of the byte-order mark that `size` bytes of text start with, or 0. */
size_t byte_order_mark(const char *text, size_t size);

uint64_t now_usec(void);      /* CLOCK_MONOTONIC */
uint64_t realtime_usec(void); /* since 1970 */

/* These return a negative errno on failure. file_read is for small kernel files: it reads once,
 * ends the text with a NUL and returns its length. */
int write_all(int fd, const void *data, size_t size);
ssize_t file_read(int dir_fd, const char *name, char *buffer, size_t size);
int file_write(int dir_fd, const char *name, const char *format, ...) PRINTF(3);

int file_exists(int dir_fd, const char *name); /* 1, 0, or a negative errno if that is unknown */

/* A memfd that holds `data` and can never change, read from its start; or a negative errno. */
int sealed_memfd(const char *name, const void *data, size_t size);

/* The number after `key` at the start of a line of `text` ("usage_usec 12"), or -1. */
int64_t keyed_number(const char *text, const char *key);
