"""Who gets at a stage, and the processes that work on one."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import harness
import meddling
import stages_support
from harness import OTHER_USER, USER, wait_until
from stages_support import Stage, clerks, stored
from tenants_support import refused

users_stage = stages_support.users_stage


@pytest.mark.parametrize("wrapper, stays", [
    ([], False), (["setpriv", "--bounding-set=-all"], True)])
def test_uid_0_needs_its_capabilities_for_anothers_stage(users_stage, wrapper, stays):
    users_stage.out("echo x >file")
    done = subprocess.run(
        [*wrapper, harness.TOOLJAIL, "stage", "discard", users_stage.name,
         f"--uid={USER}", f"--socket={users_stage.supervisor.socket}"],
        capture_output=True, text=True)
    assert ("with its capabilities" in done.stderr, bool(users_stage.listed())) == (stays, stays)


def test_a_stage_does_not_pass_to_the_workspaces_new_owner(supervisor, workspace):
    stage = Stage(supervisor, harness.give(workspace, USER))
    stage.out("echo private >file")
    harness.give(workspace, OTHER_USER)
    for attempt in (lambda: stage.sh("cat file")), stage.commit:
        with refused("NotPermitted", f"holds the files of uid {USER}"):
            attempt()
    harness.give(workspace, USER)
    assert stage.out("cat file") == "private"


def test_a_store_that_others_can_enter_is_not_used(start_supervisor, workspace):
    stage = Stage(start_supervisor(), workspace)
    stage.out("true")
    stage.folder.parent.chmod(0o711)
    receipt = stage.sh("true")
    assert receipt["outcome"] == "setup_failed" and "with the mode 0700" in receipt["message"]


def test_a_session_holds_an_older_stage_across_a_checkpoint(users_stage):
    users_stage.out("true")
    assert not users_stage.listed()["inUse"]
    with users_stage.session():
        users_stage.checkpoint()
        assert users_stage.listed()["inUse"]


def test_the_clerk_is_confined_before_it_answers(users_stage):
    users_stage.out("seq 2000000 >long")
    supervisor = users_stage.supervisor
    with supervisor.connect(USER) as connection:  # it waits for its patch to be read
        connection.send("GetStagePatch", users_stage.named, more=True)
        assert connection.receive()["continues"]
        status = harness.status(clerks(supervisor)[0])
    assert [status[key] for key in ("Seccomp", "NoNewPrivs")] == ["2", "1"]
    assert int(status["CapPrm"], 16) == 1 << 1  # CAP_DAC_OVERRIDE, in its own user namespace
    assert "0" not in status["Uid"].split()


def test_a_discarded_stage_is_swept_if_its_stagehand_dies(start_supervisor, workspace):
    supervisor = start_supervisor()
    with supervisor.start(["sleep", "600"], workspace=workspace, discard=True) as call:
        procs, = harness.matching(supervisor.cgroup, "calls/*/*/*-stage/cgroup.procs")
        os.kill(int(procs.read_text()), signal.SIGKILL)
        supervisor.call("Cancel", id=call.id)
        assert call.finish()["stage"]["pending"] is None
    wait_until(lambda: not stored(supervisor), "the sweep")


def test_a_stopped_count_is_missing_and_the_session_goes_on(users_stage):
    def catch_a_count():
        with ThreadPoolExecutor() as pool:
            command = pool.submit(session.sh, "true")
            while not command.done():
                for pid in clerks(users_stage.supervisor):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGSTOP)
        return command.result()["stage"]["pending"] is None and command.result()

    with users_stage.session() as session:
        session.out("seq 2000 | xargs touch")
        assert "could not be counted" in wait_until(catch_a_count)["warnings"][0]
        assert session.sh("true")["stage"]["pending"] == 2000


def test_a_tenant_has_sixteen_methods_under_way(start_supervisor, workspace):
    stage = Stage(start_supervisor(), workspace, tenant="one")
    supervisor = stage.supervisor
    with contextlib.ExitStack() as stack:
        stack.enter_context(stage.start("sleep 600"))
        sent = 0
        with refused("Busy", "16 methods on stages", retry=True):
            while stage.diff() == {} and sent < 64:  # each checkpoint waits for the call
                stack.enter_context(supervisor.connect()).send("CheckpointStage", stage.named)
                sent += 1
        assert sent >= 16
        assert supervisor.call("ListStages", tenant="other")["stages"] == []


@pytest.mark.needs_root
def test_the_clerk_starts_where_no_link_of_the_callers_is(start_supervisor, workspace):
    """If it is not static, its loader reads /etc. Any late copy of the mounts is made later yet."""
    supervisor = start_supervisor({"pool": 1})
    mounts = f"mount -t tmpfs none /etc; ln -s {workspace} /etc/planted"
    worker, = wait_until(supervisor.started_children, "the pool")
    wait_until(Path(f"/proc/{worker}/root/jail/home").exists, "the worker's namespaces")
    with (meddling.injecting("unshare", "delay_enter=300ms", [worker]),
          supervisor.connect(mounts=mounts) as caller):
        caller.call("OpenSession", workspace=workspace, discard=True, read=["/etc/planted"])
    procs, = harness.matching(supervisor.cgroup, "calls/*/*/*-stage/cgroup.procs")
    stagehand, = procs.read_text().split()
    assert harness.status(stagehand)["PPid"] == str(worker)
    assert Path(f"/proc/{worker}/root/etc/planted").is_symlink()
    assert not Path(f"/proc/{stagehand}/root/etc/planted").is_symlink()


@pytest.mark.needs_root
def test_a_new_overlay_leaves_no_old_mask(start_supervisor, workspace):
    stage = Stage(start_supervisor(), workspace)
    with stage.session() as session:
        procs, = harness.matching(stage.supervisor.cgroup, "calls/*/*/*-stage/cgroup.procs")
        stagehand = Path("/proc", procs.read_text().strip())

        def held():
            return (sorted(os.listdir(stagehand / "root/tmp")),
                    len((stagehand / "mountinfo").read_text().splitlines()))

        before = held()
        stage.checkpoint()
        session.out("true")
        assert held() == before
