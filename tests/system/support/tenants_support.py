"""Shared by the tests of ceilings, turns, handles and the receipt log."""

import contextlib
import ctypes
import itertools
import json
import os
import shutil
import subprocess

import pytest

import harness

SLEEP = ["sleep", "600"]
TRUE = ["true"]
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WALL = 17, 0x4206, 0x4207, 0x40000000
_numbers = itertools.count()


@contextlib.contextmanager
def refused(name, saying="", retry=False):
    with pytest.raises(harness.Refused) as caught:
        yield
    assert (caught.value.name, caught.value.retry) == (name, retry), caught.value
    assert saying in caught.value.message


def own_policy(**policy):
    """The `policyFiles` of a request that brings its own."""
    text = json.dumps({"extends": "workspace", **policy}, default=os.fspath)
    return [{"name": "own.json", "text": text}]


def states(supervisor, uid=None, **parameters):
    return {call["id"]: call["state"]
            for call in supervisor.call("List", uid=uid, **parameters)["calls"]}


def read_log(supervisor, uid=None, **parameters):
    """Every receipt up to the end of the log, and the cursor there."""
    receipts = []
    with supervisor.connect(uid) as connection:
        while True:
            page = connection.call("ReadReceipts", **parameters)
            receipts += page["receipts"]
            parameters["cursor"] = page["cursor"]
            if page["atEnd"]:
                return receipts, page["cursor"]


def logged(supervisor, key="id", **parameters):
    return [receipt[key] for receipt in read_log(supervisor, **parameters)[0]]


def run_many(supervisor, count, **fields):
    with supervisor.connect() as connection:
        return [connection.run(TRUE, **fields) for _ in range(count)]


def tooljail(supervisor, *args, uid=None):
    """Runs a subcommand, from a copy if `uid` might not reach the build folder."""
    program = shutil.copy(harness.TOOLJAIL, supervisor.folder) if uid else harness.TOOLJAIL
    return subprocess.run([program, *map(str, args), "--socket", supervisor.socket], text=True,
                          capture_output=True, user=uid, group=uid, timeout=harness.TIMEOUT)


def printed(supervisor, *args, uid=None):
    done = tooljail(supervisor, *args, uid=uid)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@contextlib.contextmanager
def stalled_log(supervisor):
    """Stops the thread that writes the log, as a disk that hangs would. Even SIGKILL does not
    take the thread away meanwhile."""
    def ptrace(request):
        return ctypes.CDLL(None).ptrace(request, thread, None, None) == 0

    thread = int(os.listdir(f"/proc/{supervisor.server()}/task")[1])
    assert ptrace(PTRACE_SEIZE) and ptrace(PTRACE_INTERRUPT)
    os.waitpid(thread, WALL)
    try:
        yield
    finally:
        if not ptrace(PTRACE_DETACH):
            os.waitpid(thread, WALL)


@pytest.fixture
def submit():
    """Sends a call on a connection of its own, which it returns once the call is listed as `state`.

    The connection has the call's `id`; its next reply is the receipt or the refusal.
    """
    with contextlib.ExitStack() as stack:
        def send(supervisor, state, argv=SLEEP, uid=None, **fields):
            connection = stack.enter_context(supervisor.connect(uid))
            connection.id = fields.setdefault("id", f"submitted-{next(_numbers)}")
            connection.send("Run", {"argv": argv, **fields})
            harness.wait_until(
                lambda: any((call["id"], call["callerUid"], call["state"])
                            == (connection.id, uid or 0, state)
                            for call in supervisor.call("List")["calls"]),
                f"{connection.id} to be {state}")
            return connection
        yield send
