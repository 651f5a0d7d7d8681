"""Stages as stored data: their size, budgets, expiry and format."""

import os
import subprocess
import time
from pathlib import Path

import pytest

import harness
import stages_support
from harness import GIB, MIB, USER, output, wait_until
from stages_support import CLEAN, Stage, need_loop_devices, stored, tree
from tenants_support import logged, refused

users_stage = stages_support.users_stage

SMALL = {"limits": {"diskBytes": 16 * MIB}}
FULL = {"kind": "limit", "target": "disk", "count": 1}
FILLS = {"bytes": "dd if=/dev/zero of=fill bs=64k count=300; head -c 2M /dev/zero >rest",
         "allocation": "fallocate -l 32M fill",
         "files": "mkdir fill; cd fill; seq 5000 | xargs touch"}


def loop_devices(supervisor):
    found = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        try:
            found.append(path.read_text())
        except OSError:
            pass  # it is going away
    return [name for name in found if str(supervisor.state_dir) in name]


@pytest.mark.guest
@pytest.mark.parametrize("fill", FILLS)
def test_a_stages_size_is_a_hard_bound(users_stage, fill):
    need_loop_devices()
    users_stage.on_host("echo old >old")
    control = Stage(users_stage.supervisor, users_stage.workspace, USER)
    script = FILLS[fill]
    assert control.sh(script)["exitCode"] == 0
    control.call("DiscardStage")

    receipt = users_stage.sh(script, **SMALL)
    assert "No space left on device" in receipt["stderr"]["text"]
    assert (receipt["outcome"], receipt["denials"]) == ("exited", [FULL])
    assert receipt["enforced"]["disk"] == "image"
    assert (users_stage.folder / "image").stat().st_size == 16 * MIB

    receipt = users_stage.sh("rm -r fill; rm old; head -c 8M /dev/zero >again")
    assert (output(receipt), receipt["denials"]) == ("", [])
    assert receipt["limits"]["diskBytes"] == users_stage.listed()["diskBytes"] == 16 * MIB


@pytest.mark.parametrize("fill", ["bytes", "files"])
def test_a_full_stage_can_be_committed_and_rolled_back(users_stage, fill):
    need_loop_devices()
    users_stage.on_host("mkdir big; head -c 20M /dev/zero >big/file")
    users_stage.out("mv big moved; echo x >.envrc", **SMALL)
    users_stage.checkpoint()
    assert users_stage.sh(FILLS[fill])["denials"] == [FULL]
    users_stage.rollback(1)
    assert users_stage.sh(FILLS[fill])["denials"] == [FULL]
    assert users_stage.commit() == ([".envrc"], [])
    assert (users_stage.workspace / "moved/file").stat().st_size == 20 * MIB
    users_stage.out("head -c 8M /dev/zero >again")


@pytest.mark.guest
def test_a_session_and_its_chores_share_one_device(start_supervisor, workspace):
    need_loop_devices()
    stage = Stage(start_supervisor(), workspace)
    with stage.session(**SMALL) as session:
        session.out("echo one >file")
        assert stage.diff() == {"file": "added"}
        assert stage.checkpoint() == 1
        assert session.sh(FILLS["bytes"])["denials"] == [FULL]
        stage.rollback(1)
        assert session.out("ls") == "file"
        assert len(loop_devices(stage.supervisor)) == 1
        with refused("InvalidRequest", "whole session"):
            session.sh("true", limits={"diskBytes": MIB})
    wait_until(lambda: not loop_devices(stage.supervisor), "the device to go")
    subprocess.run(["/sbin/e2fsck", "-fn", stage.folder / "image"], check=True, capture_output=True)


@pytest.mark.parametrize("size", [MIB, 8 * MIB, 64 * MIB, GIB])
def test_an_image_of_any_size_starts_small(users_stage, size):
    need_loop_devices()
    room = users_stage.out("echo x >file; df -B1 --output=avail . | tail -1",
                           limits={"diskBytes": size})
    assert size * 0.7 < int(room) < size
    assert (users_stage.folder / "image").stat().st_blocks * 512 < 2 * MIB


