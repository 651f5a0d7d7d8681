/* tooljail-server: all of the supervisor that needs no privilege. The monitor starts it under a uid
 * of its own, with the two sockets of proto/monitor.h, and it confines itself before it serves.
 *
 * A request goes through wire/, admission/, commands/, and jails/ or sessions/, and comes back
 * through streams/, receipts/ and log/. */

#include "daemon/server/admission/account.h"
#include "daemon/server/base/background.h"
#include "daemon/server/base/log.h"
#include "daemon/server/commands/command.h"
#include "daemon/server/config/settings.h"
#include "daemon/server/confine.h"
#include "daemon/server/lifecycle.h"
#include "daemon/server/log/writer.h"
#include "daemon/server/sessions/restore.h"
#include "proto/monitor.h"
#include "proto/platform.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define BRIEF_MSEC 200

static int start(struct message *first, struct error *err)
{
    AUTO_CLOSE int log_area_fd = fd_take(&first->fds[START_FD_LOG_AREA]);
    AUTO_CLOSE int settings_fd = fd_take(&first->fds[START_FD_SETTINGS]);
    struct log_claims claims = { 0 };

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Memory that a large request or reply took goes back to the system. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    mallopt(M_ARENA_MAX, 2);
    json_object_seed(0);
    log_open();

    account_host_init(first->fds[START_FD_CALLS]);
    if (confine(first->fds[START_FD_CALLS], log_area_fd, err) < 0 || loop_init(true, err) < 0 ||
        settings_unpack(settings_fd, &current_settings, err) < 0)
        return -err->code;
    account_set_budget(account_host(), &current_settings->config->budget);
    sessions_adopt(&claims);
    int r = log_writer_open(current_settings->config, &claims, err);
    if (r == 0)
        sessions_resume(&claims, command_adopt);
    free(claims.items);
    return r;
}

int main(void)
{
    AUTO_MESSAGE struct message first = { 0 };
    struct error err;

    if (geteuid() == 0 || message_receive(SERVER_EVENTS_FD, &first) < 0 ||
        !message_read(&first, &platform, sizeof(platform))) {
        fputs("tooljail-server is started by tooljaild, not by hand\n", stderr);
        return 2;
    }
    if (start(&first, &err) < 0) {
        log_line(LOG_ERR, "%s", err.message);
        return 1;
    }
    int status = lifecycle_run(first.fds[START_FD_VIEW_WATCH]);
    outputs_leave();
    log_writer_close();
    if (!background_wait(BRIEF_MSEC))
        shutdown(SERVER_REQUESTS_FD, SHUT_RDWR); /* the monitor then makes tools let go of pipes */
    background_finish();
    return status;
}
