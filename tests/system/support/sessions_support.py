"""Shared by the tests of sessions."""

import contextlib
import os
import signal

import harness
from harness import output, wait_until


class Session:
    """An open session. Leaving its `with` closes it, unless it has ended."""

    def __init__(self, supervisor, uid=None, **fields):
        self.supervisor, self.uid = supervisor, uid
        self.id = supervisor.call("OpenSession", uid=uid, **fields)["session"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(harness.Refused, OSError):
            self.close()

    def call(self, method, **parameters):
        return self.supervisor.call(method, uid=self.uid, session=self.id, **parameters)

    def run(self, argv, **fields):
        return self.call("Run", argv=argv, **fields)

    def sh(self, script, *args, **fields):
        return self.run(["sh", "-c", script, "sh", *args], **fields)

    def out(self, script, *args, **fields):
        """What a script printed, which must have exited with status 0."""
        return output(self.sh(script, *args, **fields)).strip()

    def start(self, argv, **fields):
        return self.supervisor.start(argv, uid=self.uid, session=self.id, **fields)

    def detach(self, script, **fields):
        reply = self.sh(script, detach=True, **fields)
        assert set(reply) == {"started", "id"} and reply["started"], reply
        return reply["id"]

    def background(self, command):
        """Leaves a process behind, and returns its pid in the jail."""
        return self.out(f"{command} & echo $!")

    def has_process(self, pid):
        return self.sh(f"kill -0 {pid}")["exitCode"] == 0

    def await_file(self, path):
        wait_until(lambda: self.run(["test", "-e", path])["exitCode"] == 0, path)

    def close(self):
        return self.call("CloseSession")["receipt"]

    def listed(self):
        """Its entry in ListSessions, or None."""
        entries = self.supervisor.call("ListSessions", uid=self.uid)["sessions"]
        return next((entry for entry in entries if entry["id"] == self.id), None)

    def await_end(self):
        wait_until(lambda: not self.listed(), "the session to end")
        return receipt_of(self.supervisor, self.id, self.uid)


def receipt_of(supervisor, call, uid=None):
    """Waits for a call's logged receipt."""
    def ask():
        try:
            return supervisor.call("GetReceipt", uid=uid, id=call)["receipt"]
        except harness.Refused as refusal:
            assert refusal.name == "Busy", refusal
    return wait_until(ask, f"the receipt of {call}")


@contextlib.contextmanager
def attached(supervisor, call, uid=None, **parameters):
    with supervisor.connect(uid) as connection:
        connection.send("Attach", {"id": call, **parameters}, more=True)
        yield harness.Stream(connection)


def cgroups(supervisor):
    """Those of its sessions."""
    return harness.matching(supervisor.cgroup, "calls/*/*/session-*")


def pids(supervisor, *argv):
    """Of all that runs in its sessions' cgroups, or only of what has these arguments."""
    found = []
    for procs in harness.matching(supervisor.cgroup, "calls/*/*/session-*/*/cgroup.procs"):
        with contextlib.suppress(OSError):  # it is going away
            found += [int(pid) for pid in procs.read_text().split() if not argv
                      or harness.command_line(pid)[:-1] == list(argv)]
    return found


def crash_server(supervisor):
    old = supervisor.server()
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: supervisor.server() not in (None, old), "the next server")
    wait_until(supervisor._answers, "the next server to answer")


def reconfigure(supervisor, config):
    reloads = supervisor.log().count("reloaded")
    supervisor.write_config(config)
    supervisor.reload()
    wait_until(lambda: supervisor.log().count("reloaded") > reloads, "the reload")


def init_of(supervisor):
    """The pid 1 of the one session of a supervisor without a pool."""
    wait_until(lambda: len(supervisor.children()) == 1, "other jails to go")
    return supervisor.children()[0]
