/* What the monitor and its server say to each other. daemon/monitor/requests.c says when each
 * request is allowed.
 *
 * A handle is a number that the monitor gives to a caller or a child. None is given twice. */
#pragma once

#include "proto/identity.h"
#include "proto/message.h"

enum { SERVER_REQUESTS_FD = 3, SERVER_EVENTS_FD };

#define SERVER_EXIT_IDLE 3 /* its status after platform.idle_seconds; no other server follows */

/* Each has a struct monitor_request. Those with a "->" are answered with a struct monitor_reply. */
enum monitor_request_type {
    MONITOR_READY,
    MONITOR_STATUS,        /* running, queued */
    MONITOR_SYNC,          /* -> nothing: all that the monitor did before is finished */
    MONITOR_OPEN_LOG,      /* flag: the index's, not the receipts' -> that folder */
    MONITOR_START_WORKER,  /* flag: with a network of its own -> its handle, its control socket */
    MONITOR_LAUNCH,        /* child, caller, leaf, flag: ahead of a request -> the mounts' id */
    MONITOR_START_PROXY,   /* child (the worker), leaf, the four EGRESS_*_FD -> its handle */
    MONITOR_END_CHILD,     /* child: kills it if it lives, and ends the handle */
    MONITOR_FORGET_CALLER, /* caller */
    MONITOR_REBUILD_VIEW,
    MONITOR_TAKE_SETTINGS, /* flag: the server could read those offered -> nothing */
    MONITOR_KEEP_CHILD,    /* child, up to KEPT_FDS descriptors -> nothing */
    MONITOR_ADOPT_CHILD,   /* -> the handle of a child that an earlier server kept, or 0 */
    /* As MONITOR_LAUNCH, for a spec with a stage or a cache. With the flag it is for a chore;
     * without, the stagehand gets a cgroup beside the leaf, named with STAGE_LEAF_SUFFIX. */
    MONITOR_LAUNCH_STAGED, /* child, caller, leaf, flag -> the caller's mount namespace */
    MONITOR_LAUNCH_SWEEP,  /* child, leaf below root's cgroup: a chore with no caller -> nothing */
    MONITOR_REQUEST_TYPES,
};

#define STAGE_LEAF_SUFFIX "-stage"

/* A kept child outlives its server. The monitor holds its descriptors, unread, for the next. */
#define KEPT_FDS 3

struct monitor_request {
    uint64_t child, caller;
    uint32_t flag;
    uint32_t running, queued;
    char leaf[132]; /* the cgroup's path below that of its caller */
};

struct monitor_reply {
    uint64_t value;
    uint32_t caller_uid, has_exited; /* of an adopted child */
    struct error error;              /* its code is 0 after a success */
};

enum monitor_event_type {
    EVENT_START,    /* struct platform; START_FD_*. It is the first, and comes once */
    EVENT_CALLER,   /* struct caller_event; CALLER_FD_* */
    EVENT_EXITED,   /* struct exit_event */
    EVENT_SETTINGS, /* a sealed memfd from the loader, to be answered with MONITOR_TAKE_SETTINGS */
    EVENT_STOP,     /* a bool: without draining */
    EVENT_LEAVE,    /* drain and exit, but leave the kept children to the next server */
};

enum {
    START_FD_SETTINGS,
    START_FD_CALLS,      /* the cgroup of all calls, which belongs to the server; or none */
    START_FD_VIEW_WATCH, /* an inotify instance, or none */
    START_FD_LOG_AREA,   /* a folder above every folder that the log may get, or none */
};
enum { CALLER_FD_SOCKET, CALLER_FD_PROC };

struct caller_event {
    uint64_t handle;    /* 0: the caller is to be refused with `error` */
    uint64_t mounts_id; /* its mount namespace, when it connected */
    struct identity identity;
    struct error error;
};

struct exit_event {
    uint64_t handle;
    int64_t status; /* the exit code, or 128 plus the signal */
};
