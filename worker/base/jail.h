/* One jail as its worker knows it. */
#pragma once

#include "lib/base/layout.h"
#include "proto/command_spec.h"
#include "proto/worker.h"
#include "worker/base/credentials.h"
#include "worker/paths/findings.h"
#include "worker/paths/mount_plan.h"
#include "worker/paths/stamps.h"

/* The scratch tmpfs: the tool's /tmp, /var/tmp, /dev/shm and HOME are folders of it. */
#define SCRATCH JAIL_SCRATCH
#define HIDDEN_FOLDER SCRATCH "/hidden"
#define HIDDEN_FILE SCRATCH "/hidden-file"

/* What a layer of the plan shows: a detached copy of the host's folder. */
struct lower {
    int tree;
    int userns_fd;  /* has only the layer's owner, as the tool */
    bool is_mapped; /* the copy is, by that */
};

/* A part of an image, and its detached mount. Both are -1 for a link or a split folder. */
struct opened_part {
    int fd, tree;
};

struct jail {
    uid_t own_uid; /* reserved for this call */
    gid_t own_gid;
    uid_t init_uid; /* the real uid of every jail's pid 1 */
    bool own_network;
    bool has_cgroup; /* else pid 1 stands in for one: see init/meter.h */
    int signal_fd, proc_fd, mounts_fd;
    int host_mounts_fd; /* the supervisor's namespace, while a stage may need it */
    int host_root_fd;   /* if rootless, that is a copy, and this is its root */
    char **view_paths;  /* if rootless */
    dev_t view_device;
    struct strv view;     /* the folders in the base view's root */
    struct strv unsealed; /* tmpfs mounts that are still writable */

    struct message launch, spec_message; /* kept for their descriptors */
    int caller_mounts_fd;
    bool allow_root_identity;
    char *stages_path;
    uint64_t stage_expiry_usec;
    struct jail_spec spec;
    struct findings findings; /* the scout's, by the host's paths */
    struct pack stamps;
    int watch_fd;           /* for the stamps, in a standby; or -1 */
    bool has_submounts;     /* below the workspace */
    int survey_fd;          /* both, packed */
    uint64_t surveyed_usec; /* since 1970 */
    struct mount_plan plan;
    int *trees;                /* a detached mount for each place that is not hidden */
    struct lower *lowers;      /* one for each layer */
    struct opened_part *parts; /* one for each of the image's */
    bool has_unmapped_parts;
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
    uint64_t job; /* in a job: its number */
    int keeper_fd;
    int renewal_fd; /* with a stage: the resident asks for its successor here */
    bool is_renewed;
};

/* The tool's ids, with no capabilities. */
struct credentials jail_credentials(const struct jail *jail);
/* The caller's, for looking at its files. */
struct credentials caller_credentials(const struct jail *jail);

/* With the uid that made them, the tool can close and rename the folders of its scratch space. */
bool jail_owns_scratch(const struct jail *jail);

/* For the scout's stamps, inside the jail. */
struct stamps_view jail_stamps_view(const struct jail *jail, int root_fd);

/* As fork, by clone3. With a `cgroup_fd` of -1, the child stays in this process's cgroup. */
pid_t fork_into(int cgroup_fd, uint64_t flags, int exit_signal);

int close_all_but(const int *kept, size_t count); /* from 3 up; a negative errno */

/* What pid 1 can ask of a session's keeper, which answers with a struct error. The first four come
 * with a file of the jail, and KEEPER_COPY also with the link that is to cover it. */
enum keeper_request { KEEPER_PIN, KEEPER_PROTECT, KEEPER_HIDE, KEEPER_COPY, KEEPER_SHARE_PIPES };

/* What it can send to the resident: a job's number, cgroup and link; streams that nobody reads; or
 * that the stage has a new overlay. */
enum resident_request { RESIDENT_FORK, RESIDENT_DRAIN, RESIDENT_RENEW };

/* What it can ask of the stagehand. All but HAND_LEAVE are answered, with the same type. */
enum stagehand_request {
    HAND_COUNT,  /* -> struct stage_counts */
    HAND_LEAVE,  /* takes the overlay down, so that a chore can have the stage */
    HAND_RETURN, /* mounts a new one -> struct error */
    HAND_END,  /* counts, leaves, and removes a stage that is thrown away -> struct stage_counts */
    HAND_TREE, /* unasked, at its start: for each place with a layer, a struct error or its mount */
};

/* What a job sends to pid 1 with MESSAGE_EXECUTING. */
struct job_pids {
    pid_t main, terminal_leader;
};

typedef int step_fn(struct jail *jail, struct error *err);
