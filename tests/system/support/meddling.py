"""Holds the supervisor's processes still, or reaches into them, to stage a race."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import harness
from harness import wait_until


def replace(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)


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
def injecting(call, effect, pids, path=None):
    """Has strace meddle when those processes, or the ones that they start, make that system call;
    if there is a `path`, only when the call names it. Gives the path of strace's log."""
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(
            ["strace", "-qqf", "-o", log.name, f"--inject={call}:{effect}",
             *([f"--trace-path={path}"] if path else []),
             *(f"--attach={pid}" for pid in pids)]) as tracer:
        try:
            wait_until(lambda: all(harness.status(pid).get("TracerPid") != "0" for pid in pids),
                       "strace")
            yield Path(log.name)
        finally:
            tracer.terminate()


@contextlib.contextmanager
def failing(supervisor, call, effect, path=None):
    """In what the monitor starts. Strace is killed, since it hangs if it detaches in a vfork."""
    with injecting(call, effect, [supervisor.pid], path) as log:
        tracer = int(harness.status(supervisor.pid)["TracerPid"])
        try:
            yield log
        finally:
            os.kill(tracer, signal.SIGKILL)


def stopping_at(call, pids, path=None):
    return injecting(call, "signal=STOP", pids, path)


def copy_socket(pid, number):
    """The socket that is descriptor `number` of another process."""
    pidfd_getfd, pidfd = 438, os.pidfd_open(pid)
    try:
        return socket.socket(fileno=ctypes.CDLL(None).syscall(pidfd_getfd, pidfd, number, 0))
    finally:
        os.close(pidfd)
