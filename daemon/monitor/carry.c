#include "daemon/monitor/carry.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *stream;
static bool is_reading;
static const char *bad_line; /* the name of the first */

bool carry_is_reading(void)
{
    return is_reading;
}

uint64_t carry_number(const char *name, uint64_t value)
{
    char line[64], *end = line;

    if (!is_reading) {
        fprintf(stream, "%s %" PRId64 "\n", name, (int64_t)value);
        return value;
    }
    if (!bad_line && fgets(line, sizeof(line), stream) && str_starts(line, name) &&
        line[strlen(name)] == ' ')
        value = (uint64_t)strtoll(line + strlen(name), &end, 10);
    if (!bad_line && (end == line || *end != '\n'))
        bad_line = name;
    return bad_line ? 0 : value;
}

void carry_fd(const char *name, int *fd)
{
    int number = (int)carry_number(name, (uint64_t)*fd);

    if (!bad_line && number >= 0 && fcntl(number, F_SETFD, is_reading ? FD_CLOEXEC : 0) < 0)
        bad_line = name;
    if (is_reading)
        *fd = bad_line ? -1 : number;
}

static void carry(FILE *file, bool reads, void (*carry_all)(void))
{
    stream = file;
    is_reading = reads;
    bad_line = NULL;
    if (carry_number("version", CARRY_VERSION) != CARRY_VERSION)
        bad_line = "version";
    else if (carry_number("pid", (uint64_t)getpid()) != (uint64_t)getpid())
        bad_line = "pid";
    else
        carry_all();
    fclose(stream);
}

int carry_write(void (*carry_all)(void), struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;

    carry(must(open_memstream(&text, &size)), false, carry_all);
    int fd = bad_line ? -EBADF : sealed_memfd("renewal", text, size);
    if (fd < 0)
        return error_system(err, -fd, "write down the state");
    fcntl(fd, F_SETFD, 0); /* cannot fail on a new descriptor */
    return fd;
}

int carry_read(int fd, void (*carry_all)(void), struct error *err)
{
    struct stat status;
    int seals = fcntl(fd, F_GET_SEALS);

    if (seals < 0 || !(seals & F_SEAL_WRITE) || fstat(fd, &status) < 0 ||
        status.st_uid != geteuid())
        return error_set(err, EPERM, CARRY_VARIABLE " does not name a sealed memfd of root's");
    carry(must(fdopen(fd, "r")), true, carry_all);
    return bad_line ? error_set(err, EBADMSG, "the state of the renewal has a bad \"%s\"", bad_line)
                    : 0;
}
