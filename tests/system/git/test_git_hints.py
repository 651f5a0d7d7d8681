"""Hints say why git was hindered, and their remedies work."""

import shlex

import pytest

import cli_support
import git_support
from harness import USER, output

place, either = git_support.place, git_support.either
WORKTREE = "new main; git -C main worktree add -q ../side"
SUBMODULE = ("new $TOP/lib; new .; git -c protocol.file.allow=always submodule add -q $TOP/lib lib;"
             "git commit -qm lib")
COMMIT = "git commit -q --allow-empty -m second"


def command_line(place):
    place.home.rmdir()
    caller = cli_support.Caller(place.supervisor.socket, place.top, place.workspace)
    caller.become(place.uid)
    return caller


def every_way(place, script, folder, flags=(), **fields):
    """The one hint from the wire and from the command line, in a call or in a session."""
    caller, folder = command_line(place), place.workspace / folder
    flags = ["--workspace", folder, *flags]
    if place.in_session:
        with caller.session(*flags) as session:
            done = caller.sh(script, "--session", session)
    else:
        done = caller.sh(script, *flags)
    [wire] = place.sh(script, workspace=folder, **fields)["hints"]
    assert done.stderr.count("tooljail: ") == 1 and done.stderr.endswith(f"tooljail: {wire}\n")
    return wire


@pytest.mark.parametrize("setup, folder, flags, fields, words", [
    ("new .; mkdir sub", "sub", [], {}, "--workspace {ws} --cwd sub"),
    (f"{WORKTREE}; mv side moved", "moved", [], {}, "git worktree repair"),
    ("git init -q --separate-git-dir $TOP/gd", ".", [], {}, "--write {top}/gd"),
    (SUBMODULE, "lib", ["--workspace-at", "/w"], {"workspaceAt": "/w"}, "--workspace-at"),
    (WORKTREE, "side", ["--stage", "a"], {"stage": "b"}, "{ws}/main/.git is read-only"),
], ids=["subfolder", "unlinked", "separate", "moved", "staged"])
def test_a_gap_is_explained(start_supervisor, either, setup, folder, flags, fields, words):
    if "stage" in fields:
        either.supervisor = start_supervisor()
    either.host(setup)
    hint = every_way(either, COMMIT, folder, flags, **fields)
    assert words.format(ws=either.workspace, top=either.top) in hint


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("may_read", [False, True])
def test_a_ceiling_is_explained(start_supervisor, scratch, workspace, in_session, may_read):
    ceiling = {"user": USER, "write": [workspace / "side"], "read": [workspace] * may_read}
    place = git_support.Place(start_supervisor({"callers": [ceiling]}), scratch, workspace, USER,
                              in_session)
    place.host(WORKTREE)
    assert f"{workspace}/main/.git lies outside what you may" in every_way(place, COMMIT, "side")


@pytest.mark.parametrize("setup, script, flag", [
    ("new .; mkdir h; touch h/x; git config core.hooksPath h", "echo '#' >>h/x", "--write"),
    ("new .; touch more; git config include.path ../more", "echo '#' >>more", "--write"),
    (SUBMODULE, "echo '#' >.git/modules/lib/hooks/x", "--write"),
    (SUBMODULE, "git rm -qf lib", "--policy"),
    ("new .; new nested", "rm -rf nested", "--policy"),
    ("new .; git worktree add -q side", "git worktree remove side", "--policy"),
    ("git init -q --separate-git-dir $TOP/gd", COMMIT, "--write"),
    ("new .; mv .git $TOP/gd; ln -s $TOP/gd .git", COMMIT, "--write"),
    ("new $TOP/up; git clone -q --shared $TOP/up .", "git log", "--read"),
    ("new .; git init -q --bare $TOP/up; git remote add o $TOP/up", "git push -q o main",
     "--write"),
], ids=["hooks-path", "include", "submodule-hook", "rm-submodule", "rm-nested", "rm-worktree",
        "separate", "link", "alternates", "push"])
def test_the_first_flag_of_the_hint_helps(place, setup, script, flag):
    place.host(setup)
    caller = command_line(place)
    done = caller.sh(script)
    hint = next(line for line in done.stderr.splitlines() if line.startswith("tooljail: "))
    flags = shlex.split(hint[hint.index(" --"):].split(",")[0])[:2]
    assert done.returncode != 0 and flags[0] == flag
    done = caller.sh(script, *flags)
    assert done.returncode == 0, done.stderr


def test_deinit_is_explained_although_it_succeeds(place):
    place.host(SUBMODULE)
    script = "git submodule deinit -f lib"
    [hint] = place.sh(script)["hints"]
    assert "--policy agent" in hint and (place.workspace / "lib/.git").exists()
    assert place.sh(script, policy="agent")["hints"] == []
    assert not (place.workspace / "lib/.git").exists()


def test_a_stage_lets_a_submodule_go(place):
    place.host(SUBMODULE)
    assert output(place.sh("git rm -qf lib && ls", discard=True)) == ""
