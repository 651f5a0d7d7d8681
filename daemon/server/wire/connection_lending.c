/* Varlink's "upgrade": an errand uses the client's socket itself, and no byte passes the server. */

#include "daemon/server/wire/connection_state.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

int connection_lend(struct connection *c, bool is_stream, struct error *err)
{
    int unread = 0;

    if (ioctl(c->fd, FIONREAD, &unread) < 0)
        return error_system(err, errno, "look at the connection");
    if (unread > 0 || c->inbox.size > c->inbox.message_size)
        return error_set(err, EINVAL, "with \"upgrade\", send nothing more until the first reply");
    c->lent = true;
    c->is_stream = is_stream;
    event_del(c->on_socket);
    return c->fd;
}

void connection_expect_descriptor(struct connection *c)
{
    c->brings_fd = true;
}

/* The kernel allows a sender only so many, so the connection counts until this one is taken. */
bool connection_has_fd_in_flight(const struct connection *c)
{
    int unread = 0;

    return c->brings_fd && ioctl(c->fd, SIOCOUTQ, &unread) == 0 && unread > 0;
}

void connection_take_back(struct connection *c)
{
    c->lent = c->brings_fd = false;
    must(event_add(c->on_socket, NULL) == 0 ? c : NULL);
}

void connection_close_unanswered(struct connection *c, bool still_in_use)
{
    c->lent = c->answering = false;
    c->gone = true;
    c->given_up = still_in_use;
    c->watch = (struct connection_watch){ 0 };
    connection_wake(c);
}
