#include "client/wrap/file.h"

#include "client/base/options.h"
#include "lib/path/path.h"
#include "lib/policy/file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define FILE_MAX (64 * MIB)
#define VALUES_MAX 2000000
#define BACKUPS_MAX 1000
#define ACL "system.posix_acl_access"

/* Control characters stay for the parser to refuse: in a terminal, they could erase the report. */
static char *blank(char *from, char *to)
{
    for (; from < to; from++)
        *from = (unsigned char)*from < ' ' ? *from : ' ';
    return to;
}

static bool is_escape(const char *at, const char *pattern)
{
    char escape[sizeof("\\u0000")] = "";

    memcpy(escape, at, strnlen(at, sizeof(escape) - 1));
    return fnmatch(pattern, escape, FNM_NOESCAPE | FNM_CASEFOLD) == 0;
}

/* Returns the string's end. A chat history has NULs and halves of emoji, which jansson refuses. */
static char *pass_string(char *at)
{
    for (at++; *at && *at != '"'; at++) {
        if (*at != '\\' || !at[1])
            continue;
        if (is_escape(at, "\\ud[89ab]??") && is_escape(at + 6, "\\ud[c-f]??"))
            at += 6;
        else if (is_escape(at, "\\ud[89a-f]??") || is_escape(at, "\\u0000"))
            at[2] = 'f';
        at++;
    }
    return at + (*at == '"');
}

/* Takes out what clients accept and document_parse does not, and moves nothing. What lies too deep
 * for it is below any server's entry, and becomes a 0. */
static void make_bare(char *at)
{
    char *deep = NULL, *end = NULL;

    for (int depth = 0; *at;) {
        if (*at == '"') {
            at = pass_string(at);
        } else if (str_starts(at, "//")) {
            at = blank(at, at + strcspn(at, "\r\n"));
        } else if (str_starts(at, "/*")) {
            if (!(end = strstr(at + 2, "*/")))
                return;
            at = blank(at, end + 2);
        } else {
            if (strchr("{[", *at) && depth++ == DOCUMENT_DEPTH_MAX)
                deep = at;
            if (strchr("}]", *at) && --depth == DOCUMENT_DEPTH_MAX && deep) {
                blank(deep, at + 1);
                *deep = '0';
            }
            at++;
        }
    }
}

int settings_load(struct settings *settings, const char *name, struct error *err)
{
    AUTO_FREE char *absolute = options_absolute_path(name, err);
    struct stat status;

    if (!absolute ||
        file_load(absolute, FILE_MAX, false, &settings->text, &settings->size, err) < 0)
        return -err->code;

    if (stat(absolute, &status) == 0 && S_ISREG(status.st_mode))
        settings->real = realpath(absolute, NULL);

    AUTO_FREE char *tidy = path_resolve("/", absolute);
    AUTO_FREE char *again = realpath(tidy, NULL);
    bool is_name = again && settings->real && str_equal(again, settings->real) &&
                   !path_within(tidy, "/dev") && !path_within(tidy, "/proc");
    settings->path = must_strdup(is_name || !settings->real ? tidy : settings->real);
    settings->mark = byte_order_mark(settings->text, settings->size);

    size_t size = settings->size - settings->mark;
    if (byte_order_mark(settings->text + settings->mark, size))
        return error_set(err, EINVAL, "%s starts with two byte-order marks", name);
    settings->bare = memcpy(must_calloc(size + 1, 1), settings->text + settings->mark, size);
    make_bare(settings->bare);
    return document_parse(&settings->document, name, settings->bare, size, VALUES_MAX, err);
}

void settings_done(struct settings *settings)
{
    for (size_t i = 0; i < settings->splice_count; i++)
        free(settings->splices[i].text);
    free(settings->splices);
    document_done(&settings->document);
    free(settings->bare);
    free(settings->text);
    free(settings->real);
    free(settings->path);
}

void settings_splice(struct settings *settings, size_t at, size_t size, char *text)
{
    settings->splices =
        must(reallocarray(settings->splices, settings->splice_count + 1, sizeof(struct splice)));
    settings->splices[settings->splice_count++] =
        (struct splice){ settings->mark + at, size, text };
}

