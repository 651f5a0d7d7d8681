"""Shared by the tests of stages."""

import base64
import contextlib
import itertools
import os
import stat
import subprocess
from pathlib import Path

import pytest

import harness
from harness import output
from sessions_support import Session

_numbers = itertools.count()


class Stage:
    """A stage's name, with the supervisor, the workspace and the caller that go with it."""

    def __init__(self, supervisor, workspace, uid=None, name=None, tenant=None):
        self.supervisor, self.workspace, self.uid = supervisor, workspace, uid
        self.name = name or f"stage-{next(_numbers)}"
        self.named = {"stage": self.name, **({"tenant": tenant} if tenant else {})}
        self.folder = supervisor.state_dir / f"stages/{uid or 0}:{tenant or 'default'}:{self.name}"

    def fields(self, **fields):
        return {"workspace": self.workspace, "uid": self.uid, **self.named, **fields}

    def sh(self, script, *args, **fields):
        return self.supervisor.sh(script, *args, **self.fields(**fields))

    def out(self, script, *args, **fields):
        return output(self.sh(script, *args, **fields)).strip()

    def start(self, script, **fields):
        return self.supervisor.start(["sh", "-c", script], **self.fields(**fields))

    def session(self, **fields):
        return Session(self.supervisor, **self.fields(**fields))

    def call(self, method, **parameters):
        return self.supervisor.call(method, uid=self.uid, **self.named, **parameters)

    def replies(self, method, **parameters):
        with self.supervisor.connect(self.uid) as connection:
            connection.send(method, {**self.named, **parameters}, more=True)
            replies = [connection.receive()]
            while replies[-1].get("continues"):
                replies.append(connection.receive())
        if "error" in replies[-1]:
            raise harness.Refused(replies[-1])
        return [reply["parameters"] for reply in replies]

    def changes(self):
        return [change for reply in self.replies("DiffStage") for change in reply["changes"]]

    def diff(self):
        return {path_of(change): change["change"] for change in self.changes()}

    def protected(self):
        return {change["path"] for change in self.changes() if change["protected"]}

    def patch(self, **parameters):
        return b"".join(map(harness.decode, self.replies("GetStagePatch", **parameters)))

    def commit(self, **parameters):
        """The paths that were held back, and those in conflict."""
        reply = self.call("CommitStage", **parameters)
        return tuple(sorted(map(path_of, reply[key])) for key in ("held", "conflicts"))

    def checkpoint(self):
        return self.call("CheckpointStage")["checkpoint"]

    def rollback(self, number):
        self.call("RollbackStage", checkpoint=number)

    def listed(self):
        stages = self.supervisor.call("ListStages", uid=self.uid)["stages"]
        return next((stage for stage in stages if stage["name"] == self.name), None)

    def on_host(self, script, *args):
        """Runs a script in the workspace as the caller, with no jail."""
        return unjailed(self.workspace, script, *args, uid=self.uid)


CLEAN = ([], [])  # what Stage.commit gives when all has landed


def path_of(change):
    encoded = change.get("pathBase64")
    return os.fsdecode(base64.b64decode(encoded)) if encoded else change["path"]


def unjailed(folder, script, *args, uid=None):
    return subprocess.check_output(["sh", "-ec", script, "sh", *args], cwd=folder, text=True,
                                   user=uid, group=uid, extra_groups=[]).strip()


def tree(folder):
    """Every path below a folder, with its mode and its content or target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = (path.read_bytes() if stat.S_ISREG(mode)
                       else os.readlink(path) if stat.S_ISLNK(mode) else None)
            found[str(path.relative_to(folder))] = (stat.filemode(mode), content)
    return found


def stored(supervisor):
    """The folders of its stages, named or not."""
    return sorted(path.name for path in (supervisor.state_dir / "stages").glob("*"))


def clerks(supervisor):
    found = []
    for procs in harness.matching(supervisor.cgroup, "calls/*/*/*/cgroup.procs"):
        with contextlib.suppress(OSError):  # it is going away
            found += [int(pid) for pid in procs.read_text().split()
                      if harness.command_line(pid)[0].startswith("tooljail-stage")]
    return found


def need_loop_devices():
    if not harness.load_module("loop"):
        pytest.skip("needs a kernel with loop devices")


@pytest.fixture
def stage(supervisor, workspace, uid):
    """For root and for an ordinary caller."""
    return Stage(supervisor, workspace, uid)


@pytest.fixture
def users_stage(supervisor, workspace):
    return Stage(supervisor, harness.give(workspace, harness.USER), harness.USER)