def test_a_stage_is_never_larger_than_a_calls_limit(supervisor, workspace):
    need_loop_devices()
    bounded, plain = Stage(supervisor, workspace), Stage(supervisor, workspace)
    bounded.out("true", **SMALL)
    assert bounded.sh("true", limits={"diskBytes": GIB})["limits"]["diskBytes"] == 16 * MIB
    with refused("InvalidRequest", "has a size of 16 MiB"):
        bounded.sh("true", limits={"diskBytes": 8 * MIB})
    assert plain.sh("true")["enforced"]["disk"] == "none"
    with refused("InvalidRequest", "made without a size"):
        plain.sh("true", **SMALL)


@pytest.mark.parametrize("config, owner", [
    ({"callers": [{"tenantBudget": {"stages": 2}}]}, "tenant"),
    ({"callers": [{"budget": {"stages": 2}}]}, "caller"),
    ({"budget": {"stages": 2}}, "host")])
def test_a_budget_bounds_the_number_of_stages(start_supervisor, workspace, config, owner):
    supervisor = start_supervisor(config)
    first, second, third = (Stage(supervisor, harness.give(workspace, USER), USER) for _ in "123")
    first.out("true")
    second.out("true")
    for fields in third.named, {"discard": True}:
        with refused("Busy", f"the {owner}'s budget of 2 stages", retry=True):
            supervisor.run(["true"], workspace=workspace, uid=USER, **fields)
    first.out("true")
    if owner == "tenant":
        Stage(supervisor, workspace, USER, tenant="default2").out("true")
    second.call("DiscardStage")
    third.out("true")


def test_a_budget_bounds_the_stages_sizes(start_supervisor, workspace):
    need_loop_devices()
    supervisor = start_supervisor({"callers": [{"tenantBudget": {"disk": "40M"}, "tenantBudgets": {
        "shares": {"stages": 4}}}]})
    first, second, third = (Stage(supervisor, harness.give(workspace, USER), USER) for _ in "123")
    with refused("NotPermitted", "disk budget of 40 MiB"):
        first.sh("true", limits={"diskBytes": 64 * MIB})
    first.out("true", **SMALL)
    assert second.sh("true")["limits"]["diskBytes"] == 24 * MIB
    with refused("Busy", "has 0 MiB left", retry=True):
        third.sh("true")
    first.call("DiscardStage")
    third.out("true", **SMALL)
    shares = Stage(supervisor, workspace, USER, tenant="shares")
    assert shares.sh("true")["limits"]["diskBytes"] == 10 * MIB


@pytest.mark.parametrize("fill", ["cat /dev/zero >>fill", "fallocate -l 1G fill",
                                  "seq 99999 | xargs touch"])
def test_a_stage_cannot_take_the_logs_room(start_supervisor, scratch, workspace, fill):
    need_loop_devices()
    subprocess.run(["/sbin/mkfs.ext4", "-qm0", "-N", "4000", scratch / "disk", "64M"], check=True,
                   capture_output=True)
    state = scratch / "state"
    state.mkdir()
    supervisor = start_supervisor(state_dir=state, wrapper=harness.with_mounts(
        f"mount -o loop {scratch}/disk {state}"))
    greedy = Stage(supervisor, workspace, tenant="greedy")
    receipt = greedy.sh(f"while :; do {fill}; done", id="greedy")
    assert (receipt["outcome"], receipt["denials"]) == ("disk", [{**FULL, "budget": "host"}])
    with refused("Busy", "nearly full", retry=True):
        greedy.sh("true")
    ids = [supervisor.run(["true"], labels={"pad": "x" * 250})["id"] for _ in range(50)]
    assert logged(supervisor) == ["greedy", *ids]
    greedy.call("DiscardStage")
    greedy.out("echo x >file")


def age(stage, seconds):
    os.utime(stage.folder, (time.time() - seconds,) * 2)


def test_unused_stages_expire_only_if_the_operator_says_so(start_supervisor, scratch, workspace):
    with harness.Supervisor(state_dir=scratch / "state") as first:
        old, fresh = Stage(first, workspace), Stage(first, workspace)
        for stage in old, fresh:
            stage.out("echo x >file")
        age(old, 10 * 365 * 86400)
        assert old.listed()
    second = start_supervisor({"stageExpiry": "1h"}, state_dir=scratch / "state")
    wait_until(lambda: stored(second) == [fresh.folder.name], "the old one to expire")