static int by_place(const void *a, const void *b)
{
    const struct splice *first = a, *second = b;

    return (first->at > second->at) - (first->at < second->at);
}

char *settings_result(struct settings *settings)
{
    char *text = NULL;
    size_t size = 0, done = 0;
    FILE *out = must(open_memstream(&text, &size));

    if (settings->splice_count > 1)
        qsort(settings->splices, settings->splice_count, sizeof(struct splice), by_place);
    for (size_t i = 0; i < settings->splice_count; i++) {
        const struct splice *splice = &settings->splices[i];
        fwrite(settings->text + done, 1, splice->at - done, out);
        fputs(splice->text, out);
        done = splice->at + splice->size;
    }
    fputs(settings->text + done, out);
    fclose(out);
    return must(text);
}

static int copy_rights(int from, int to)
{
    AUTO_FREE char *acl = must_calloc(XATTR_SIZE_MAX, 1);
    ssize_t size = fgetxattr(from, ACL, acl, XATTR_SIZE_MAX);
    struct stat status;

    fremovexattr(to, ACL); /* that of the folder */
    if (fstat(from, &status) < 0 || fchown(to, status.st_uid, status.st_gid) < 0 ||
        (size > 0 && fsetxattr(to, ACL, acl, (size_t)size, 0) < 0) ||
        fchmod(to, status.st_mode & ACCESSPERMS) < 0)
        return -errno;
    return 0;
}

/* Makes a new file with the owner and mode of `model`, or returns a negative errno. */
static int write_like(int model, int folder, const char *path, const char *text)
{
    const char *name = strrchr(path, '/') + 1;
    AUTO_CLOSE int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return -errno;

    int r = copy_rights(model, fd);
    if (r >= 0)
        r = write_all(fd, text, strlen(text));
    if (r >= 0 && fsync(fd) < 0)
        r = -errno;
    if (r < 0)
        unlinkat(folder, name, 0);
    return r;
}

static int back_up(const struct settings *settings, int model, int folder, char **ret_backup,
                   struct error *err)
{
    int r = -EEXIST;

    for (int number = 1; r == -EEXIST && number <= BACKUPS_MAX; number++) {
        free(*ret_backup);
        *ret_backup = must_printf("%s" BACKUP_SUFFIX "-%d", settings->real, number);
        r = write_like(model, folder, *ret_backup, settings->text);
    }
    return r < 0 ? error_system(err, -r, "cannot write the backup %s", *ret_backup) : 0;
}

/* An install takes a while, and a running client writes to its settings. */
static int check_unchanged(const struct settings *settings, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;

    if (file_load(settings->real, FILE_MAX, false, &text, &size, err) < 0)
        return -err->code;
    if (size != settings->size || memcmp(text, settings->text, size) != 0)
        return error_set(err, EAGAIN,
                         "%s has changed meanwhile, and is left as it is; close its client and "
                         "try again",
                         settings->path);
    return 0;
}

int settings_save(const struct settings *settings, const char *text, char **ret_backup,
                  struct error *err)
{
    AUTO_FREE char *parent = path_parent(settings->real);
    AUTO_FREE char *draft = must_printf("%s/.tooljail-wrap-%08x", parent, arc4random());
    const char *name = strrchr(settings->real, '/') + 1, *draft_name = strrchr(draft, '/') + 1;
    AUTO_CLOSE int folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int model =
        folder < 0 ? -1 : openat(folder, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    int r = model < 0 ? -errno : write_like(model, folder, draft, text);

    if (r < 0)
        return error_system(err, -r, "cannot write %s", settings->real);
    r = check_unchanged(settings, err);
    if (r == 0)
        r = back_up(settings, model, folder, ret_backup, err);
    if (r == 0 && renameat(folder, draft_name, folder, name) < 0)
        r = error_system(err, errno, "cannot replace %s", settings->real);
    if (r < 0)
        unlinkat(folder, draft_name, 0);
    fsync(folder);
    return r;
}
