/* The steps that build a jail, by the file that has them. main.c has their order. */
#pragma once

#include "worker/base/jail.h"
#include "worker/stage/steps.h"

/* namespaces.c */
step_fn set_up_process, leave_keyring, empty_core_dumps, enter_namespaces, enter_network,
    open_proxy_port;
/* rootless.c */
step_fn map_own_ids, copy_host_mounts, enter_own_view, spare_resident;
int open_caller_root(const struct jail *jail, int proc_fd);
int cover_cgroups(int tree, struct error *err);
uint64_t count_own_tasks(const struct jail *jail);
/* view.c */
step_fn make_root, mount_scratch, mount_kernel_files, size_scratch, write_accounts,
    make_workspace_point, make_mount_points, seal_root;
/* grants.c */
step_fn receive_spec, open_caller_mounts, visit_caller, plan_mounts, move_workspace, clone_grants,
    leave_caller, attach_grants, check_plan;
/* rootfs_mounts.c; clone_rootfs returns 1 if the call has to run under the caller's uid */
step_fn open_rootfs, enter_rootfs;
int clone_rootfs(struct jail *jail, bool mapped, struct error *err);
/* scout.c; `root` is the caller's */
step_fn watch_folders;
int scout_ahead(struct jail *jail, int root, struct error *err);
bool scout_finds_the_same(struct jail *jail, int root, bool *ret_is_untouched, struct error *err);
/* git.c */
step_fn write_git_settings, attach_copies, refresh_copies;
void choose_copies(struct jail *jail);
/* submounts.c */
step_fn check_submounts, check_file_systems;
/* start.c */
step_fn fork_tool, receive_command, share_passed_pipes, drop_init_privilege, release_tool,
    await_resident;
/* tool.c */
step_fn mount_own_cgroup, watch_own_mounts, check_own_mounts, start_session, limit_resources,
    limit_tasks, drop_tool_privilege, apply_landlock, close_descriptors, make_pipes, apply_seccomp,
    await_command, enter_workspace, connect_streams, add_trust, announce, execute;
int enforce_landlock(struct jail *jail, struct error *err);
/* disk_limit.c */
step_fn limit_disk;
/* keeper.c */
step_fn start_keeper;
/* resident.c */
step_fn leave_control_socket, renew_resident, fork_jobs, confine_job, drop_job_uid,
    leave_terminal_leader, announce_job, run_errand;
/* job_tag.c */
step_fn tag_job;

#define FILTER_LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FILTER_IF_EQUAL(value, skip_if_so, skip_if_not)                                            \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip_if_so, skip_if_not)

/* The start of a seccomp program: it decides clone3, and leaves every other call to what follows.
 */
#define FILTER_CLONE3(action)                                                                      \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),                         \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
