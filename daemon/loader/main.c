/* tooljail-loader reads the configuration, the policies and the system call lists, compiles them,
 * answers the monitor on descriptor 3 (proto/loader.h), and ends.
 *
 * It has the server's uid, and the one capability to read any file, since the operator's may be
 * closed to all but root. It never sees a byte of a caller's or a tool's. That is why the monitor
 * believes it, and not the server, about the range of uids and the base view. */

#include "daemon/loader/load.h"
#include "daemon/loader/review.h"
#include "daemon/server/base/log.h"
#include "lib/policy/file.h"
#include "lib/text/text.h"
#include "proto/loader.h"
#include "proto/platform.h"

#include <errno.h>
#include <stdlib.h>

/* Logs what review.h finds, and returns the number of faults. */
static size_t review(const struct settings *settings)
{
    AUTO_STRV struct strv lines = { 0 };

    review_find_faults(settings, &lines);
    size_t faults = lines.count;
    review_find_unheld(settings, &lines);
    for (size_t i = 0; i < lines.count; i++)
        log_line(LOG_WARNING, "%s: %s", i < faults ? platform.config_path : "warning",
                 lines.items[i]);
    return faults;
}

static int check(void)
{
    struct error err;

    current_settings = settings_new();
    if (load_files(current_settings, &err) < 0) {
        log_line(LOG_ERR, "%s", err.message);
        return 1;
    }
    /* The service starts with these faults, so they must not stand in the way of its reload. */
    return review(current_settings) > 0 && !platform.traits.has_unit;
}

static int load(const struct message *request, struct error *err)
{
    if (request->type == LOAD_VIEW)
        return settings_unpack(request->fds[LOAD_FD_SETTINGS], &current_settings, err);

    current_settings = settings_new();
    if (load_files(current_settings, err) < 0 ||
        (request->type == LOAD_START && review_uids(current_settings->config, err) < 0))
        return -err->code;
    if (platform.traits.is_lasting)
        review(current_settings);
    return 0;
}

static int answer(const struct settings *settings, struct error *err)
{
    const struct config *config = settings->config;
    struct monitor_settings own = { (uint32_t)config->uid_first, (uint32_t)config->uid_count,
                                    config->allow_watchdog, config->allow_root_identity,
                                    (uint64_t)config->stage_expiry_usec };
    AUTO_CLOSE int fd = settings_pack(settings, err);
    struct pack pack = { 0 };

    if (fd < 0)
        return fd;
    pack_bytes(&pack, &own, sizeof(own));
    pack_strv(&pack, &settings->view_paths);
    int r = message_send(LOADER_FD, LOADER_DONE, pack.data, pack.size, &fd, 1);
    free(pack.data);
    return r < 0 ? error_system(err, -r, "answer the monitor") : 0;
}

int main(void)
{
    AUTO_MESSAGE struct message request;
    struct error err;

    if (message_receive(LOADER_FD, &request) < 0 ||
        !message_read(&request, &platform, sizeof(platform))) {
        fputs("tooljail-loader is started by tooljaild, not by hand\n", stderr);
        return 2;
    }
    if (platform.is_rootless)
        file_trust_own();
    if (request.type == LOAD_CHECK)
        return check();
    if (load(&request, &err) == 0 &&
        load_view(current_settings, request.fds[LOAD_FD_VIEW_WATCH], &err) == 0 &&
        answer(current_settings, &err) == 0)
        return 0;

    AUTO_FREE char *printable = text_printable(err.message);
    error_set(&err, err.code, "%s", printable);
    return message_send(LOADER_FD, LOADER_FAILED, &err, sizeof(err), NULL, 0) < 0;
}
