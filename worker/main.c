/* tooljail-worker builds one jail and runs one tool in it.
 *
 *   tooljail-worker jail UID INIT_UID own-network|no-network
 *       Starts as root and as pid 1 of a new pid namespace, with the descriptors in proto/worker.h.
 *       Forks the tool's process into the call's cgroup, stays outside it, and has no privilege
 *       left when the tool runs.
 *   tooljail-worker template PATH...
 *       Builds the base view that every jail starts from, and sends it over descriptor 3.
 *
 * The list below is the whole of a jail's construction. If any step fails, the tool does not run.
 */

#include "worker/init/guards.h"
#include "worker/init/supervise.h"
#include "worker/steps.h"
#include "worker/template.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum process { INIT = 1, TOOL = 2 };

static const struct step {
    enum process process;
    const char *name;
    step_fn *run;
    enum failure_kind failure;
} steps[] = {
    /* Prepare: needs no request. Pooled workers wait at the next step. */
    { INIT, "process", set_up_process, FAILURE_SETUP }, /* no_new_privs, no bounding set */
    { INIT, "keyring", leave_keyring, FAILURE_SETUP },
    { INIT, "core-dumps", empty_core_dumps, FAILURE_SETUP },
    { INIT, "namespaces", enter_namespaces, FAILURE_SETUP },
    { INIT, "network", enter_network, FAILURE_SETUP },
    { INIT, "root", make_root, FAILURE_SETUP },
    { INIT, "scratch", mount_scratch, FAILURE_SETUP },
    { INIT, "kernel-files", mount_kernel_files, FAILURE_SETUP },

    /* Launch: needs the caller, the grants and the policy. */
    { INIT, "spec", receive_spec, FAILURE_SETUP }, /* the caller comes from the monitor */
    { INIT, "caller-mounts", open_caller_mounts, FAILURE_REFUSED },
    { INIT, "network", enter_network, FAILURE_SETUP }, /* if more is needed than was prepared */
    { INIT, "proxy-port", open_proxy_port, FAILURE_SETUP },
    { INIT, "visit-caller", visit_caller, FAILURE_SETUP },
    { INIT, "mount-plan", plan_mounts, FAILURE_REFUSED },      /* as the caller */
    { INIT, "unbindable", check_unbindable, FAILURE_REFUSED }, /* as root again */
    { INIT, "workspace-at", move_workspace, FAILURE_REFUSED },
    { INIT, "id-mapping", clone_grants, FAILURE_REFUSED },
    { INIT, "leave-caller", leave_caller, FAILURE_SETUP },
    { INIT, "scratch-size", size_scratch, FAILURE_SETUP },
    { INIT, "accounts", write_accounts, FAILURE_SETUP },
    { INIT, "workspace-point", make_workspace_point, FAILURE_REFUSED },
    { INIT, "mount-points", make_mount_points, FAILURE_SETUP }, /* before any grant is in view */
    { INIT, "seal-root", seal_root, FAILURE_SETUP },
    { INIT, "grants", attach_grants, FAILURE_SETUP }, /* protected and hidden paths too */
    { INIT, "file-systems", check_file_systems, FAILURE_REFUSED },
    { INIT, "fork", fork_tool, FAILURE_SETUP }, /* into the leaf */

    { TOOL, "own-cgroup", mount_own_cgroup, FAILURE_SETUP },
    { TOOL, "watch-mounts", watch_own_mounts, FAILURE_SETUP },
    { TOOL, "session", start_session, FAILURE_SETUP },
    { TOOL, "rlimits", limit_resources, FAILURE_SETUP },
    { TOOL, "identity", drop_tool_privilege, FAILURE_SETUP }, /* own uid, no capabilities */
    { TOOL, "landlock", apply_landlock, FAILURE_SETUP },
    { TOOL, "descriptors", close_descriptors, FAILURE_SETUP },
    { TOOL, "pipes", make_pipes, FAILURE_SETUP },
    { TOOL, "seccomp", apply_seccomp, FAILURE_SETUP }, /* last: it forbids the above */

    /* Start: needs the command. A jail made ahead for a repeated call waits here. */
    { INIT, "command", receive_command, FAILURE_SETUP },
    { INIT, "passed-pipes", share_passed_pipes, FAILURE_SETUP },
    { INIT, "recheck", check_plan, FAILURE_STALE },
    { INIT, "init-identity", drop_init_privilege, FAILURE_SETUP },
    { INIT, "recheck-files", check_file_mounts, FAILURE_STALE },
    { INIT, "recheck-hidden", watch_hidden, FAILURE_STALE },
    { INIT, "release", release_tool, FAILURE_SETUP },

    { TOOL, "command", await_command, FAILURE_SETUP },
    { TOOL, "recheck-mounts", check_own_mounts, FAILURE_STALE },
    { TOOL, "cwd", enter_workspace, FAILURE_REFUSED },
    { TOOL, "streams", connect_streams, FAILURE_SETUP },
    { TOOL, "announce", announce, FAILURE_SETUP }, /* until here, the server can call it off */
    { TOOL, "exec", execute, FAILURE_EXEC },
};

/* Over the control socket, not by exit status, which the tool could imitate. */
static void fail(int socket, const char *step, enum failure_kind kind, const struct error *err)
{
    struct failure failure = { .kind = kind, .error = *err };

    if (kind == FAILURE_REFUSED && err->kind != ERROR_NOT_PERMITTED && err->kind != ERROR_INVALID &&
        err->kind != ERROR_BUSY)
        failure.kind = FAILURE_SETUP;
    if (failure.kind == FAILURE_SETUP)
        error_set(&failure.error, err->code, "step \"%s\": %s", step, err->message);
    message_send(socket, MESSAGE_FAILED, &failure, sizeof(failure), NULL, 0);
    _exit(1);
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc >= 2 && str_equal(argv[1], "template")) {
        if (template_build(argv + 2, &err) < 0)
            fail(WORKER_CONTROL_FD, "template", FAILURE_SETUP, &err);
        _exit(0);
    }
    if (argc != 5 || !str_equal(argv[1], "jail") || getpid() != 1) {
        fputs("tooljail-worker is started by tooljaild, not by hand\n", stderr);
        return 2;
    }

    struct jail jail = { .own_uid = (uid_t)strtoul(argv[2], NULL, 10),
                         .init_uid = (uid_t)strtoul(argv[3], NULL, 10),
                         .spec.n.own_network = str_equal(argv[4], "own-network"),
                         .mountinfo_fd = -1,
                         .hidden_watch_fd = -1,
                         .tool = -1 };
    for (const struct step *step = steps; step < steps + ARRAY_LEN(steps); step++) {
        enum process self = jail.tool == 0 ? TOOL : INIT;
        if (step->process == self && step->run(&jail, &err) < 0)
            fail(self == TOOL ? jail.link_fd : WORKER_CONTROL_FD, step->name, step->failure, &err);
    }
    supervise(&jail);
    _exit(0); /* the end of pid 1 is the end of every process in its namespace */
}
