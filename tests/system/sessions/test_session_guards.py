"""Protected and hidden paths stay guarded while the host changes them."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import harness
import meddling
from harness import wait_until
from meddling import replace
from sessions_support import Session, init_of
from tenants_support import own_policy

APPEND = 'echo evil >>"$1"'


def git(workspace, *args):
    subprocess.run(["git", "-C", workspace, *args], check=True, capture_output=True)


def move_aside(path, text):
    path.rename(path.with_name("backup"))
    path.write_text(text)


def remove_first(path, text):
    path.unlink()
    path.write_text(text)


def link_elsewhere(path, text):
    (path.parent / "real").write_text(text)
    path.unlink()
    path.symlink_to("real")


WAYS = pytest.mark.parametrize("save", [replace, move_aside, remove_first, link_elsewhere])


def warnings(receipt):
    return [warning for warning in receipt["warnings"] if "path" in warning]


@pytest.mark.guest
def test_git_on_the_host_replaces_its_configuration_again_and_again(supervisor, workspace):
    git(workspace, "init")
    with Session(supervisor, workspace=workspace) as session:
        for number in range(10):
            git(workspace, "config", "test.number", str(number))
            receipt = session.sh("git config test.number; echo evil >>.git/config")
            assert (receipt["stdout"]["text"], receipt["exitCode"]) == (f"{number}\n", 0)
            assert "held back: test.evil" in receipt["warnings"][0]
        assert session.sh("mv .git .old")["exitCode"] == 1
        assert session.sh(APPEND, ".git/description")["exitCode"] == 0
    assert "evil" not in (workspace / ".git/config").read_text()


@WAYS
@pytest.mark.parametrize("at", [None, "/workspace"])
def test_a_protected_file_that_an_editor_saves_stays_protected(supervisor, workspace, save, at):
    for name in (".envrc", "plain"):
        (workspace / name).write_text("old\n")
    with Session(supervisor, workspace=workspace, workspaceAt=at) as session:
        for name, status in (("plain", 0), (".envrc", 2)):
            save(workspace / name, "new\n")
            assert session.sh(APPEND, name)["exitCode"] == status
        assert session.sh("rm .envrc")["exitCode"] == 1
        assert session.out("cat .envrc") == "new"


@WAYS
def test_a_hidden_file_that_the_host_replaces_stays_hidden(supervisor, workspace, uid, save):
    for name in (".netrc", "plain"):
        (workspace / name).write_text("old\n")
    with Session(supervisor, uid, workspace=workspace) as session:
        for name, text in (("plain", "secret\n"), (".netrc", "")):
            save(workspace / name, "secret\n")
            assert session.sh('cat "$1"', name)["stdout"]["text"] == text
        assert session.listed()["state"] == "idle"


@pytest.mark.guest
def test_a_guard_comes_back_while_a_command_runs(supervisor, workspace):
    """With no command between, whose start would put it back too."""
    (workspace / ".envrc").write_text("old\n")
    (workspace / ".netrc").write_text("old\n")
    script = ("echo up; until grep -q new .envrc; do sleep 0.01; done; "
              "while [ -w .envrc ] || [ -r .netrc ]; do sleep 0.01; done; echo back")
    with Session(supervisor, workspace=workspace) as session:
        with session.start(["sh", "-c", script]) as stream:
            stream.expect(b"up")
            replace(workspace / ".netrc", "new\n")
            move_aside(workspace / ".envrc", "new\n")
            stream.expect(b"back")
            told = warnings(stream.finish())
        assert stream.receipt["outcome"] == "exited"
        assert ["outside the jail" in warning for warning in told] == [True, True]
        assert warnings(session.run(["true"])) == []


def test_a_change_while_nothing_runs_needs_no_warning(supervisor, workspace):
    (workspace / ".envrc").write_text("old\n")
    with Session(supervisor, workspace=workspace) as session:
        replace(workspace / ".envrc", "new\n")
        assert warnings(session.run(["true"])) == [] and warnings(session.close()) == []


def test_paths_that_the_host_makes_later_are_guarded(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as session:
        for _ in range(2):
            git(workspace, "init")
            (workspace / ".cargo").mkdir()
            for name in ("credentials.toml", "config.toml"):
                (workspace / ".cargo" / name).write_text("secret")
            assert session.sh("touch .git/hooks/pre-commit")["exitCode"] == 1
            assert session.sh("mv .git .old || mv .cargo .old")["exitCode"] == 1
            assert session.sh("cat .cargo/credentials.toml")["exitCode"] == 1
            assert session.out("touch .git/other; cat .cargo/config.toml") == "secret"
            shutil.rmtree(workspace / ".git")
            shutil.rmtree(workspace / ".cargo")


def test_a_repository_that_a_command_makes_is_guarded_from_the_next(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as session:
        receipt = session.sh("git init -q && touch .git/hooks/x.sample")
        assert (receipt["exitCode"], receipt["warnings"]) == (0, [])
        assert session.sh("touch .git/hooks/x.sample")["exitCode"] == 1


@pytest.mark.parametrize("grant, folder", [("read", "home"), ("write", "workspace/inner")])
def test_secrets_in_other_grants_and_behind_links_stay_hidden(supervisor, workspace, grant, folder):
    home = workspace.parent / folder
    (home / "dotfiles/aws").mkdir(parents=True)
    (home / ".aws").symlink_to("dotfiles/aws")
    with Session(supervisor, workspace=workspace, **{grant: [home]}) as session:
        (home / ".aws").unlink()
        for name in (".aws", ".ssh", "open"):
            (home / name).mkdir()
            (home / name / "key").write_text(name)
        assert session.out("cat .aws/key .ssh/key open/key; true", cwd=home) == "open"


@pytest.mark.parametrize("grant", ["read", "write"])
@pytest.mark.parametrize("at, named", [("/workspace", "inner"), (None, "inner/../inner")])
def test_a_hidden_link_in_an_inner_grant_is_guarded_under_any_name(supervisor, workspace, grant, at,
                                                                   named):
    (workspace / "inner").mkdir()
    (workspace / "inner/.netrc").symlink_to("elsewhere")
    with Session(supervisor, workspace=workspace, workspaceAt=at,
                 **{grant: [f"{workspace}/{named}"]}) as session:
        for name in (".netrc", "open"):
            replace(workspace / "inner" / name, name)
        assert session.out("cat inner/.netrc inner/open; true") == "open"


def test_links_that_a_command_plants_do_not_take_the_workspace_away(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as session:
        receipt = session.sh("ln -s . .ssh; ln -s .. .idea; ln -s /usr .aws; ln -s .zed .zed; "
                             "ln -s /proc/1/root/etc .gnupg; ln -s /tmp .vscode")
        assert len(warnings(receipt)) > 0
        assert session.out("echo fine | tee file /tmp/file; ls /usr/bin/sh") == "fine\n/usr/bin/sh"


def test_a_folder_that_cannot_be_watched_is_still_guarded(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as session:
        session.out("mkdir -m 311 .git .cargo")
        assert warnings(session.sh("mkdir .git/hooks")) != []
        (workspace / ".git/hooks").mkdir()
        assert "Read-only" in session.sh("touch .git/hooks/pre-commit")["stderr"]["text"]
        script = ("echo up; until [ -e .cargo/credentials.toml ]; do sleep 0.01; done; "
                  "while [ -r .cargo/credentials.toml ]; do sleep 0.01; done; echo hidden")
        with session.start(["sh", "-c", script]) as stream:
            stream.expect(b"up")
            (workspace / ".cargo/credentials.toml").write_text("secret")
            stream.expect(b"hidden")


def test_a_closed_folder_cannot_be_opened_by_the_next_command(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as session:
        receipt = session.sh("mkdir -p .git/hooks plain; chmod 0 .git plain")
        assert any(".git/hooks" in warning for warning in warnings(receipt))
        for name, status in ((".git", 1), ("plain", 0)):
            assert session.run(["chmod", "755", name])["exitCode"] == status


def test_a_process_that_stays_in_a_closed_folder_is_held_too(supervisor, workspace):
    git(workspace, "init")
    with Session(supervisor, workspace=workspace) as session:
        session.sh("cd .git; chmod 0 .; (until [ -e /tmp/open ]; do sleep 0.01; done; "
                   "chmod 755 /proc/self/cwd; >/tmp/opened; "
                   "until [ -e /tmp/go ]; do sleep 0.01; done; "
                   "echo evil | tee -a config description; >/tmp/done) &")
        session.run(["touch", "/tmp/open"])
        session.await_file("/tmp/opened")
        git(workspace, "config", "test.key", "value")
        session.run(["touch", "/tmp/go"])
        session.await_file("/tmp/done")
    assert "evil" in (workspace / ".git/description").read_text()
    assert "evil" not in (workspace / ".git/config").read_text()


def test_a_process_that_was_in_a_folder_before_its_pin_is_held_too(supervisor, workspace):
    (workspace / ".cargo").mkdir()
    secret = workspace / ".cargo/credentials.toml"
    with Session(supervisor, workspace=workspace) as session:
        session.sh("cd .cargo; (until [ -e /tmp/go ]; do sleep 0.01; done; "
                   "cat credentials.toml other >/tmp/read; mv /tmp/read /tmp/done) &")
        for text in ("first", "second"):
            replace(secret, text)
            replace(secret.with_name("other"), "open")
            session.run(["true"])
        session.run(["touch", "/tmp/go"])
        session.await_file("/tmp/done")
        assert session.out("cat /tmp/done") == "open"


def test_what_is_taken_away_while_a_guard_is_lifted_gets_a_warning(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0})
    (workspace / ".netrc").write_text("old")
    with Session(supervisor, workspace=workspace) as session:
        session.sh("until mv .netrc loot 2>/dev/null; do sleep 0.01; done &")
        with meddling.stopped(init_of(supervisor)):
            replace(workspace / ".netrc", "secret")
            wait_until((workspace / "loot").exists, "the process to win its race")
        [warning] = warnings(session.run(["true"]))
        assert ".netrc was replaced or removed" in warning


def test_folders_that_are_moved_away_are_no_longer_watched(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0})
    with Session(supervisor, workspace=workspace) as session:
        for number in range(20):
            session.out(f"test ! -d .git || mv .git old-{number}; mkdir .git")
        watches = 0
        for note in Path(f"/proc/{init_of(supervisor)}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):  # it was the next job's
                watches += note.read_text().count("inotify wd")
        assert watches == 2


def test_a_busy_folder_does_not_hold_commands_up(supervisor, workspace):
    (workspace / ".envrc").write_text("old\n")
    with Session(supervisor, workspace=workspace) as session:
        session.sh("mkdir .cargo; while :; do >a; chmod 755 .cargo; rm a; done &")
        wait_until((workspace / ".cargo").exists, "the loop")
        for _ in range(20):
            replace(workspace / ".envrc", "new\n")
            assert session.sh(APPEND, ".envrc")["exitCode"] == 2


@pytest.mark.parametrize("depth, outcome", [(2, "closed"), (50, "interrupted")])
def test_links_that_take_too_many_mounts_end_the_session(supervisor, workspace, depth, outcome):
    names = [f"guarded-{number}" for number in range(48)]
    for name in names:
        (workspace / f"to-{name}" / ("a/" * depth)).mkdir(parents=True)
    session = Session(supervisor, workspace=workspace, policyFiles=own_policy(protect=names))
    for name in names:
        (workspace / name).symlink_to(f"to-{name}/" + "a/" * depth)
    if outcome == "closed":
        session.close()
    assert session.await_end()["outcome"] == outcome


def test_a_session_ends_when_it_can_no_longer_guard(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0})
    session = Session(supervisor, workspace=workspace)
    call = session.detach("sleep 600")
    init = init_of(supervisor)
    with open(f"/proc/{init}/task/{init}/children") as children:
        [keeper] = [pid for pid in map(int, children.read().split())
                    if int(harness.status(pid)["CapPrm"], 16)]
    assert int(harness.status(keeper)["CapPrm"], 16) == 1 << 21 | 1 << 3  # SYS_ADMIN, FOWNER
    os.kill(keeper, 9)
    assert session.await_end()["outcome"] == "interrupted"
    assert supervisor.call("GetReceipt", id=call)["receipt"]["outcome"] == "interrupted"
