/* tooljail-worker builds one jail, and runs one tool or one session in it.
 *
 *   tooljail-worker jail UID INIT_UID own-network|no-network
 *       Starts as root and as pid 1 of a new pid namespace, with the descriptors in proto/worker.h.
 *       Forks the tool's process into the call's cgroup, stays outside it, and has no privilege
 *       left when the tool runs.
 *       For a chore on a stage it builds no jail, and runs tooljail-stage without privilege.
 *   tooljail-worker rootless UID GID PATH...
 *       The same for an ordinary user, in a new user namespace. It builds its own base view.
 *   tooljail-worker template PATH...
 *       Builds the base view that every jail starts from, and sends it over descriptor 3.
 *
 * The list below is the whole of a jail's construction. If any step fails, the tool does not run.
 */

#include "proto/platform.h"
#include "worker/init/guards.h"
#include "worker/init/supervise.h"
#include "worker/session/serve.h"
#include "worker/steps.h"
#include "worker/template.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* In a session, the tool's process stays as the resident. A job is a copy of that. A chore
 * on a stage needs no jail, and only some need the workspace. */
enum process {
    INIT = 1,
    TOOL = 2,
    SESSION_INIT = 4,
    RESIDENT = 8,
    CHORE = 16,
    WORKSPACE_CHORE = 32
};
#define ANY_INIT (INIT | SESSION_INIT)
#define ANY_TOOL (TOOL | RESIDENT)
#define ANY_CHORE (CHORE | WORKSPACE_CHORE)
#define PLANNERS (ANY_INIT | WORKSPACE_CHORE)

