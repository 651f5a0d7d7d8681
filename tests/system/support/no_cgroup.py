"""Shared by the tests of a rootless supervisor that has no cgroup."""

import pytest

import harness
import rootless
from harness import SECOND

SPIN = "while :; do :; done"
PYTHON = ["/usr/bin/python3", "-ISc"]

# Starts COUNT children in turn, which each use SECONDS of CPU time. They are "waited" for, left as
# "orphans", or "ignored", so that the kernel discards them.
BURN = """
import os, signal, sys, time
how, count, seconds = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
if how == "ignored":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(count):
    ended, lives = os.pipe()
    if os.fork() == 0:
        if how != "orphans" or os.fork() == 0:
            while time.process_time() < seconds:
                pass
        os._exit(0)
    os.close(lives)
    os.read(ended, 1)
    os.close(ended)
    if how != "ignored":
        os.wait()
"""


def burn(how, count, seconds):
    return [*PYTHON, BURN, how, str(count), str(seconds)]


def cpu_seconds(usage):
    assert usage["cpuUsec"] == usage["userUsec"] + usage["systemUsec"]
    return usage["cpuUsec"] / SECOND


def named(supervisor, *argv):
    """The host's pids of the tools that have these arguments."""
    return [pid for pid in supervisor.processes() if harness.command_line(pid)[:-1] == list(argv)]


def start(config=None):
    supervisor = rootless.Supervisor(config)
    if "no cgroup to write to" not in supervisor.log():
        supervisor.stop()
        pytest.skip(f"this host has given uid {harness.USER} a cgroup")
    return supervisor


@pytest.fixture(scope="module")
def jails():
    with start() as supervisor:
        yield supervisor
