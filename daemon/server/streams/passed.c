#include "daemon/server/streams/passed.h"

#include "daemon/server/base/background.h"

#include <stdlib.h>

struct closing {
    struct account *caller;
    struct passed_fds passed;
};

static void close_all(void *data)
{
    struct closing *closing = data;

    for (size_t i = 0; i < closing->passed.count; i++)
        fd_close(&closing->passed.fds[i]);
}

static void closed(void *data)
{
    AUTO_FREE struct closing *closing = data;

    closing->caller->connections--;
    account_unref(closing->caller);
}

void passed_close(struct account *caller, const struct passed_fds *passed)
{
    if (passed->count == 0)
        return;
    struct closing *closing = must_calloc(1, sizeof(*closing));
    *closing = (struct closing){ .caller = account_ref(caller), .passed = *passed };
    caller->connections++;
    background_run(close_all, closed, closing);
}
