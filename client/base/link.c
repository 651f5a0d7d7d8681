#include "client/base/link.h"

#include "client/base/pump.h"
#include "client/base/secrets.h"
#include "lib/base/fds.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define INTERFACE "io.tooljail.Supervisor."
#define REQUEST_FDS_MAX 3
#define READ_BYTES (64 * KIB)
#define RAW_BUFFER_BYTES MIB  /* the kernel may give less, which is only slower */
#define REPLY_MAX (256 * MIB) /* two full captures in which every byte needs an escape */

struct link {
    int fd;
    char *buffer;
    size_t start, scanned, end, capacity; /* no NUL lies between `start` and `scanned` */
};

static const struct {
    const char *name;
    int code;
    enum error_kind kind;
} refusals[] = {
    { INTERFACE "InvalidRequest", EINVAL, ERROR_INVALID },
    { INTERFACE "NotPermitted", EPERM, ERROR_NOT_PERMITTED },
    { INTERFACE "Busy", EAGAIN, ERROR_BUSY },
    { INTERFACE "DuplicateId", EEXIST, ERROR_DUPLICATE },
    { INTERFACE "NoSuchCall", ESRCH, ERROR_NOT_FOUND },
    { INTERFACE "CursorExpired", ESTALE, ERROR_EXPIRED },
    { INTERFACE "NoSuchSession", ESRCH, ERROR_NO_SESSION },
    { INTERFACE "NoSuchStage", ESRCH, ERROR_NO_STAGE },
    { INTERFACE "NoSuchFile", ENOENT, ERROR_NO_FILE },
};

struct link *link_new(int fd)
{
    struct link *link = must_calloc(1, sizeof(*link));

    link->fd = fd;
    link->capacity = READ_BYTES;
    link->buffer = must(malloc(link->capacity));
    return link;
}

int link_connect(struct endpoint *endpoint, struct link **ret_link, struct error *err)
{
    int fd = endpoint_connect(endpoint, err);

    if (fd < 0)
        return fd;
    *ret_link = link_new(fd);
    return 0;
}

int link_open(const char *socket, struct link **ret_link, struct error *err)
{
    struct endpoint *endpoint = NULL;
    int r = endpoint_find(socket, &endpoint, err);

    if (r == 0)
        r = link_connect(endpoint, ret_link, err);
    endpoint_close(endpoint);
    return r;
}

int link_fd(const struct link *link)
{
    return link->fd;
}

void link_free(struct link *link)
{
    if (!link)
        return;
    fd_close(&link->fd);
    free(link->buffer);
    free(link);
}

int link_lost(struct error *err)
{
    return error_set(err, ECONNRESET, "lost the connection to the supervisor");
}

/* A supervisor that hangs up on a request may have said why first. */
static int explain_hang_up(struct link *link, struct error *err)
{
    json_auto_t *reply = NULL;
    int r = link_receive(link, false, &reply, err);

    return r < 0 ? r : link_lost(err);
}

static void wipe_text(char **text)
{
    explicit_bzero(*text, strlen(*text));
    free(*text);
}

/* `flag` is one of Varlink's, or NULL. */
static int send_call(struct link *link, const char *method, json_t *parameters, const char *flag,
                     const int *fds, size_t fd_count, struct error *err)
{
    json_auto_t *call = must(json_pack("{s:s+, s:o*}", "method", INTERFACE, method, "parameters",
                                       secrets_with_values(parameters)));

    if (fd_count > REQUEST_FDS_MAX)
        return error_set(err, EINVAL, "a request takes at most %d descriptors", REQUEST_FDS_MAX);
    if (flag)
        json_object_set_new(call, flag, json_true());

    __attribute__((cleanup(wipe_text))) char *text = must(json_dumps(call, JSON_COMPACT));
    for (size_t done = 0, size = strlen(text) + 1; done < size;) {
        struct iovec rest = { text + done, size - done };
        ssize_t n = fds_send(link->fd, &rest, 1, fds, done ? 0 : fd_count, 0);
        if (n == -EINTR)
            continue;
        if (n == -EPIPE || n == -ECONNRESET)
            return explain_hang_up(link, err);
        if (n < 0)
            return error_system(err, (int)-n, "cannot write to the supervisor");
        done += (size_t)n;
    }
    return 0;
}

int link_send(struct link *link, const char *method, json_t *parameters, bool more, const int *fds,
              size_t fd_count, struct error *err)
{
    return send_call(link, method, parameters, more ? "more" : NULL, fds, fd_count, err);
}

/* Returns 1 if bytes came, and 0 if there are none yet. */
static int read_more(struct link *link, bool wait, struct error *err)
{
    if (link->start > 0) {
        memmove(link->buffer, link->buffer + link->start, link->end - link->start);
        link->end -= link->start;
        link->scanned -= link->start;
        link->start = 0;
    }
    if (link->end == link->capacity) {
        if (link->capacity >= REPLY_MAX)
            return error_set(err, EMSGSIZE, "the supervisor's reply is too large");
        link->capacity *= 2;
        link->buffer = must(realloc(link->buffer, link->capacity));
    }

    ssize_t n = TEMP_FAILURE_RETRY(recv(link->fd, link->buffer + link->end,
                                        link->capacity - link->end, wait ? 0 : MSG_DONTWAIT));
    if (n < 0 && errno == EAGAIN && !wait)
        return 0;
    if (n <= 0)
        return link_lost(err);
    link->end += (size_t)n;
    return 1;
}

