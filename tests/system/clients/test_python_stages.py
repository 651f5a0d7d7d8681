"""Stages, caches and the disk limit through client/python, blocking and with asyncio."""

import os
import random
import subprocess
import uuid

import pytest

import harness
from clients_support import KINDS, client_of, tooljail
from harness import MIB


@pytest.fixture(params=KINDS)
def client(request, supervisor):
    with client_of(request.param, supervisor.socket) as client:
        yield client


@pytest.fixture
def name():
    return str(uuid.uuid4())


@pytest.fixture
def sh(client, workspace):
    return lambda script, **options: client.run(["sh", "-ec", script], workspace=workspace,
                                                **options)


def listed(changes):
    return sorted((change.path, change.change) for change in changes)


def test_a_stage_is_seen_and_then_committed(client, sh, name, workspace):
    for file in ["edited", "removed"]:
        (workspace / file).write_text("old\n")
    receipt = sh("echo new | tee edited made; rm removed", stage=name).check()
    assert receipt.stage == tooljail.Staged(name, 1, 1, 1, protected=0, pending=3)
    assert (workspace / "edited").read_text() == "old\n"
    stage = client.stage(name)
    assert listed(stage.diff()) == [("edited", "modified"), ("made", "added"),
                                    ("removed", "deleted")]
    assert tooljail.Change("made", None, "added", False, "file", 4, 0o644, False) in stage.diff()
    result = stage.commit()
    assert result.ok and result == tooljail.CommitResult(3, 0, [], 0, [])
    assert {file.name: file.read_text() for file in workspace.iterdir()} == {
        "edited": "new\n", "made": "new\n"}
    assert (stage.diff(), stage.patch()) == ([], b"")


def test_a_stage_is_its_tenants_until_it_is_discarded(client, sh, name, workspace):
    sh("touch made", stage=name, tenant=name).check()
    [info] = client.stages(tenant=name)
    assert (info.name, info.workspace, info.in_use, info.disk_bytes) == (
        name, str(workspace), False, None)
    assert name in [other.name for other in client.stages()]
    for stranger in [client.stage(name), client.stage(name, tenant=name, caller_uid=harness.USER)]:
        with pytest.raises(tooljail.NoSuchStage):
            stranger.diff()
    client.stage(name, tenant=name).discard()
    assert client.stages(tenant=name) == [] and not (workspace / "made").exists()
    with pytest.raises(tooljail.NoSuchStage):
        client.stage(name, tenant=name).commit()


def test_held_paths_and_conflicts_are_results(client, sh, name, workspace):
    (workspace / "both").write_text("old")
    sh("mkdir .vscode; echo tool | tee both .vscode/tasks.json", stage=name).check()
    (workspace / "both").write_text("the host's")
    stage = client.stage(name)
    result = stage.commit()
    assert (result.ok, result.applied, result.conflict_count) == (False, 0, 1)
    assert [(change.path, change.conflict) for change in result.conflicts] == [("both", True)]
    result = stage.commit(overwrite=["both"])
    assert (result.ok, result.applied, result.held_count) == (False, 1, 1)
    assert [(change.path, change.protected) for change in result.held] == [
        (".vscode/tasks.json", True)]
    with pytest.raises(TypeError):
        stage.commit(allow=".vscode")  # its first letter would allow everything
    assert stage.commit(allow=[".vscode"]).ok
    assert (workspace / ".vscode/tasks.json").read_text() == "tool\n"


def test_a_path_that_is_not_text_is_usable(client, sh, name, workspace):
    sh(r"echo x | tee é $(printf 'a\377')", stage=name).check()
    paths = sorted(change.path_bytes for change in client.stage(name).diff())
    assert paths == [b"a\xff", "é".encode()]
    assert client.stage(name).commit().ok
    assert [(workspace / os.fsdecode(path)).read_text() for path in paths] == ["x\n"] * 2


