/* One jail as its worker knows it. */
#pragma once

#include "lib/base/layout.h"
#include "proto/command_spec.h"
#include "proto/worker.h"
#include "worker/base/credentials.h"
#include "worker/paths/mount_plan.h"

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

    struct message launch, spec_message; /* kept for their descriptors */
    int caller_mounts_fd;
    bool allow_root_identity;
    struct jail_spec spec;
    struct mount_plan plan;
    int *trees;       /* a detached mount for each place that is not hidden */
    bool made_ahead;  /* planned before its request came */
    int mountinfo_fd; /* in a jail made ahead: pid 1 watches the caller's, the tool its own */
    uint64_t *hidden_mounts; /* the ids of the mounts that hide something */
    size_t hidden_count;
    int hidden_watch_fd; /* reports POLLPRI when the jail's mounts change; -1 if none hides */
    bool callers_uid;    /* the grants could not be id-mapped */
    uid_t uid;           /* what the tool runs as */
    gid_t gid;

    /* With a stage. Pid 1 can only ask `store_fd` how full its file system is. */
    int store_fd;
    uint64_t stage_bytes; /* the size of its image, or 0 */
    pid_t stagehand;
    int stagehand_fd;

    int link_fd; /* between pid 1 and the tool's process, until that execs */
    pid_t tool;
    int tool_pipes[3], server_pipes[3]; /* the two ends of each stream's pipe */
    struct message start;               /* MESSAGE_COMMAND */
    struct command_spec command;
    uint64_t started_usec;

    /* In a session, the tool's process stays as the resident, and forks each job. */
    pid_t resident, terminal_leader;
    uid_t cgroup_owner;
    int keeper_fd;
};

/* The tool's ids, with no capabilities. */
struct credentials jail_credentials(const struct jail *jail);

/* What pid 1 can ask of a session's keeper, which answers with a struct error. The first three come
 * with a file of the jail. */
enum keeper_request { KEEPER_PIN, KEEPER_PROTECT, KEEPER_HIDE, KEEPER_SHARE_PIPES };

/* What it can send to the resident: a job's cgroup and link; or streams that nobody reads. */
enum resident_request { RESIDENT_FORK, RESIDENT_DRAIN };

/* What a job sends to pid 1 with MESSAGE_EXECUTING. */
struct job_pids {
    pid_t main, terminal_leader;
};

typedef int step_fn(struct jail *jail, struct error *err);
