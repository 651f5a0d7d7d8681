#include "daemon/server/base/monitor.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <unistd.h>

static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
static void *children; /* by handle */

static int send_request(enum monitor_request_type type, const struct monitor_request *request,
                        const int *fds)
{
    int r = message_send(SERVER_REQUESTS_FD, type, request, sizeof(*request), fds,
                         fds ? MESSAGE_FDS : 0);

    if (r == -EPIPE || r == -ECONNRESET)
        _exit(1);
    return r;
}

void monitor_tell(enum monitor_request_type type, struct monitor_request request)
{
    if (send_request(type, &request, NULL) < 0)
        _exit(1); /* the two would no longer agree on what there is */
}

int monitor_ask(enum monitor_request_type type, struct monitor_request request, const int *fds,
                uint64_t *ret_value, int *ret_fd, struct error *err)
{
    AUTO_MESSAGE struct message message = { 0 };
    struct monitor_reply reply;

    pthread_mutex_lock(&asking);
    int sent = send_request(type, &request, fds);
    int r = sent < 0 ? 0 : message_receive(SERVER_REQUESTS_FD, &message);
    pthread_mutex_unlock(&asking);
    if (sent < 0)
        return error_system(err, -sent, "ask the monitor");
    if ((r < 0 && r != -EMFILE) || !message_read(&message, &reply, sizeof(reply)))
        _exit(1);
    if (reply.error.code != 0) {
        *err = reply.error;
        return -err->code;
    }
    if (ret_value)
        *ret_value = reply.value;
    if (ret_fd)
        *ret_fd = fd_take(&message.fds[0]);
    return r < 0 ? error_set(err, EIO, "the supervisor is out of descriptors") : 0;
}

static int compare(const void *a, const void *b)
{
    const struct child *first = a, *second = b;

    return (first->handle > second->handle) - (first->handle < second->handle);
}

void child_watch(struct child *child)
{
    must(tsearch(child, &children, compare));
}

void child_kill(struct child *child)
{
    if (!child->ended)
        monitor_tell(MONITOR_END_CHILD, (struct monitor_request){ .child = child->handle });
    child->ended = true;
}

/* An unknown one was an earlier server's, or was never watched. */
void child_note_exit(const struct exit_event *event)
{
    struct child **node = tfind(&(struct child){ .handle = event->handle }, &children, compare);

    if (!node)
        return;
    struct child *child = *node;
    tdelete(child, &children, compare);
    child_kill(child);
    child->exited(child->data, (int)event->status);
}
