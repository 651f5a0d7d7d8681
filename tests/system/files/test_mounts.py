"""Mounts below a grant, the mounts that hide paths, and the base view as the host changes it."""

import contextlib
import os
import shlex
import time
from pathlib import Path

import pytest

import harness
from harness import USER, give, output, wait_until
from meddling import replace, stopped
from tenants_support import TRUE, refused


@pytest.mark.parametrize("depth", [0, 6, 15])
def test_kernel_file_system_is_refused_below_any_path(supervisor, workspace, depth):
    point = workspace.joinpath(*[" " * 200] * depth, "pts")
    point.mkdir(parents=True)
    give(workspace, USER)
    for kind in "ramfs", "devpts":  # neither can be id-mapped
        mounts = f"mount -t {kind} none {shlex.quote(str(point))}"
        with supervisor.connect(uid=USER, mounts=mounts) as caller:
            if kind == "ramfs":
                assert caller.run(TRUE, workspace=workspace)["enforced"]["identity"] == "caller"
                continue
            with refused("NotPermitted", "the host's devpts is mounted at"):
                caller.run(TRUE, workspace=workspace)


@pytest.mark.parametrize("point, grant", [("d", "."), ("d/file", "."), ("d", "d"), ("d", "d/file")])
def test_unbindable_mount_uncovers_nothing(supervisor, scratch, workspace, point, grant):
    for top, text in (workspace, "covered"), (scratch / "cover", "cover"):
        (top / "d").mkdir(parents=True)
        (top / "d/file").write_text(text)
    mounts = f"mount --bind {scratch}/cover/{point} {workspace}/{point}"
    call = {"argv": ["cat", workspace / "d/file"], "read": [workspace / grant]}
    with supervisor.connect(mounts=mounts) as caller:
        assert output(caller.run(**call)) == "cover"
    mounts += f"; mount --make-unbindable {workspace}/{point}"
    with supervisor.connect(mounts=mounts) as caller:
        assert output(caller.run(["echo", "ran"], read=[scratch / "cover"])) == "ran\n"
        with refused("NotPermitted", f"{workspace}/{point}"):
            caller.run(**call)


@pytest.mark.parametrize("replaced, outcome", [(".netrc", "interrupted"), ("other", "exited")])
def test_hidden_file_replaced_while_pid_1_is_delayed(supervisor, workspace, replaced, outcome):
    (workspace / ".netrc").write_text("old")
    with supervisor.start(["sh", "-c", "read go; cat .netrc"], workspace=workspace,
                          tenant="delayed", stdin={"stream": True}) as call:
        tool, = supervisor.processes("delayed")[:1]
        with stopped(int(harness.status(tool)["PPid"])):
            replace(workspace / replaced, "new")
            supervisor.call("Input", id=call.id, text="\n")
            wait_until(lambda: not harness.is_running(tool), "the tool's end")
        receipt = call.finish()
    assert receipt["outcome"] == outcome
    assert any("may have read" in text for text in receipt["warnings"]) == (outcome != "exited")


def test_a_mount_called_hidden_is_not_taken_for_one_that_hides(supervisor, workspace):
    mounts = (f"mount -t tmpfs none {workspace}; cd {workspace}; mkdir hidden;"
              "ln -s hidden .idea; echo old >.netrc")
    with supervisor.connect(mounts=mounts) as caller:
        assert output(caller.run(["echo", "ran"], workspace=workspace)) == "ran\n"
        call = caller.start(["sleep", "600"], workspace=workspace)
        os.unlink(f"/proc/{caller.caller.pid}/root{workspace}/.netrc")
        assert call.finish()["outcome"] == "interrupted"