static int refusal(const char *name, const json_t *parameters, struct error *err)
{
    const char *message = json_string_value(json_object_get(parameters, "message"));
    int code = EIO;
    enum error_kind kind = ERROR_FAULT;

    for (size_t i = 0; i < ARRAY_LEN(refusals); i++) {
        if (str_equal(name, refusals[i].name)) {
            code = refusals[i].code;
            kind = refusals[i].kind;
        }
    }
    error_set(err, code, "%s", message ? message : name);
    return error_of_kind(err, kind);
}

static int decode(const char *text, json_t **ret_parameters, struct error *err)
{
    json_auto_t *reply = json_loads(text, JSON_ALLOW_NUL, NULL);
    json_t *parameters = json_object_get(reply, "parameters");
    const char *name = json_string_value(json_object_get(reply, "error"));

    if (!json_is_object(reply) || (parameters && !json_is_object(parameters)))
        return error_set(err, EPROTO, "the reply is not Varlink: is this a supervisor's socket?");
    if (name)
        return refusal(name, parameters, err);
    *ret_parameters = parameters ? json_incref(parameters) : must(json_object());
    return json_is_true(json_object_get(reply, "continues"));
}

int link_receive(struct link *link, bool wait, json_t **ret_parameters, struct error *err)
{
    const char *nul = NULL;

    *ret_parameters = NULL;
    while (!(nul = memchr(link->buffer + link->scanned, '\0', link->end - link->scanned))) {
        link->scanned = link->end;
        int r = read_more(link, wait, err);
        if (r <= 0)
            return r < 0 ? r : 1;
    }

    const char *text = link->buffer + link->start;
    link->start = link->scanned = (size_t)(nul - link->buffer) + 1;
    return decode(text, ret_parameters, err);
}

int link_call(struct link *link, const char *method, json_t *parameters, json_t **ret_parameters,
              struct error *err)
{
    int r = link_send(link, method, parameters, false, NULL, 0, err);

    return r < 0 ? r : link_receive(link, true, ret_parameters, err);
}

int link_greet(struct link *link, struct error *err)
{
    static const char call[] = "{\"method\":\"org.varlink.service.GetInfo\"}";
    json_auto_t *reply = NULL;

    if (TEMP_FAILURE_RETRY(send(link->fd, call, sizeof(call), MSG_NOSIGNAL)) < 0)
        return explain_hang_up(link, err);
    return link_receive(link, true, &reply, err);
}

int link_upgrade(struct link *link, const char *method, json_t *parameters, struct error *err)
{
    json_auto_t *reply = NULL;
    int r = send_call(link, method, parameters, "upgrade", NULL, 0, err);

    setsockopt(link->fd, SOL_SOCKET, SO_SNDBUF, &(int){ RAW_BUFFER_BYTES }, sizeof(int));
    return r < 0 ? r : link_receive(link, true, &reply, err);
}

int link_fetch_descriptor(struct link *link, const char *method, json_t *parameters,
                          struct error *err)
{
    struct iovec first_byte = { link->buffer + link->end, 1 };
    struct received_fds received = { 0 };
    json_auto_t *reply = NULL;
    int r = send_call(link, method, parameters, "upgrade", NULL, 0, err);

    if (r < 0)
        return r;
    link->end += fds_receive(link->fd, &first_byte, 1, &received, 0) == 1;
    r = link_receive(link, true, &reply, err);
    if (r >= 0 && received.count == 1)
        return received.fds[0];
    fds_close(&received);
    return r < 0 ? r : error_set(err, EMFILE, "no descriptor came with the reply");
}

int link_read(struct link *link, void *data, size_t size, struct error *err)
{
    size_t done = MIN(size, link->end - link->start);

    memcpy(data, link->buffer + link->start, done);
    link->scanned = link->start += done;
    while (done < size) {
        ssize_t n = TEMP_FAILURE_RETRY(recv(link->fd, (char *)data + done, size - done, 0));
        if (n <= 0)
            return link_lost(err);
        done += (size_t)n;
    }
    return 0;
}

ssize_t link_pass_on(struct link *link, int fd, size_t most)
{
    size_t size = MIN(most, link->end - link->start);
    int r = write_waiting(fd, link->buffer + link->start, size);

    link->scanned = link->start += size;
    return r < 0 ? r : (ssize_t)size;
}

int link_explain(struct link *link, json_t *request, json_t **ret_plan, struct error *err)
{
    json_auto_t *parameters = must(json_pack("{sO}", "request", request));

    return link_call(link, "Explain", parameters, ret_plan, err);
}
