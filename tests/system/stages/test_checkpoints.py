"""Checkpoints, rollbacks and commits, of a stage at rest and of a session's."""

import pytest

import harness
import stages_support
from harness import output, wait_until
from renewing import Installed
from sessions_support import Session, cgroups, crash_server, receipt_of
from stages_support import CLEAN, Stage, stored, tree
from tenants_support import refused

stage, users_stage = stages_support.stage, stages_support.users_stage

DOMAINS = """
import ctypes
libc, left = ctypes.CDLL(None), 0
libc.prctl(38, 1, 0, 0, 0)  # no_new_privs
while libc.syscall(446, libc.syscall(444, ctypes.byref(ctypes.c_uint64(1)), 8, 0), 0) == 0:
    left += 1
print(16 - left)
"""


@pytest.mark.guest
def test_a_rollback_brings_back_a_checkpoint(stage):
    stage.on_host("mkdir src; echo host >src/a")
    stage.out("echo one >file")
    assert stage.checkpoint() == 1
    stage.out("echo two >file; mv src lib")
    assert stage.checkpoint() == 2
    stage.out("rm -r ./*")
    assert stage.listed()["checkpoints"] == 2
    for _ in range(2):
        stage.rollback(2)
        assert stage.out("cat file lib/a; rm file") == "two\nhost"
    stage.rollback(1)
    assert stage.out("cat file src/a") == "one\nhost"
    with refused("InvalidRequest", "no checkpoint 2; its last is 1"):
        stage.rollback(2)
    with refused("InvalidRequest", "no checkpoint -1"):
        stage.rollback(-1)
    assert stage.checkpoint() == 2
    stage.rollback(0)
    assert (stage.diff(), stage.listed()["checkpoints"]) == ({}, 0)


@pytest.mark.guest
def test_a_stage_has_a_hundred_checkpoints(users_stage):
    users_stage.out("echo first >file")
    with users_stage.supervisor.connect(users_stage.uid) as caller:
        for _ in range(100):
            caller.call("CheckpointStage", **users_stage.named)
    with refused("InvalidRequest", "at most 100 checkpoints"):
        users_stage.checkpoint()
    assert users_stage.out("echo last >>file; cat file") == "first\nlast"
    assert users_stage.commit() == CLEAN
    assert users_stage.checkpoint() == 1


def test_a_rollback_forgets_what_it_has_undone(users_stage):
    users_stage.on_host("echo old >file")
    users_stage.out("echo tool >file")
    users_stage.rollback(0)
    users_stage.on_host("echo host >file")
    assert users_stage.sh("echo tool >>file")["stage"]["modified"] == 1
    assert users_stage.commit() == CLEAN


@pytest.mark.guest
def test_a_session_goes_on_after_a_checkpoint_a_rollback_and_a_commit(stage):
    stage.on_host("mkdir .ssh; echo SECRET >.ssh/key")
    with stage.session(workspaceAt="/workspace") as session:
        assert session.listed()["stage"] == stage.name
        assert session.sh("echo one >file; echo kept | tee /tmp/t ~/h")["stage"]["added"] == 1
        assert stage.checkpoint() == 1
        assert session.sh("echo two >file")["stage"]["modified"] == 1
        assert stage.patch().endswith(b"+two\n")
        stage.rollback(1)
        assert session.out("cat file /tmp/t ~/h .ssh/key; pwd").split() == [
            "one", "kept", "kept", "/workspace"]
        assert stage.commit() == CLEAN
        session.call("WriteFile", path="file", text="three\n")
        assert (stage.workspace / "file").read_text() == "one\n"
        assert session.close()["stage"]["pending"] == 1
    assert stage.out("cat file") == "three"


def test_the_resident_of_each_overlay_is_under_landlock(users_stage):
    """The kernel lets a process have 16 domains, so a command can count those that it is in."""
    count = ["/usr/bin/python3", "-ISc", DOMAINS]
    assert users_stage.on_host('exec "$@"', *count) == "0"
    with users_stage.session() as session:
        for _ in range(2):
            assert output(session.run(count)) == "1\n"
            users_stage.checkpoint()