def test_a_stage_in_use_does_not_expire(start_supervisor, workspace):
    supervisor = start_supervisor({"stageExpiry": "200ms"})
    used, unused = Stage(supervisor, workspace), Stage(supervisor, workspace)
    with used.session() as session:
        session.out("echo x >file")
        used.checkpoint()
        unused.out("true")
        wait_until(lambda: stored(supervisor) == [used.folder.name], "the other to expire")
        assert session.out("cat file") == "x"
    wait_until(lambda: not stored(supervisor), "it to expire")


@pytest.mark.parametrize("fields", [{}, SMALL], ids=["folder", "image"])
def test_a_stage_outlasts_a_supervisor_that_dies_in_a_call(start_supervisor, scratch, workspace,
                                                           fields):
    need_loop_devices()
    first = start_supervisor(state_dir=scratch / "state")
    (workspace / "file").write_text("old\n")
    stage = Stage(first, workspace)
    stage.start("echo new >file; echo ready; sleep 600", **fields).expect(b"ready")
    first.start(["sh", "-c", "echo x >lost; echo ready; sleep 600"], workspace=workspace,
                discard=True, **fields).expect(b"ready")
    first.kill()
    wait_until(lambda: not loop_devices(first), "the devices to go")
    stage.supervisor = start_supervisor(state_dir=scratch / "state")
    assert stage.out("cat file") == "new"
    assert stage.commit() == CLEAN
    wait_until(lambda: stage.listed() and stored(stage.supervisor) == [stage.folder.name])


@pytest.mark.parametrize("info, saying", [
    (b"tooljail stage 2\0/new\0", 'format "tooljail stage 2"'),
    (b"", "not whole")])
def test_a_stage_that_cannot_be_read_is_refused_and_kept(users_stage, info, saying):
    users_stage.out("echo x >file")
    (users_stage.folder / "info").write_bytes(info)
    for attempt in lambda: users_stage.sh("true"), users_stage.commit:
        with refused("InvalidRequest", saying):
            attempt()
    assert users_stage.listed() and (users_stage.folder / "data/0/file").exists()
    users_stage.call("DiscardStage")
    assert not users_stage.folder.exists()


def test_a_stage_of_format_1_opens(start_supervisor, scratch, workspace):
    """format-1.tar.gz was made by these calls, with a checkpoint between them:

        echo tool >edit; mv src lib; echo x >.envrc
        rm gone; rm -r lib/sub; mkdir lib/sub; echo new >lib/sub/new
    """
    store = scratch / "state/stages"
    store.mkdir(mode=0o700, parents=True)
    archive = Path(__file__).with_name("format-1.tar.gz")
    subprocess.run(["tar", "--xattrs", "--xattrs-include=*", "--numeric-owner", "-xf", archive,
                    "-C", store], check=True)
    stage = Stage(start_supervisor(state_dir=store.parent), harness.give(workspace, USER), USER,
                  "first")
    info = stage.folder / "info"
    info.write_bytes(info.read_bytes().replace(b"/workspace\0", bytes(workspace) + b"\0"))
    stage.on_host("mkdir -p src/sub; echo old | tee edit gone src/a src/sub/b")
    assert stage.listed()["checkpoints"] == 1
    assert stage.diff() == {".envrc": "added", "edit": "modified", "gone": "deleted",
                            "lib/a": "added", "lib/sub/new": "added", "src/a": "deleted",
                            "src/sub/b": "deleted"}
    # This workspace is newer than the stage, as its notes show.
    assert stage.commit() == ([], ["edit", "gone", "src/a", "src/sub/b"])
    assert stage.sh("true")["stage"]["pending"] == 7
    stage.rollback(1)
    assert stage.commit(overwrite=["."]) == ([".envrc"], [])
    assert set(tree(workspace)) == {"edit", "gone", "lib", "lib/a", "lib/sub", "lib/sub/b"}
