#include "stage/patch_text.h"

#include "stage/files.h"

#include <ctype.h>
#include <errno.h>
#include <sha1.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#define DIFF "/usr/bin/diff"
#define LINE_BYTES 52 /* of a binary patch */

void patch_add(struct pack *patch, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    pack_bytes(patch, must(length < 0 ? NULL : text), (size_t)length);
}

char *patch_quote(const char *prefix, const char *path)
{
    struct pack name = { 0 };

    for (const char *c = path; *c; c++)
        patch_add(&name,
                  *c == '"' || *c == '\\' ? "\\%c"
                  : isprint((uint8_t)*c)  ? "%c"
                                          : "\\%03o",
                  (uint8_t)*c);
    AUTO_FREE char *bytes = name.data;
    const char *quote = name.size > strlen(path) || strchr(path, ' ') ? "\"" : "";
    return must_printf("%s%s%.*s%s", quote, prefix, (int)name.size, bytes, quote);
}

/* Line ends, tabs and form feeds are ordinary text. C1 controls count as UTF-8 has them, and so do
 * the marks that reorder text. */
bool patch_has_controls(const struct pack *bytes)
{
    const uint8_t *at = (const uint8_t *)bytes->data;

    for (size_t left = bytes->size; left > 0; left--, at++) {
        uint8_t next = left > 1 ? at[1] : 0, third = left > 2 ? at[2] : 0;
        if ((iscntrl(*at) && *at != '\n' && *at != '\t' && *at != '\f' &&
             !(*at == '\r' && next == '\n')) ||
            (*at == 0xc2 && next >= 0x80 && next < 0xa0) ||
            (*at == 0xe2 && ((next == 0x80 && third >= 0xaa && third <= 0xae) ||
                             (next == 0x81 && third >= 0xa6 && third <= 0xa9))))
            return true;
    }
    return false;
}

static void add_whole(struct pack *patch, const struct pack *bytes, char sign)
{
    const char *end = bytes->data + bytes->size;
    size_t lines = end[-1] != '\n';

    for (const char *at = bytes->data; at < end; at++)
        lines += *at == '\n';
    patch_add(patch, sign == '+' ? "@@ -0,0 +1,%zu @@\n" : "@@ -1,%zu +0,0 @@\n", lines);
    for (const char *at = bytes->data, *next; at < end; at = next) {
        next = memchr(at, '\n', (size_t)(end - at));
        next = next ? next + 1 : end;
        pack_bytes(patch, &sign, 1);
        pack_bytes(patch, at, (size_t)(next - at));
    }
    if (end[-1] != '\n')
        patch_add(patch, "\n\\ No newline at end of file\n");
}

/* It gets copies, and so opens no file of the stage or the host. */
static int run_diff(int old, int new, int output)
{
    static char *const argv[] = { "diff", "-au", "--label=", "--label=", "-", "/proc/self/fd/3",
                                  NULL };
    int status = 0;
    pid_t pid = fork();

    if (pid == 0) {
        if (dup3(old, 0, 0) == 0 && dup3(output, 1, 0) == 1 && dup3(new, 3, 0) == 3)
            execve(DIFF, argv, (char *[]){ NULL });
        _exit(127);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return -errno;
    return WIFEXITED(status) && WEXITSTATUS(status) == 1 ? 0 : -EIO;
}

int patch_add_hunks(struct pack *patch, const struct pack *old, const struct pack *new,
                    struct error *err)
{
    static const char heads[] = "--- \n+++ \n";
    char piece[16 * KIB];

    if (!old || !new) {
        add_whole(patch, old ? old : new, old ? '-' : '+');
        return 0;
    }
    AUTO_CLOSE int old_fd = sealed_memfd("old", old->data, old->size);
    AUTO_CLOSE int new_fd = sealed_memfd("new", new->data, new->size);
    AUTO_CLOSE int output = memfd_create("hunks", MFD_CLOEXEC);
    int r = output < 0                 ? -errno
            : old_fd < 0 || new_fd < 0 ? MIN(old_fd, new_fd)
                                       : run_diff(old_fd, new_fd, output);
    if (r < 0)
        return error_system(err, -r, "run " DIFF);
    ssize_t n = 0;
    for (off_t at = sizeof(heads) - 1; (n = pread(output, piece, sizeof(piece), at)) > 0; at += n)
        pack_bytes(patch, piece, (size_t)n);
    return n < 0 ? error_system(err, errno, "read from " DIFF) : 0;
}

static void name_blob(const struct pack *bytes, char name[SHA1_DIGEST_STRING_LENGTH])
{
    AUTO_FREE char *head = must_printf("blob %zu", bytes ? bytes->size : 0);
    SHA1_CTX context;

    snprintf(name, SHA1_DIGEST_STRING_LENGTH, "%040d", 0);
    if (!bytes)
        return;
    SHA1Init(&context);
    SHA1Update(&context, (const uint8_t *)head, strlen(head) + 1);
    if (bytes->size > 0)
        SHA1Update(&context, (const uint8_t *)bytes->data, bytes->size);
    SHA1End(&context, name);
}

/* A letter for its length, then each four bytes as five digits of git's base 85. */
static void add_line(struct pack *patch, const uint8_t *bytes, size_t size)
{
    static const char digits[] =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

    pack_bytes(patch, &digits[9 + size], 1);
    for (size_t at = 0; at < size; at += 4) {
        uint32_t word = 0;
        char group[5];
        for (size_t i = at; i < at + 4; i++)
            word = word << 8 | (i < size ? bytes[i] : 0);
        for (size_t i = sizeof(group); i-- > 0; word /= 85)
            group[i] = digits[word % 85];
        pack_bytes(patch, group, sizeof(group));
    }
    pack_bytes(patch, "\n", 1);
}

void patch_add_binary(struct pack *patch, const struct pack *old, const struct pack *new)
{
    char names[2][SHA1_DIGEST_STRING_LENGTH];
    size_t size = new ? new->size : 0;
    uLongf packed_size = compressBound(size);
    AUTO_FREE uint8_t *packed = must(malloc(packed_size));

    must(compress(packed, &packed_size, (const Bytef *)(size ? new->data : ""), size) == Z_OK
             ? packed
             : NULL);
    name_blob(old, names[0]);
    name_blob(new, names[1]);
    patch_add(patch, "index %s..%s\nGIT binary patch\nliteral %zu\n", names[0], names[1], size);
    for (size_t at = 0; at < packed_size; at += LINE_BYTES)
        add_line(patch, packed + at, MIN(packed_size - at, LINE_BYTES));
    patch_add(patch, "\n");
}