static const struct step {
    unsigned processes;
    const char *name;
    step_fn *run;
    enum failure_kind failure;
} steps[] = {
    /* Prepare: needs no request. Pooled workers wait at the next step. */
    { ANY_INIT, "user-namespace", map_own_ids, FAILURE_SETUP }, /* if rootless */
    { ANY_INIT, "process", set_up_process, FAILURE_SETUP },     /* no_new_privs, no bounding set */
    { ANY_INIT, "keyring", leave_keyring, FAILURE_SETUP },
    { ANY_INIT, "core-dumps", empty_core_dumps, FAILURE_SETUP },
    { ANY_INIT, "host-mounts", copy_host_mounts, FAILURE_SETUP }, /* if rootless; it waits here */
    { ANY_INIT, "namespaces", enter_namespaces, FAILURE_SETUP },
    { ANY_INIT, "network", enter_network, FAILURE_SETUP },
    { ANY_INIT, "root", make_root, FAILURE_SETUP },
    { ANY_INIT, "scratch", mount_scratch, FAILURE_SETUP },
    { ANY_INIT, "kernel-files", mount_kernel_files, FAILURE_SETUP },

    /* Launch: needs the caller, the grants and the policy. */
    { ANY_INIT, "spec", receive_spec, FAILURE_SETUP }, /* the caller comes from the monitor */
    { ANY_INIT | ANY_CHORE, "find-stage", find_stage, FAILURE_REFUSED }, /* may wait its turn */
    { PLANNERS, "caller-mounts", open_caller_mounts, FAILURE_REFUSED },
    { ANY_INIT, "network", enter_network, FAILURE_SETUP }, /* if more is needed than was prepared */
    { ANY_INIT, "proxy-port", open_proxy_port, FAILURE_SETUP },
    { PLANNERS, "visit-caller", visit_caller, FAILURE_SETUP },
    { PLANNERS, "mount-plan", plan_mounts, FAILURE_REFUSED }, /* as the caller, with a scout */
    { ANY_INIT, "open-image", open_rootfs, FAILURE_SETUP },
    { PLANNERS, "submounts", check_submounts, FAILURE_REFUSED }, /* as root again */
    { ANY_INIT, "workspace-at", move_workspace, FAILURE_REFUSED },
    { PLANNERS, "id-mapping", clone_grants, FAILURE_REFUSED },
    { PLANNERS, "take-stage", take_stage, FAILURE_REFUSED }, /* makes it, on first use */
    { ANY_CHORE, "command", receive_command, FAILURE_SETUP },
    { ANY_CHORE, "chore", run_chore, FAILURE_REFUSED },
    { ANY_INIT, "leave-caller", leave_caller, FAILURE_SETUP },
    { ANY_INIT, "stagehand", start_stagehand, FAILURE_SETUP }, /* it mounts the overlays */
    { ANY_INIT, "enter-image", enter_rootfs, FAILURE_SETUP },
    { ANY_INIT, "scratch-size", size_scratch, FAILURE_SETUP },
    { ANY_INIT, "accounts", write_accounts, FAILURE_SETUP },
    { ANY_INIT, "git-settings", write_git_settings, FAILURE_SETUP },
    { ANY_INIT, "workspace-point", make_workspace_point, FAILURE_REFUSED },
    { ANY_INIT, "mount-points", make_mount_points, FAILURE_SETUP }, /* before any grant shows */
    { ANY_INIT, "seal-root", seal_root, FAILURE_SETUP },
    { ANY_INIT, "overlays", receive_overlays, FAILURE_REFUSED },
    { ANY_INIT, "grants", attach_grants, FAILURE_SETUP }, /* protected and hidden paths too */
    { ANY_INIT, "git-copies", attach_copies, FAILURE_SETUP },
    { INIT, "watch-folders", watch_folders, FAILURE_SETUP },
    { ANY_INIT, "file-systems", check_file_systems, FAILURE_REFUSED },
    { ANY_INIT, "fork", fork_tool, FAILURE_SETUP }, /* into the leaf */

    { ANY_TOOL, "own-cgroup", mount_own_cgroup, FAILURE_SETUP },
    { ANY_TOOL, "watch-mounts", watch_own_mounts, FAILURE_SETUP },
    { ANY_TOOL, "session", start_session, FAILURE_SETUP },
    { ANY_TOOL, "rlimits", limit_resources, FAILURE_SETUP },
    { TOOL, "tasks", limit_tasks, FAILURE_SETUP },
    { ANY_TOOL, "identity", drop_tool_privilege, FAILURE_SETUP }, /* own uid, no capabilities */
    { ANY_TOOL, "landlock", apply_landlock, FAILURE_SETUP },
    { ANY_TOOL, "descriptors", close_descriptors, FAILURE_SETUP },
    { ANY_TOOL, "pipes", make_pipes, FAILURE_SETUP },
    { ANY_TOOL, "disk", limit_disk, FAILURE_SETUP },
    { ANY_TOOL, "seccomp", apply_seccomp, FAILURE_SETUP }, /* last: it forbids the above */

    /* A session opens. The resident stays in the first of its steps, and each job goes on. */
    { SESSION_INIT, "resident", await_resident, FAILURE_SETUP },
    { SESSION_INIT, "keeper", start_keeper, FAILURE_SETUP },
    { SESSION_INIT, "init-identity", drop_init_privilege, FAILURE_SETUP },
    { RESIDENT, "descriptors", leave_control_socket, FAILURE_SETUP },
    { RESIDENT, "landlock", renew_resident, FAILURE_SETUP },
    { RESIDENT, "fork-job", fork_jobs, FAILURE_REFUSED },
    { RESIDENT, "tag-job", tag_job, FAILURE_SETUP },
    { RESIDENT, "spare-resident", spare_resident, FAILURE_SETUP }, /* if rootless */
    { RESIDENT, "confine-job", confine_job, FAILURE_SETUP },
    { RESIDENT, "session", start_session, FAILURE_SETUP },
    { RESIDENT, "tasks", limit_tasks, FAILURE_SETUP },

    /* Start: needs the command. A jail made ahead for a repeated call waits here. */
    { INIT, "recheck", check_plan, FAILURE_STALE }, /* while the server logs the call */
    { INIT, "command", receive_command, FAILURE_SETUP },
    { INIT, "passed-pipes", share_passed_pipes, FAILURE_SETUP },
    { INIT, "init-identity", drop_init_privilege, FAILURE_SETUP },
    { INIT, "recheck-files", check_file_mounts, FAILURE_STALE },
    { INIT, "recheck-hidden", watch_hidden, FAILURE_STALE },
    { INIT, "git-copies", refresh_copies, FAILURE_SETUP },
    { INIT, "release", release_tool, FAILURE_SETUP },

    { ANY_TOOL, "command", await_command, FAILURE_SETUP },
    { RESIDENT, "job-identity", drop_job_uid, FAILURE_SETUP },
    { RESIDENT, "pipes", make_pipes, FAILURE_SETUP },
    { TOOL, "recheck-mounts", check_own_mounts, FAILURE_STALE },
    { ANY_TOOL, "cwd", enter_workspace, FAILURE_REFUSED },
    { ANY_TOOL, "streams", connect_streams, FAILURE_SETUP },
    { ANY_TOOL, "trust", add_trust, FAILURE_SETUP },
    { RESIDENT, "terminal", leave_terminal_leader, FAILURE_SETUP },
    { TOOL, "announce", announce, FAILURE_SETUP }, /* until here, the server can call it off */
    { RESIDENT, "announce", announce_job, FAILURE_SETUP },
    { RESIDENT, "errand", run_errand, FAILURE_SETUP },
    { ANY_TOOL, "exec", execute, FAILURE_EXEC },
};

