"""A commit that is killed at any point loses nothing, and the next one finishes it."""

import itertools
import os
import re
import signal

import pytest

import harness
from harness import USER
from meddling import injecting
from stages_support import CLEAN, Stage, tree, unjailed
from tenants_support import refused

SETUP = """mkdir a b kind old shut .vscode; echo a >a/file; echo b >b/file; echo k >kind/in
    echo old | tee edit gone file old/x old/y shut/file .vscode/tasks.json; ln gone twin"""
# The two folders change places, so each one's new content lies only where the other's will land.
WORK = """mv a t; mv b a; mv t b; echo new >edit; rm gone twin; mv old moved; rm -r kind file
    echo now >kind; mkdir file; echo in >file/in; ln edit link; chmod 700 moved
    echo new >shut/file; chmod 600 shut"""
HELD = "echo evil >.vscode/tasks.json"


@pytest.fixture(scope="module")
def supervisor():
    """Without spare workers, so that strace follows each from the monitor."""
    with harness.Supervisor({"pool": 0}) as started:
        yield started


def make(supervisor, folder):
    folder.mkdir()
    stage = Stage(supervisor, harness.give(folder, USER), USER)
    stage.on_host(SETUP)
    return stage


def commit_until(stage, call, number):
    """Returns whether the commit was killed, before the clerk's `number`th such call."""
    with injecting(call, f"signal=KILL:when={number}", [stage.supervisor.pid]):
        try:
            stage.commit()
        except harness.Refused as refusal:
            assert "signal 9" in refusal.message
            return True
    return False


@pytest.mark.parametrize("call", ["renameat", "unlinkat", "linkat", "fsync", "sendfile"])
def test_a_killed_commit_is_finished_by_the_next(supervisor, scratch, call):
    model = make(supervisor, scratch / "model")
    model.on_host(WORK)
    for number in itertools.count(1):
        stage = make(supervisor, scratch / f"try-{number}")
        stage.out(f"{WORK}; {HELD}")
        was_killed = commit_until(stage, call, number)
        assert stage.commit() == ([".vscode/tasks.json"], []), number
        assert tree(stage.workspace) == tree(model.workspace), number
        assert stage.out("cat .vscode/tasks.json a/file") == "evil\nb"
        if not was_killed:
            break
    assert number > 1


@pytest.fixture
def half(supervisor, scratch):
    stage = make(supervisor, scratch / "half")
    stage.out("echo new | tee edit file gone")
    assert commit_until(stage, "renameat", 4)
    assert unjailed(stage.workspace, "cat edit file gone").split() == ["new", "old", "old"]
    return stage


def test_a_half_committed_stage_takes_only_a_commit(half):
    for attempt in lambda: half.sh("true"), half.checkpoint, lambda: half.rollback(0):
        with refused("InvalidRequest", "commit it again"):
            attempt()
    assert half.diff() == {"file": "modified", "gone": "modified"}


def test_the_rest_of_a_commit_does_not_overwrite_the_hosts_new_work(half):
    half.on_host("echo host | tee edit gone")
    assert half.commit() == ([], ["gone"])
    assert half.commit(overwrite=["gone"]) == CLEAN
    assert half.on_host("cat edit file gone").split() == ["host", "new", "new"]


def test_a_commit_whose_files_were_cleaned_away_starts_again(half):
    half.on_host("rm .tooljail-*")
    assert half.commit() == CLEAN
    assert half.on_host("cat edit file gone").split() == ["new"] * 3


def test_a_renamed_folder_survives_what_the_host_does_to_a_half_commit(supervisor, scratch):
    stage = make(supervisor, scratch / "renamed")
    stage.out("echo x >0first; mv old zlast")
    assert commit_until(stage, "renameat", 4)
    stage.on_host("test ! -e old; test ! -e zlast; rm 0first")
    assert stage.commit() == ([], ["0first"])
    assert stage.commit(overwrite=["0first"]) == CLEAN
    assert stage.on_host("cat zlast/*").split() == ["old", "old"]


def test_a_file_that_the_host_changes_during_the_commit_stays(supervisor, scratch):
    stage = make(supervisor, scratch / "raced")
    stage.out("echo new | tee edit gone")
    with injecting("renameat", "signal=STOP:when=3", [supervisor.pid]) as log, \
            supervisor.connect(USER) as caller:
        caller.send("CommitStage", stage.named)
        stop = harness.wait_until(lambda: re.search(r"(\d+) +--- stopped", log.read_text()))
        stage.on_host("echo host >gone")
        os.kill(int(stop[1]), signal.SIGCONT)
        with refused("FileFailed", "gone: the host has just changed it"):
            caller.reply()
    assert stage.commit() == ([], ["gone"])
