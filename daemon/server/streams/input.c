#include "daemon/server/streams/input.h"

#include "daemon/server/base/background.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ttydefaults.h>
#include <unistd.h>

#define PORTION_BYTES (64 * KIB)

/* One write, off the loop: see output.h. It keeps the descriptor if its input ends first. */
struct portion {
    struct input *input; /* NULL from then on */
    int fd;
    ssize_t size; /* offered, then taken; -1 after an error */
    char bytes[];
};

static void settle(struct input *input, bool close_it)
{
    event_drop(&input->on_room);
    if (close_it && input->fd >= 0 && input->closed)
        input->closed(input->closed_data);
    if (close_it)
        background_close(&input->fd, 1);
    account_charge(input->tenant, &input->charged_bytes, 0);
    free(input->data);
    input->data = NULL;
    input->size = input->done = 0;
    if (input->feeder.fed)
        input->feeder.fed(input->feeder.data, input->fd >= 0);
    input->feeder.fed = NULL;
}

static void write_portion(void *data)
{
    struct portion *portion = data;
    ssize_t n = write(portion->fd, portion->bytes, (size_t)portion->size);

    portion->size = n < 0 && errno == EAGAIN ? 0 : n;
}

static void on_room(evutil_socket_t fd UNUSED, short what UNUSED, void *data)
{
    struct input *input = data;

    event_drop(&input->on_room);
    input_push(input);
}

static void on_written(void *data)
{
    AUTO_FREE struct portion *portion = data;
    struct input *input = portion->input;

    if (!input) {
        background_close(&portion->fd, 1);
        return;
    }
    input->portion = NULL;
    input->done += (size_t)MAX(portion->size, 0);
    if (portion->size < 0)
        settle(input, true); /* the tool takes no more */
    else if (input->done == input->size)
        settle(input, input->last);
    else
        input->on_room = event_watch(input->fd, EV_WRITE, on_room, input);
}

static void begin_write(struct input *input)
{
    size_t size = MIN(input->size - input->done, PORTION_BYTES);
    struct portion *portion = input->portion = must(malloc(sizeof(*portion) + size));

    *portion = (struct portion){ .input = input, .fd = input->fd, .size = (ssize_t)size };
    memcpy(portion->bytes, input->data + input->done, size);
    background_run(write_portion, on_written, portion);
}

void input_push(struct input *input)
{
    if (input->portion || input->on_room)
        return;
    if (input->fd >= 0 && input->done < input->size)
        begin_write(input);
    else
        settle(input, input->fd < 0 || input->last);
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
    if (input->portion) {
        input->portion->input = NULL;
        input->portion = NULL;
        input->fd = -1;
    }
    settle(input, true);
}
