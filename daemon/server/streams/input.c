#include "daemon/server/streams/input.h"

#include "daemon/server/base/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ttydefaults.h>
#include <unistd.h>

static void settle(struct input *input, bool close_it)
{
    event_drop(&input->on_room);
    if (close_it && input->fd >= 0 && input->closed)
        input->closed(input->closed_data);
    if (close_it)
        fd_close(&input->fd);
    account_charge(input->tenant, &input->charged_bytes, 0);
    free(input->data);
    input->data = NULL;
    input->size = input->done = 0;
    if (input->feeder.fed)
        input->feeder.fed(input->feeder.data, input->fd >= 0);
    input->feeder.fed = NULL;
}

static void on_room(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    input_push(data);
}

void input_push(struct input *input)
{
    ssize_t n = 0;

    if (input->fd >= 0 && input->done < input->size)
        n = write(input->fd, input->data + input->done, input->size - input->done);
    input->done += n > 0 ? (size_t)n : 0;
    if (input->fd < 0 || (n < 0 && errno != EAGAIN))
        settle(input, true); /* the tool takes no more */
    else if (input->done == input->size)
        settle(input, input->last);
    else if (!input->on_room)
        input->on_room = event_watch(input->fd, EV_WRITE, on_room, input);
}

void input_offer(struct input *input, char *data, size_t size, bool last, struct feeder feeder)
{
    /* A terminal has no end of file but a key: once, or twice after an unfinished line. */
    if (last && input->terminal) {
        bool unfinished = size > 0 && data[size - 1] != '\n' && data[size - 1] != '\r';
        data = must(realloc(data, size + 2));
        data[size] = data[size + 1] = CEOF;
        size += 1 + unfinished;
    }
    input->data = data;
    input->size = size;
    input->last = last;
    input->feeder = feeder;
    account_charge(input->tenant, &input->charged_bytes, size);
}

void input_done(struct input *input)
{
    input->closed = NULL;
    settle(input, true);
}