/* Over the control socket, not by exit status, which the tool could imitate. */
static void fail(int socket, const char *step, enum failure_kind kind, const struct error *err)
{
    struct failure failure = { .kind = kind, .error = *err };

    if (kind == FAILURE_REFUSED && err->kind != ERROR_NOT_PERMITTED && err->kind != ERROR_INVALID &&
        err->kind != ERROR_BUSY && err->kind != ERROR_NO_STAGE)
        failure.kind = FAILURE_SETUP;
    if (failure.kind == FAILURE_SETUP)
        error_set(&failure.error, err->code, "step \"%s\": %s", step, err->message);
    message_send(socket, MESSAGE_FAILED, &failure, sizeof(failure), NULL, 0);
    _exit(1);
}

static enum process process_of(const struct jail *jail)
{
    if (jail->spec.stage.verb > STAGE_USE)
        return jail->spec.stage.verb <= STAGE_COMMIT ? WORKSPACE_CHORE : CHORE;
    if (jail->spec.n.is_session)
        return jail->tool == 0 ? RESIDENT : SESSION_INIT;
    return jail->tool == 0 ? TOOL : INIT;
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc >= 2 && str_equal(argv[1], "template")) {
        if (template_build(argv + 2, &err) < 0)
            fail(WORKER_CONTROL_FD, "template", FAILURE_SETUP, &err);
        _exit(0);
    }
    bool is_rootless = platform.is_rootless = argc >= 5 && str_equal(argv[1], "rootless");
    if ((!is_rootless && (argc != 5 || !str_equal(argv[1], "jail"))) || getpid() != 1) {
        fputs("tooljail-worker is started by tooljaild, not by hand\n", stderr);
        return 2;
    }

    struct jail jail = { .own_uid = (uid_t)strtoul(argv[2], NULL, 10),
                         .own_gid = (gid_t)strtoul(argv[is_rootless ? 3 : 2], NULL, 10),
                         .init_uid = (uid_t)strtoul(argv[is_rootless ? 2 : 3], NULL, 10),
                         .spec.n.own_network = is_rootless || str_equal(argv[4], "own-network"),
                         .view_paths = argv + 4,
                         .host_root_fd = -1,
                         .mountinfo_fd = -1,
                         .hidden_watch_fd = -1,
                         .survey_fd = -1,
                         .watch_fd = -1,
                         .store_fd = -1,
                         .stagehand_fd = -1,
                         .renewal_fd = -1,
                         .tool = -1 };
    for (const struct step *step = steps; step < steps + ARRAY_LEN(steps); step++) {
        if ((step->processes & process_of(&jail)) && step->run(&jail, &err) < 0)
            fail(jail.tool == 0 ? jail.link_fd : WORKER_CONTROL_FD, step->name, step->failure,
                 &err);
    }
    if (process_of(&jail) & ANY_CHORE)
        report_end(&(struct exit_report){ 0 }, NULL);
    else if (!jail.spec.n.is_session)
        supervise(&jail);
    else if (serve_session(&jail, &err) < 0)
        fail(WORKER_CONTROL_FD, "open", FAILURE_SETUP, &err);
    _exit(0); /* the end of pid 1 is the end of every process in its namespace */
}
