#include "daemon/server/admission/caller.h"

#include "daemon/server/base/monitor.h"

#include <stdlib.h>

struct caller *caller_new(const struct caller_event *event, int proc_fd)
{
    struct caller *caller = must_calloc(1, sizeof(*caller));

    *caller = (struct caller){ .references = 1,
                               .handle = event->handle,
                               .mounts_id = event->mounts_id,
                               .proc_fd = proc_fd,
                               .account = account_of_caller(event->identity.uid),
                               .identity = event->identity };
    return caller;
}

struct caller *caller_ref(struct caller *caller)
{
    caller->references++;
    return caller;
}

void caller_unref(struct caller *caller)
{
    if (--caller->references > 0)
        return;
    if (caller->handle != 0)
        monitor_tell(MONITOR_FORGET_CALLER, (struct monitor_request){ .caller = caller->handle });
    fd_close(&caller->proc_fd);
    account_unref(caller->account);
    free(caller);
}
