#include "daemon/server/base/mailbox.h"

#include "lib/base/util.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

struct letter {
    mailbox_fn *run;
    void *data;
    STAILQ_ENTRY(letter) link;
};

struct mailbox {
    pthread_mutex_t lock;
    STAILQ_HEAD(, letter) letters; /* under the lock */
    int wake_fd;
    struct event *wake;
};

static void deliver(evutil_socket_t fd, short what UNUSED, void *data)
{
    struct mailbox *mailbox = data;
    eventfd_t count;

    eventfd_read(fd, &count);
    pthread_mutex_lock(&mailbox->lock);
    struct letter *letter = STAILQ_FIRST(&mailbox->letters);
    STAILQ_INIT(&mailbox->letters);
    pthread_mutex_unlock(&mailbox->lock);

    for (struct letter *next; letter; letter = next) {
        next = STAILQ_NEXT(letter, link);
        letter->run(letter->data);
        free(letter);
    }
}

struct mailbox *mailbox_new(struct event_base *base)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (fd < 0)
        return NULL;
    struct mailbox *mailbox = must_calloc(1, sizeof(*mailbox));
    pthread_mutex_init(&mailbox->lock, NULL);
    STAILQ_INIT(&mailbox->letters);
    mailbox->wake_fd = fd;
    mailbox->wake = must(event_new(base, fd, EV_READ | EV_PERSIST, deliver, mailbox));
    return must(event_add(mailbox->wake, NULL) == 0 ? mailbox : NULL);
}

void mailbox_post(struct mailbox *mailbox, mailbox_fn *run, void *data)
{
    struct letter *letter = must_calloc(1, sizeof(*letter));

    *letter = (struct letter){ .run = run, .data = data };
    pthread_mutex_lock(&mailbox->lock);
    STAILQ_INSERT_TAIL(&mailbox->letters, letter, link);
    pthread_mutex_unlock(&mailbox->lock);
    eventfd_write(mailbox->wake_fd, 1);
}

bool mailbox_wait(struct mailbox *mailbox, int msec)
{
    if (poll(&(struct pollfd){ .fd = mailbox->wake_fd, .events = POLLIN }, 1, msec) <= 0)
        return false;
    deliver(mailbox->wake_fd, 0, mailbox);
    return true;
}