@pytest.mark.parametrize("replaced, outcome", [(".netrc", "setup_failed"), ("other", "exited")])
def test_hidden_file_replaced_before_the_start(start_supervisor, workspace, replaced, outcome):
    """A call with hosts gets its command only after its jail has asked for a proxy."""
    (workspace / ".netrc").write_text("old")
    supervisor = start_supervisor({"pool": 1, "launchTimeout": "5min"})
    worker, = wait_until(supervisor.started_children, "the pooled worker")
    with supervisor.connect() as caller, contextlib.ExitStack() as later:
        with stopped(worker):
            caller.send("Run", {"argv": ["sh", "-c", "cat .netrc; echo ran"],
                                "workspace": workspace, "allowHosts": ["never-contacted.invalid"]})
            wait_until(lambda: supervisor.call("List")["calls"], "the launch")
            later.enter_context(stopped(supervisor.pid))
        wait_until(supervisor.processes, "the jail to be built")
        replace(workspace / replaced, "new")
        later.close()
        receipt = caller.reply()
    assert (receipt["outcome"], receipt["stdout"]["text"]) == (
        outcome, "ran\n" if outcome == "exited" else "")


@pytest.mark.parametrize("name, warned", [(".netrc", True), ("other", False)])
def test_hidden_path_that_appears_in_a_read_grant_is_warned_of(supervisor, workspace, name, warned):
    with supervisor.start(["cat"], read=[workspace], stdin={"stream": True}) as call:
        (workspace / name).write_text("new")
        supervisor.call("Input", id=call.id, close=True)
        warnings = call.finish()["warnings"]
    assert [f"hidden path {workspace}/.netrc " in text for text in warnings] == [True] * warned


@pytest.mark.parametrize("change", ["file", "folder", "new file", "new match"])
def test_base_view_follows_the_host(start_supervisor, change):
    wrapper = harness.with_mounts("mount -t tmpfs none /opt; mkdir -p /opt/deep/conf;"
                                  "printf old >/opt/deep/conf/a.cnf")
    view = [f"/opt/deep/conf/{name}" for name in ("a.cnf", "b.cnf", "*.pem")]
    supervisor = start_supervisor({"view": view}, wrapper=wrapper)
    folder = Path(f"/proc/{supervisor.pid}/root/opt/deep/conf")

    def seen():
        return supervisor.sh("cat /opt/deep/conf/*")["stdout"]["text"]

    assert seen() == "old"
    if change == "folder":
        folder.parent.rename(folder.parent.with_name("before"))
        folder.mkdir(parents=True)
    replace(folder / {"new file": "b.cnf", "new match": "c.pem"}.get(change, "a.cnf"), "new")
    wait_until(lambda: seen() == ("oldnew" if "new" in change else "new"), "the new view")


def test_other_names_beside_the_view_cause_no_rebuild(start_supervisor):
    wrapper = harness.with_mounts("mount -t tmpfs none /opt; touch /opt/shown; mkdir /opt/old")
    supervisor = start_supervisor({"view": ["/opt/shown", "/opt/old/f"], "pool": 1},
                                  wrapper=wrapper)
    first = wait_until(supervisor.children)
    supervisor.write_config({"view": ["/opt/shown"], "pool": 1})
    supervisor.reload()
    wait_until(lambda: not set(first) & set(supervisor.children()))
    folder = Path(f"/proc/{supervisor.pid}/root/opt")
    workers = wait_until(supervisor.children)
    for name in "other", "old/f":
        (folder / name).touch()
    time.sleep(1)  # several times as long as a change is left to settle
    assert supervisor.children() == workers
    replace(folder / "shown", "new")
    wait_until(lambda: not set(workers) & set(supervisor.children()))


def test_caller_that_hidepid_hides_from_its_own_uid_is_served(start_supervisor, workspace):
    supervisor = start_supervisor(
        wrapper=harness.with_mounts("mount -t proc -o hidepid=invisible proc /proc"))
    output(supervisor.run(["true"], uid=USER, read=[workspace]))


def test_view_may_lie_beside_the_jails_own_folders(start_supervisor):
    wrapper = harness.with_mounts("mount -t tmpfs none /var/lib; mkdir /var/lib/shown;"
                                  "echo shown >/var/lib/shown/f")
    supervisor = start_supervisor({"view": ["/var/lib/shown"]}, wrapper=wrapper)
    script = "cat /var/lib/shown/f && echo own >/var/tmp/f && cat /var/tmp/f && ! touch /var/f"
    assert output(supervisor.sh(script)) == "shown\nown\n"
