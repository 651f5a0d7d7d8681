"""Shared by the tests of tooljail-shell."""

import contextlib
import shlex
import shutil

import harness
from cli_support import Caller, printed

PROGRAM = harness.BUILD / "bin/tooljail-shell"


class Shell(Caller):
    """A Caller whose `command` is tooljail-shell."""

    def __init__(self, supervisor, scratch, workspace):
        super().__init__(supervisor.socket, scratch, workspace)
        self.supervisor, self.program = supervisor, PROGRAM
        self.file = self.home / ".config/tooljail/shell.options"
        self.temporary = scratch / "tmp"
        self.temporary.mkdir()

    def become(self, uid):
        super().become(uid)
        if uid:
            self.program = shutil.copy(PROGRAM, self.scratch)
            harness.give(self.home, uid)
            harness.give(self.temporary, uid)

    def configure(self, text):
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_bytes(text if isinstance(text, bytes) else text.encode())

    def out(self, script, **options):
        return printed(self.command(script, **options)).strip()

    def as_claude(self, script, env=None, **options):
        """Calls it in the way of Claude Code's Bash tool."""
        file = shlex.quote(str(self.temporary / "claude-1a2b-cwd"))
        env = {**self.env, "TMPDIR": str(self.temporary), **(env or {})}
        return self.command(f"eval {shlex.quote(script)} && pwd -P >| {file}", env=env, **options)

    def sessions(self):
        return [session for session in self.supervisor.call("ListSessions")["sessions"]
                if session["labels"].get("shell", "").startswith(str(self.scratch))]

    def receipts(self):
        found, page = [], {"cursor": None, "atEnd": False}
        while not page["atEnd"]:
            page = self.supervisor.call("ReadReceipts", cursor=page["cursor"])
            found += page["receipts"]
        return [one for one in found if one["labels"].get("shell") == str(self.workspace)]

    def close(self):
        for session in self.sessions():
            with contextlib.suppress(harness.Refused):
                self.supervisor.call("CloseSession", session=session["id"],
                                     callerUid=session["callerUid"])
