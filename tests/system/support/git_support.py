"""Shared by the tests of git in a jail, and of the guards that a survey finds."""

import contextlib
import os
import subprocess

import pytest

from harness import give, output
from sessions_support import Session

NEW_REPOSITORY = """new() {
    git init -qb main "$1"
    git -C "$1" commit -q --allow-empty -m first
}
"""
AUTHOR = {f"GIT_{who}_{what}": "host@example.invalid"
          for who in ["AUTHOR", "COMMITTER"] for what in ["NAME", "EMAIL"]}


class Place:
    """A workspace with its caller's home beside it, and the two ways to run a script there."""

    def __init__(self, supervisor, scratch, workspace, uid=None, in_session=False):
        self.supervisor, self.top, self.workspace = supervisor, scratch, workspace
        self.uid, self.in_session = uid, in_session
        self.home = scratch / "home"
        self.home.mkdir()
        give(scratch, uid or 0)

    def host(self, script, folder=None):
        """Runs it unjailed, as the caller. There `new FOLDER` makes a repository."""
        env = {"PATH": os.defpath, "HOME": str(self.home), "TOP": str(self.top), **AUTHOR}
        return subprocess.check_output(
            ["sh", "-ec", NEW_REPOSITORY + script], cwd=folder or self.workspace, env=env,
            text=True, user=self.uid, group=self.uid, extra_groups=[]).strip()

    def fields(self, **more):
        return {"workspace": self.workspace, "callerHome": self.home, "uid": self.uid, **more}

    def session(self, **fields):
        return Session(self.supervisor, **self.fields(**fields))

    def sh(self, script, **fields):
        if not self.in_session:
            return self.supervisor.sh(script, **self.fields(**fields))
        with self.session(**fields) as session:
            return session.sh(script)

    def out(self, script, **fields):
        """What a script has printed, which must have succeeded without a warning."""
        receipt = self.sh(script, **fields)
        assert receipt["warnings"] == []
        return output(receipt).strip()

    def can_write(self, path, **fields):
        """Whether a line that a jail appends to a file is there on the host afterwards."""
        receipt = self.sh(f"echo '# marker' >>{path}; echo ran", **fields)
        assert receipt["stdout"]["text"] == "ran\n"
        with contextlib.suppress(FileNotFoundError):
            return "# marker" in (fields.get("workspace", self.workspace) / path).read_text()
        return False


@pytest.fixture
def place(supervisor, scratch, workspace):
    return Place(supervisor, scratch, workspace)


@pytest.fixture(params=["call", "session"])
def either(request, supervisor, scratch, workspace):
    """A place whose scripts run in a call of their own, and then in a session."""
    return Place(supervisor, scratch, workspace, in_session=request.param == "session")


@pytest.fixture
def anyone(supervisor, scratch, workspace, uid):
    """A place of root's, and then of an ordinary caller's."""
    return Place(supervisor, scratch, workspace, uid)


def warned(receipt):
    return " ".join(receipt["warnings"])
