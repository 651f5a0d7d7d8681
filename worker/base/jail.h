/* One jail as its worker knows it, and the steps that build it. main.c has their order. */
#pragma once

#include "proto/layout.h"
#include "proto/message.h"
#include "proto/survey.h"
#include "worker/credentials.h"

/* The scratch tmpfs: the tool's /tmp, /var/tmp, /dev/shm and HOME are folders of it. */
#define SCRATCH JAIL_SCRATCH
#define HIDDEN_FOLDER SCRATCH "/hidden"
#define HIDDEN_FILE SCRATCH "/hidden-file"

struct jail {
    uid_t own_uid;  /* reserved for this call */
    uid_t init_uid; /* the real uid of every jail's pid 1 */
    bool own_network;
    int signal_fd, proc_fd, mounts_fd;
    dev_t view_device;
    struct strv view;     /* the folders in the base view's root */
    struct strv unsealed; /* tmpfs mounts that are still writable */

    struct message order; /* MESSAGE_PLAN */
    struct plan plan;
    struct survey survey;
    int *trees;       /* a detached mount for each place that is not hidden */
    bool made_ahead;  /* surveyed before its request came */
    int mountinfo_fd; /* in a jail made ahead: pid 1 watches the caller's, the tool its own */
    uint64_t *hidden_mounts; /* the ids of the mounts that hide something */
    size_t hidden_count;
    int hidden_watch_fd; /* reports POLLPRI when the jail's mounts change; -1 if none hides */
    bool callers_uid;    /* the grants could not be id-mapped */
    uid_t uid;           /* what the tool runs as */
    gid_t gid;

    int link_fd; /* between pid 1 and the tool's process, until that execs */
    pid_t tool;
    struct message start; /* MESSAGE_COMMAND */
    struct command command;
    uint64_t started_usec;
};

/* The tool's ids, with no capabilities. */
struct credentials jail_credentials(const struct jail *jail);

typedef int step_fn(struct jail *jail, struct error *err);

/* namespaces.c */
step_fn set_up_process, leave_keyring, empty_core_dumps, enter_namespaces, enter_network,
    open_proxy_port;
/* view.c */
step_fn make_root, mount_scratch, mount_kernel_files, size_scratch, write_accounts,
    make_mount_points, seal_root;
/* grants.c */
step_fn receive_plan, visit_caller, survey_grants, clone_grants, leave_caller, attach_grants,
    check_survey;
/* submounts.c */
step_fn check_unbindable, check_file_systems;
/* guards.c */
step_fn check_file_mounts, watch_hidden;
/* init.c */
step_fn fork_tool, receive_command, drop_init_privilege, release_tool;
/* tool.c */
step_fn mount_own_cgroup, watch_own_mounts, check_own_mounts, start_session, limit_resources,
    drop_tool_privilege, apply_landlock, close_descriptors, apply_seccomp, await_command,
    enter_workspace, connect_streams, announce, execute;

/* Reaps until the tool has ended, empties the jail and reports. */
void supervise(struct jail *jail);
