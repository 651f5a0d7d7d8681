"""Gives the tests the same surroundings on every machine and in every shell."""

import ctypes
import fnmatch
import os
import signal
import subprocess
from pathlib import Path

from cli_support import SYSTEM_PATH

HOST_ENV = dict(os.environ)  # for the tests that look for the host's own toolchains

KEPT = ["TOOLJAIL_BUILD", "TOOLJAIL_GUEST", "TOOLJAIL_NEW_NODE", "TOOLJAIL_TEST_*", "GUEST_*",
        "DM_DISABLE_UDEV", "TMPDIR", "*SAN_OPTIONS", "PYTEST_*", "PYTHONDONTWRITEBYTECODE"]
CLONE_NEWNS = 0x20000
UID_LOCKS = "/run/tooljail/uids"

# All supervisors of a host share the locks, so that no two calls get one uid.
HIDE_SOCKET = f"""
umask 077
exec 3>>{UID_LOCKS}
mount -t tmpfs -o mode=755 none /run/tooljail
touch {UID_LOCKS}
mount --no-canonicalize --bind /proc/self/fd/3 {UID_LOCKS}
"""
HIDE_CONFIGURATION = "mount -t tmpfs -o mode=755 none /etc/tooljail"


def reset_environment(home):
    for name in list(os.environ):
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in KEPT):
            del os.environ[name]
    os.environ.update(PATH=SYSTEM_PATH, HOME=str(home), LANG="C.UTF-8", GIT_CONFIG_NOSYSTEM="1",
                      PIP_CONFIG_FILE="/dev/null")


def reset_signals():
    """Programs inherit an ignored signal but not a handler, so nohup still shields the tests."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python's own
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def hide_installation():
    """Moves into a mount namespace without an installed tooljail, if the host has one."""
    scripts = []
    if Path("/run/tooljail/socket").exists():
        scripts.append(HIDE_SOCKET)
    if any(Path("/etc/tooljail").glob("*")):
        scripts.append(HIDE_CONFIGURATION)
    if not scripts:
        return
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["sh", "-ec", "\n".join(["mount --make-rprivate /", *scripts])], check=True)