def test_a_diff_may_be_larger_than_one_reply(client, sh, name):
    folder = "/".join(["f" * 250] * 12)
    sh(f"mkdir -p {folder}; cd {folder}; seq 6000 | xargs touch", stage=name).check()
    assert sorted(change.path for change in client.stage(name).diff()) == sorted(
        f"{folder}/{number}" for number in range(1, 6001))


def test_git_applies_the_patch(client, sh, name, workspace):
    data = random.Random(1).randbytes(2 * MIB)
    sh(r"cat > binary; printf '\033[1m\n' > bold", stage=name, input=data).check()
    stage = client.stage(name)
    with pytest.raises(tooljail.FileFailed, match="max_bytes"):
        stage.patch(max_bytes=1000)
    assert b"+\033[1m\n" in stage.patch(raw=True) and b"\033" not in stage.patch()
    subprocess.run(["git", "apply"], input=stage.patch(), cwd=workspace, check=True)
    assert (workspace / "binary").read_bytes() == data


def test_discarded_writes_and_caches_leave_nothing(sh, scratch, workspace):
    cache = scratch / "cache"
    cache.mkdir()
    (cache / "entry").write_text("kept")
    receipt = sh(f"cat {cache}/entry; echo x > {cache}/entry; touch made", discard=True,
                 cache=[cache]).check()
    assert (receipt.stdout.text, receipt.stage.name) == ("kept", None)
    assert (cache / "entry").read_text() == "kept" and not list(workspace.iterdir())
    assert sh("true").stage is None
    with pytest.raises(TypeError):
        sh("true", cache=str(cache))
    for mistake in [{"stage": ""}, {"stage": "a", "discard": True}]:
        with pytest.raises(tooljail.InvalidRequest):
            sh("touch made", **mistake)


def test_a_stage_has_a_size(client, sh, name):
    receipt = sh("head -c 64M /dev/zero > big", stage=name, tenant=name, disk_bytes=16 * MIB)
    assert (receipt.enforced.disk, receipt.limits.disk_bytes) == ("image", 16 * MIB)
    assert not receipt.ok and [denial.target for denial in receipt.denials] == ["disk"]
    assert [info.disk_bytes for info in client.stages(tenant=name)] == [16 * MIB]
    client.stage(name, tenant=name).discard()


def test_without_a_stage_the_disk_limit_ends_the_call(sh):
    receipt = sh("for n in $(seq 32); do head -c 1M /dev/zero > $n; done; sleep 600",
                 disk_bytes=4 * MIB, timeout=harness.TIMEOUT / 2)
    assert (receipt.outcome, receipt.enforced.disk) == ("disk", "watchdog")


def test_a_session_has_its_stage(client, name, workspace):
    with client.session(workspace=workspace, stage=name, tenant=name) as session:
        session.files.write("made", "x")
        assert session.stage.name == session.info().stage == name
        assert listed(client.reattach(session.id).stage.diff()) == [("made", "added")]
        with pytest.raises(tooljail.Busy):
            session.stage.discard()
        assert session.stage.commit().ok and (workspace / "made").read_text() == "x"
    session.stage.discard()
    with client.session(workspace=workspace, discard=True) as session:
        assert session.stage is client.reattach(session.id).stage is None


def test_the_shell_keeps_its_place_through_checkpoint_and_rollback(client, name, workspace):
    with client.session(workspace=workspace, workspace_at="/w", stage=name) as session:
        session.sh("mkdir src; cd src; echo good > file; export A=1; sleep 600 &").check()
        server = session.spawn(["sleep", "600"])
        good = session.stage.checkpoint()
        assert not server.wait().ok
        assert session.sh("echo $PWD $A; echo bad > file; export B=2").stdout.text == "/w/src 1\n"
        session.stage.rollback(good)
        assert session.sh("echo $PWD $A $B; cat file").stdout.text == "/w/src 1 2\ngood\n"
        session.stage.rollback(0)
        assert session.sh("touch misplaced").exit_code == 125
        assert session.sh("echo $PWD $A; ls").stdout.text == "/w 1\n"
        with pytest.raises(tooljail.InvalidRequest):
            session.stage.rollback(good)
