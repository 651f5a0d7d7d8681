"""Holds the supervisor's processes still, or reaches into them, to stage a race."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess

import harness
from harness import wait_until


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: harness.status(pid)["State"][0] == "T", "the stop")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def stopping_at(call, pids, path=None):
    """Stops those processes, and the ones that they start, when they make that system call; if
    there is a `path`, only when the call names it."""
    with subprocess.Popen(["strace", "-qqf", "-o", "/dev/null", f"--inject={call}:signal=STOP",
                           *([f"--trace-path={path}"] if path else []),
                           *(f"--attach={pid}" for pid in pids)]) as tracer:
        try:
            wait_until(lambda: all(harness.status(pid).get("TracerPid") != "0" for pid in pids),
                       "strace")
            yield
        finally:
            tracer.terminate()


def copy_socket(pid, number):
    """The socket that is descriptor `number` of another process."""
    pidfd_getfd, pidfd = 438, os.pidfd_open(pid)
    try:
        return socket.socket(fileno=ctypes.CDLL(None).syscall(pidfd_getfd, pidfd, number, 0))
    finally:
        os.close(pidfd)
