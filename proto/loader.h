/* What the monitor and a loader say to each other. */
#pragma once

#include "proto/message.h"

#define LOADER_FD 3

/* From the monitor: a struct platform, and LOAD_FD_*. */
enum load_type {
    LOAD_START,  /* read the operator's files, for the first time */
    LOAD_RELOAD, /* read them again */
    LOAD_VIEW,   /* keep the settings, and look for the paths of their view again */
    LOAD_CHECK,  /* read them, and answer only with an exit status */
};
enum { LOAD_FD_VIEW_WATCH, LOAD_FD_SETTINGS };

enum loader_reply_type {
    /* A struct monitor_settings and the view's paths, packed; the server's settings in a memfd. */
    LOADER_DONE,
    LOADER_FAILED, /* a struct error that is safe to print */
};

/* All that the monitor knows of the configuration. */
struct monitor_settings {
    uint32_t uid_first, uid_count;
    uint32_t allow_watchdog, allow_root_identity;
    uint64_t stage_expiry_usec;
};
