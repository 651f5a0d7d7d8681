"""Gets a jail to wait for a repeated request, and tells whether a call has run in it."""

import os
import signal

from harness import is_running, output, wait_until
from meddling import injecting


def prime(supervisor, via=None, **fields):
    """Repeats a request until a finished jail waits for the next, and returns its leaf."""
    def has_settled():
        leaves = supervisor.leaves()
        return len(supervisor.processes()) == len(leaves) and supervisor.leaves() == leaves

    wait_until(has_settled)
    for _ in range(3):
        output((via or supervisor).run(["true"], **fields))
        wait_until(has_settled)
    leaf, = supervisor.leaves()
    return leaf


def runs_in(leaf, via, **fields):
    inode = leaf.stat().st_ino
    return int(output(via.run(["stat", "-c", "%i", "/sys/fs/cgroup"], **fields))) == inode


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)), "their end")


def run_as_they_die(supervisor, pids, argv, **fields):
    """Kills them when the server has read the request, so that it acts before it hears of that."""
    server = supervisor.server()
    with supervisor.connect() as connection:
        connection.call("List")
        try:
            with injecting("recvmsg", "signal=STOP:when=1", [server]) as log:
                connection.send("Run", {"argv": argv, **fields})
                wait_until(lambda: "stopped by SIGSTOP" in log.read_text(), "the request")
                kill(*pids)
        finally:
            os.kill(server, signal.SIGCONT)
        return connection.reply()