def test_a_checkpoint_ends_a_sessions_background_processes(users_stage):
    with users_stage.session(limits={"graceUsec": 200_000}) as session:
        session.out("""(touch /tmp/a; sleep 600) &
            (trap '' TERM; touch /tmp/b; while :; do echo x >>noise; sleep 0.01; done) &""")
        detached = session.detach("sleep 600")
        session.await_file("/tmp/a")
        session.await_file("/tmp/b")
        users_stage.checkpoint()
        receipt = receipt_of(users_stage.supervisor, detached, users_stage.uid)
        assert receipt["outcome"] == "canceled" and "checkpoint" in receipt["message"]
        assert session.out("pgrep -c sleep; true") == "0"
        # A later command can still signal what an earlier one has started.
        assert session.sh(f"kill {session.background('sleep 600')}")["exitCode"] == 0


def test_a_session_has_its_stage_to_itself(users_stage):
    with users_stage.session() as session:
        for attempt in (lambda: users_stage.sh("true"), users_stage.session,
                        lambda: users_stage.call("DiscardStage")):
            with refused("Busy", f'in use by the session "{session.id}"', retry=True):
                attempt()
        with session.start(["sleep", "600"]) as call:
            with refused("Busy", "is running a command", retry=True):
                users_stage.checkpoint()
            users_stage.supervisor.call("Cancel", uid=users_stage.uid, id=call.id)
            assert call.finish()["outcome"] == "canceled"
        assert users_stage.checkpoint() == 1
    users_stage.call("DiscardStage")
    assert not users_stage.listed()


def test_a_rollback_hides_what_it_brings_back(users_stage):
    users_stage.out("mkdir conf; echo SECRET >conf/key")
    users_stage.checkpoint()
    users_stage.out("rm -r conf")
    with users_stage.session(hide=["conf/key"]) as session:
        users_stage.rollback(1)
        assert session.out("mv conf moved; cat */key; ls") == "conf"
        users_stage.rollback(0)
        assert session.out("ls") == ""


def test_a_grant_around_the_workspace_never_shows_the_hosts(users_stage, scratch):
    harness.give(scratch, users_stage.uid)
    with users_stage.session(write=[scratch], workspaceAt="/workspace") as session:
        for name in "ab":
            session.out(f'echo >{name}1; echo >"$1/{name}2"', users_stage.workspace)
            users_stage.checkpoint()
        assert session.out("ls").split() == ["a1", "a2", "b1", "b2"]
    assert tree(users_stage.workspace) == {}


def test_a_staged_session_outlasts_its_server_and_an_upgrade(scratch, workspace):
    with Installed(scratch / "prefix") as supervisor:
        stage = Stage(supervisor, workspace)
        with stage.session() as session:
            session.out("echo one >file")
            crash_server(supervisor)
            assert stage.checkpoint() == 1
            supervisor.upgrade()
            assert session.sh("echo two >file")["stage"]["modified"] == 1
            with refused("Busy", "in use by the session", retry=True):
                stage.sh("true")
            stage.rollback(1)
            assert session.out("cat file") == "one"
        wait_until(lambda: not cgroups(supervisor), "the session's cgroups to go")


def test_a_session_that_discards_leaves_nothing(start_supervisor, workspace):
    supervisor = start_supervisor()
    with Session(supervisor, workspace=workspace, discard=True) as session:
        session.out("echo x >file")
        assert output(session.sh("cat file")) == "x\n"
        assert supervisor.call("ListStages")["stages"] == [] and stored(supervisor)
    assert (tree(workspace), stored(supervisor)) == ({}, [])


def test_an_overlay_that_was_moved_goes_at_a_checkpoint(supervisor, scratch):
    (scratch / "a/work").mkdir(parents=True)
    stage = Stage(supervisor, scratch / "a/work")
    with stage.session(write=[scratch]) as session:
        session.out("echo one >file")
        (scratch / "a").rename(scratch / "b")
        (scratch / "a/work").mkdir(parents=True)
        assert session.out('cat "$1/b/work/file"', scratch) == "one"
        stage.checkpoint()
        session.out('echo two | tee file "$1/b/work/file"', scratch)
        stage.rollback(1)
        assert session.out("cat file") == "one"
