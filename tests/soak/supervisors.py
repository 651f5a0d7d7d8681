"""Root's supervisor and a rootless one. `uid` is that of their caller, who owns the workspaces."""

import os
import socket
import subprocess
import sys
import threading

from audit import harness, rootless

# Connects each socket that it is sent. A process for each connection would cost more than a call.
CONNECTOR = """
import socket, sys
link = socket.socket(fileno=0)
while fds := socket.recv_fds(link, 1, 1)[1]:
    with socket.socket(fileno=fds[0]) as lent:
        link.send(bytes([lent.connect_ex(sys.argv[1])]))
"""


def parents():
    """Of all processes, at a tenth of the cost of their whole status."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                found[int(name)] = int(file.read(128).rpartition(b") ")[2].split()[1])
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


class Watched:
    """The audits look at a supervisor's processes many times a second."""

    def _all_children(self):
        return {pid: facts for pid, parent in parents().items()
                if parent == self.pid and (facts := harness.status(pid))}

    def descendants(self):
        found, known = [self.pid], parents()
        for parent in found:
            found += [child for child, its in known.items() if its == parent]
        return found[1:]


class Root(Watched, harness.RootSupervisor):
    uid = 0


class UsersConnection(harness.Connection):
    def __init__(self, supervisor):
        self._supervisor = supervisor
        super().__init__(supervisor.socket, supervisor.uid)

    def _connect_as(self, *_):
        self._supervisor.connect_socket(self.socket)


class Rootless(Watched, rootless.Supervisor):
    uid = harness.USER

    def command(self):
        self._link, its_end = socket.socketpair()
        self._linking = threading.Lock()
        with its_end:
            self._cleanup.enter_context(subprocess.Popen(
                [sys.executable, "-ISc", CONNECTOR, self.socket], stdin=its_end, cwd="/",
                user=self.uid, group=self.uid, extra_groups=[]))
        self._cleanup.enter_context(self._link)
        return super().command()

    def connect_socket(self, unconnected):
        with self._linking:
            socket.send_fds(self._link, [b"c"], [unconnected.fileno()])
            [error] = self._link.recv(1)
        if error:
            raise OSError(error, os.strerror(error))

    def connect(self, uid=None):
        return UsersConnection(self)


KINDS = {"root": Root, "rootless": Rootless}
