"""In a workspace of many folders, repeated calls and sessions look only where inotify says to."""

import contextlib
import subprocess
from pathlib import Path

import pytest

import git_support
from git_support import warned
from harness import output, wait_until

HIDE = {"hide": ["**/.env"]}
# 20,000 events, where the queue holds 16,384. Two names take turns, since equal events are merged.
OVERFLOW = "yes a/1/x a/1/y | head -n 10000 | xargs touch; rm a/1/x a/1/y"


@pytest.fixture
def place(start_supervisor, scratch, workspace):
    place = git_support.Place(start_supervisor({"standby": "1min"}), scratch, workspace)
    place.host("new .; for i in $(seq 20); do mkdir -p a/$i; done")
    return place


def is_watched(place):
    wanted = f"ino:{(place.workspace / 'a/20').stat().st_ino:x} "
    for pid in place.supervisor.children():
        with contextlib.suppress(OSError):  # it is going away
            if any(wanted in file.read_text() for file in Path(f"/proc/{pid}/fdinfo").iterdir()):
                return True
    return False


def settle(place, jail):
    wait_until(lambda: jail.out("true") == "" and is_watched(place), "a watch")


class Repeated:
    def __init__(self, via, **fields):
        self.via, self.fields = via, fields

    def sh(self, script):
        return self.via.run(["sh", "-c", script], **self.fields)

    def out(self, script):
        return output(self.sh(script)).strip()


@pytest.fixture(params=["call", "session"])
def watched(request, place):
    """Gives a way to run scripts with these fields, once a watch has begun."""
    def begin(**fields):
        jail = (stack.enter_context(place.session(**fields)) if request.param == "session"
                else Repeated(place.supervisor, **place.fields(**fields)))
        settle(place, jail)
        return jail
    with contextlib.ExitStack() as stack:
        yield begin


@pytest.mark.parametrize("fields", [{}, {"workspaceAt": "/w"}], ids=str)
@pytest.mark.parametrize("prepare, folder", [
    ("true", "a/7"), ("true", "a/new"), ("rmdir a/7", "a/8"), ("mv a/7 a/moved", "a/moved"),
    (OVERFLOW, "a/7")],
    ids=["old", "new", "removed", "moved", "overflow"])
def test_what_a_command_makes_is_found(watched, prepare, folder, fields):
    receipt = watched(**fields).sh(f"{prepare}; git init -q {folder}; touch {folder}/.git/hooks/x")
    assert f"{folder}/.git/hooks " in warned(receipt)


def test_folder_that_is_made_anew_is_watched_anew(watched):
    jail = watched()
    for script in ["rmdir a/7; mkdir a/7", "true", "true"]:
        jail.out(script)
    assert "moved aside" in warned(jail.sh("git init -q a/7; touch a/7/.git/hooks/x"))


def test_what_the_host_makes_is_found(place, watched):
    jail = watched(**HIDE)
    place.host("new a/7; echo secret >a/9/.env")
    receipt = jail.sh("cat a/9/.env; touch a/7/.git/hooks/x")
    assert (receipt["stdout"]["text"], receipt["exitCode"], receipt["warnings"]) == ("", 1, [])


def test_mount_that_the_host_adds_during_a_call_is_searched(place):
    (place.home / ".env").write_text("secret")
    with place.supervisor.connect(mounts="true") as caller:
        jail = Repeated(caller, workspace=place.workspace, **HIDE)
        settle(place, jail)
        call = caller.start(["sh", "-c", "echo ready; cat"], stdin={"stream": True}, **jail.fields)
        call.expect(b"ready")
        subprocess.run(["nsenter", "-m", "-t", str(caller.caller.pid), "mount", "--bind",
                        place.home, place.workspace / "a/7"], check=True)
        place.supervisor.call("Input", id=call.id, close=True)
        call.finish()
        wait_until(place.supervisor.processes, "the next standby")
        assert jail.out("ls -A a/7; cat a/7/.env; true") == ".env"


@pytest.mark.parametrize("folder", ["a/7", "b"])
def test_folder_that_is_replaced_while_in_use_is_searched(place, watched, folder):
    """The kernel tells a folder's watch of its removal only when the last user has let go."""
    place.host("mkdir b")
    jail = watched()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=place.workspace / folder):
        receipt = jail.sh(f"rmdir {folder}; git init -q {folder}; touch {folder}/.git/hooks/x")
    assert f"{folder}/.git/hooks " in warned(receipt)


def test_folder_that_another_is_moved_onto_is_searched(place, watched):
    place.host("mkdir -p a/1/new")
    jail = watched()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=place.workspace / "a/7"):
        receipt = jail.sh("mv -T a/1/new a/7; git init -q a/7; touch a/7/.git/hooks/x")
    assert "a/7/.git/hooks " in warned(receipt)
