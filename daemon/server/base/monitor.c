#include "daemon/server/base/monitor.h"

#include "daemon/server/base/loop.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <unistd.h>

static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local void (*end_open_ask)(void);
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

int monitor_begin_ask(enum monitor_request_type type, struct monitor_request request,
                      const int *fds, struct error *err)
{
    monitor_settle();
    pthread_mutex_lock(&asking);
    int r = send_request(type, &request, fds);
    if (r < 0)
        pthread_mutex_unlock(&asking);
    return r < 0 ? error_system(err, -r, "ask the monitor") : 0;
}

/* Fails only with EMFILE, which costs the descriptors alone. */
static int receive_reply(struct message *message, struct monitor_reply *ret_reply)
{
    int r = message_receive(SERVER_REQUESTS_FD, message);

    pthread_mutex_unlock(&asking);
    if ((r < 0 && r != -EMFILE) || !message_read(message, ret_reply, sizeof(*ret_reply)))
        _exit(1);
    return r;
}

int monitor_end_ask(uint64_t *ret_value, int *ret_fd, struct error *err)
{
    AUTO_MESSAGE struct message message;
    struct monitor_reply reply;
    int r = receive_reply(&message, &reply);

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

int monitor_ask(enum monitor_request_type type, struct monitor_request request, const int *fds,
                uint64_t *ret_value, int *ret_fd, struct error *err)
{
    int r = monitor_begin_ask(type, request, fds, err);

    return r < 0 ? r : monitor_end_ask(ret_value, ret_fd, err);
}

void monitor_settle(void)
{
    void (*end_ask)(void) = end_open_ask;

    end_open_ask = NULL;
    if (end_ask)
        end_ask();
}

static void on_answer(evutil_socket_t fd UNUSED, short what UNUSED, void *data UNUSED)
{
    monitor_settle();
}

void monitor_end_ask_later(void (*end_ask)(void))
{
    static struct event *answers;

    if (!answers) /* by edges, since an answer may be another thread's */
        answers = event_watch(SERVER_REQUESTS_FD, EV_READ | EV_ET, on_answer, NULL);
    end_open_ask = end_ask;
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

int child_keep(const struct child *child, const int fds[KEPT_FDS], struct error *err)
{
    return monitor_ask(MONITOR_KEEP_CHILD, (struct monitor_request){ .child = child->handle },
                       (int[MESSAGE_FDS]){ fds[0], fds[1], fds[2], -1 }, NULL, NULL, err);
}

int child_adopt(struct kept_child *ret_kept, struct error *err)
{
    if (monitor_begin_ask(MONITOR_ADOPT_CHILD, (struct monitor_request){ 0 }, NULL, err) < 0)
        return -err->code;

    AUTO_MESSAGE struct message message;
    struct monitor_reply reply;
    if (receive_reply(&message, &reply) < 0) { /* nobody else could end it */
        child_kill(&(struct child){ .handle = reply.value });
        return error_set(err, EIO, "the supervisor is out of descriptors");
    }
    *ret_kept = (struct kept_child){ .handle = reply.value,
                                     .caller_uid = reply.caller_uid,
                                     .has_exited = reply.has_exited };
    for (size_t i = 0; i < KEPT_FDS; i++)
        ret_kept->fds[i] = fd_take(&message.fds[i]);
    return reply.value != 0;
}

static struct child **find_child(uint64_t handle)
{
    return tfind(&(struct child){ .handle = handle }, &children, compare);
}

bool child_is_watched(uint64_t handle)
{
    return find_child(handle) != NULL;
}

/* An unknown one is in an unread answer, was an earlier server's, or was never watched. */
void child_note_exit(const struct exit_event *event)
{
    if (!find_child(event->handle))
        monitor_settle();
    struct child **node = find_child(event->handle);
    if (!node)
        return;
    struct child *child = *node;
    tdelete(child, &children, compare);
    child_kill(child);
    child->exited(child->data, (int)event->status);
}

static void on_old_exit(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    AUTO_FREE struct exit_event *event = data;

    child_note_exit(event);
}

void child_note_exit_later(uint64_t handle)
{
    struct exit_event *event = must_calloc(1, sizeof(*event));

    *event = (struct exit_event){ .handle = handle, .status = -1 };
    must(event_base_once(loop_base, -1, EV_TIMEOUT, on_old_exit, event, NULL) == 0 ? event : NULL);
}
