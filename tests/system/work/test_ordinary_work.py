"""Ordinary work simply works under the default policy, for root and for an ordinary caller."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import USER, give, output

SCRIPTS = [json.loads(line)
           for line in Path(__file__).with_name("ordinary-work.jsonl").read_text().splitlines()]
AUTHOR = {"GIT_AUTHOR_NAME": "t", "GIT_AUTHOR_EMAIL": "t@example.invalid",
          "GIT_COMMITTER_NAME": "t", "GIT_COMMITTER_EMAIL": "t@example.invalid"}


def on_host(script, folder, uid):
    env = {"PATH": os.defpath, "HOME": str(folder), **AUTHOR}
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=env, text=True,
                                   user=uid, group=uid, extra_groups=[])


def make_repository(folder, uid):
    on_host("git init -qb main .; echo one >f; git add f; git commit -qm first", folder, uid)


@pytest.mark.parametrize("case", SCRIPTS, ids=lambda case: case["name"])
def test_script_gives_its_exact_output(supervisor, workspace, uid, case):
    receipt = supervisor.sh(case["script"], workspace=workspace, uid=uid)
    assert output(receipt) == case["stdout"], receipt
    assert receipt["hints"] == []


def test_git_works_in_a_repository_made_beforehand(supervisor, workspace, uid):
    make_repository(workspace, uid)
    receipt = supervisor.sh(
        "echo two >f && git status --short && git stash -q && git stash pop -q &&"
        "git switch -qc side && git commit -qam second && git gc -q",
        workspace=workspace, uid=uid, env=AUTHOR)
    assert output(receipt) == " M f\n"
    assert receipt["warnings"] == receipt["hints"] == []
    assert on_host("git fsck >&2; git log --format=%s", workspace, uid) == "second\nfirst\n"
    assert {path.lstat().st_uid for path in workspace.rglob("*")} == {uid or 0}


@pytest.mark.parametrize("policy", ["readonly", "strict"])
def test_git_reads_a_repository_under_the_read_only_policies(supervisor, workspace, uid, policy):
    make_repository(workspace, uid)
    (workspace / "f").write_text("two\n")
    receipt = supervisor.sh("git status --short && git log --format=%s",
                            workspace=workspace, uid=uid, policy=policy)
    assert output(receipt) == " M f\nfirst\n"


@pytest.mark.parametrize("argv", [["python3", "-c", "import asyncio, getpass; getpass.getuser();"
                                   "asyncio.run(asyncio.sleep(0)); print(1)"],
                                  ["node", "-p", "require('child_process').execSync('printf 1')"
                                   ".toString()"],
                                  ["bash", "-c", "ls -l /etc/passwd | wc -l"]],
                         ids=lambda argv: argv[0])
def test_interpreters_start_under_strict(supervisor, workspace, argv):
    assert output(supervisor.run(argv, workspace=workspace, policy="strict")) == "1\n"


def test_git_commits_in_a_worktree_whose_repository_is_granted(supervisor, workspace, uid):
    main, side = workspace / "main", workspace / "side"
    on_host("mkdir main", workspace, uid)
    make_repository(main, uid)
    on_host("git worktree add -q ../side", main, uid)
    output(supervisor.sh("echo two >f && git commit -qam second",
                         workspace=side, write=[main / ".git"], uid=uid, env=AUTHOR))
    assert on_host("git log --format=%s side", main, uid) == "second\nfirst\n"


def test_git_adds_a_worktree(supervisor, workspace, uid):
    make_repository(workspace, uid)
    receipt = supervisor.sh("git worktree add -q side && cat side/f", workspace=workspace, uid=uid)
    assert output(receipt) == "one\n"


@pytest.mark.guest
def test_root_works_in_another_users_repository(supervisor, workspace):
    make_repository(give(workspace, USER), USER)
    output(supervisor.sh("git commit -qm second --allow-empty", workspace=workspace, env=AUTHOR))
    assert {path.lstat().st_uid for path in workspace.rglob("*")} == {USER}


@pytest.mark.parametrize("name", ["mes données d'été", "作業 🌱", "-a,b:c\\d#$e", "two\nlines"])
def test_workspace_may_have_any_name(supervisor, workspace, uid, name):
    folder = workspace / name
    (folder / name).mkdir(parents=True)
    make_repository(give(folder, uid or 0), uid)
    receipt = supervisor.sh("pwd && git log --format=%s", workspace=folder, cwd=name, uid=uid)
    assert output(receipt) == f"{folder / name}\nfirst\n"


def test_lasting_home_keeps_files_between_calls(supervisor, scratch, workspace, uid):
    home = scratch / "home"
    home.mkdir()
    give(home, uid or 0)
    output(supervisor.sh('echo kept >"$HOME/note"', workspace=workspace, home=home, uid=uid))
    assert output(supervisor.sh('cat "$HOME/note"', home=home, uid=uid)) == "kept\n"
    assert (home / "note").stat().st_uid == (uid or 0)
