"""On SIGUSR2 the monitor becomes the installed version, in the same process."""

import fcntl
import os
import signal
import struct
import subprocess

import pytest

import harness
import stand_in
from harness import USER, output, wait_until
from renewing import Installed, replace, runs, signal_until

DRAINING = "renewing, once"
GOES_ON = "the old version goes on"

# Every later release must go on reading these lines.
VERSION_1 = """version pid config-optional socket socket-is-own socket-is-systemds log-lock
    server-uid server-gid uid-locks uid-first uid-count uid-next cgroup-number cgroup-moved
    cgroup-enabled-in-own cgroup-controllers cgroup-own cgroup-calls cgroup-root last-handle
    child state uid caller-uid pidfd kept kept-fd kept-fd kept-fd child""".split()


@pytest.fixture
def installed():
    with harness.scratch() as prefix, Installed(prefix, {"drainTimeout": "1h", "pool": 0}) as own:
        yield own


def start_gated(supervisor, workspace):
    """A call that runs until something is written to workspace/gate."""
    os.mkfifo(workspace / "gate")
    return supervisor.start(["cat", "gate"], workspace=workspace)


def test_calls_drain_and_the_new_version_serves_who_waited(installed, workspace):
    running = start_gated(installed, workspace)
    installed.write_policy("new", {"extends": "workspace"})
    installed.upgrade(until=DRAINING)
    with installed.connect() as waiting:
        waiting.send("Run", {"argv": ["echo", "served"], "policy": "new"})
        assert not runs(installed.pid, installed.program)
        (workspace / "gate").write_text("drained")
        assert (running.finish()["outcome"], running.stdout) == ("exited", b"drained")
        assert output(waiting.reply()) == "served\n"
    assert runs(installed.pid, installed.program)
    assert runs(installed.server(), installed.server_program)
    assert installed.call("GetReceipt", id=running.id)["receipt"]["outcome"] == "exited"


@pytest.mark.guest
def test_repeated_renewals_leave_nothing_behind(installed):
    counts = []
    for _ in range(4):
        installed.upgrade()
        counts.append(len(installed.descriptors(installed.pid)))
        output(installed.run(["true"]))
    assert len(set(counts)) == 1
    wait_until(lambda: not installed.children())
    installed.process.terminate()
    assert installed.process.wait(harness.TIMEOUT) == 0
    assert not installed.socket.exists() and not (installed.cgroup / "calls").exists()


def test_the_log_and_the_cgroup_stay_locked(installed, scratch):
    installed.upgrade()
    for folder in installed.cgroup, installed.state_dir / "receipts", scratch:
        locked = subprocess.run(["flock", "--nonblock", folder, "true"]).returncode != 0
        assert locked == (folder != scratch)


@pytest.mark.parametrize("fault", ["configuration", "program", "helper"])
def test_nothing_is_disturbed_unless_the_new_version_passes_its_check(installed, workspace, fault):
    running, server = start_gated(installed, workspace), installed.server()
    broken = {"configuration": installed.config, "program": installed.program,
              "helper": installed.server_program}[fault]
    broken.rename(broken.with_suffix(".away"))
    signal_until(installed, GOES_ON)
    output(installed.run(["true"]))
    assert installed.server() == server
    (workspace / "gate").write_text("")
    assert running.finish()["outcome"] == "exited"

    broken.with_suffix(".away").rename(broken)
    installed.upgrade()


def test_the_old_version_goes_on_if_the_exec_fails(installed, workspace):
    start_gated(installed, workspace)
    installed.upgrade(until=DRAINING)
    replace(installed.program, b"no program")
    (workspace / "gate").write_text("")
    output(installed.run(["true"]))
    assert f"{GOES_ON}: execute {installed.program}: Exec format error" in installed.log()
    assert not runs(installed.server(), installed.server_program)

    replace(installed.program, harness.TOOLJAILD.read_bytes())
    installed.upgrade()


def test_a_stop_wins(installed, workspace):
    running = start_gated(installed, workspace)
    installed.upgrade(until=DRAINING)
    installed.process.terminate()
    installed.call("List")  # by hand, a stop takes connections again
    (workspace / "gate").write_text("")
    assert running.finish()["outcome"] == "exited"
    assert installed.process.wait(harness.TIMEOUT) == 0
    assert "renewed" not in installed.log()


def test_after_a_late_stop_one_more_server_gets_what_was_left(scratch):
    own = stand_in.Monitor(scratch)
    try:
        child = own.current.new_kept_worker()[0]
        own.process.send_signal(signal.SIGUSR2)
        own.current.event("LEAVE")
        own.process.terminate()
        own.current.event("STOP")
        last = own.next_server(ready=False)
        assert last.adopt()[0] == child
        with last.held:
            last.event("STOP")
        assert own.process.wait(harness.TIMEOUT) == 0
    finally:
        own.kill()


def test_a_server_that_dies_while_it_drains_does_not_stop_it(installed, workspace):
    running = start_gated(installed, workspace)
    installed.upgrade(until=DRAINING)
    os.kill(installed.server(), signal.SIGKILL)
    assert installed.call("GetReceipt", id=running.id)["receipt"]["outcome"] == "interrupted"
    assert runs(installed.pid, installed.program)


def is_locked(uid):
    with open("/run/tooljail/uids", "r+b") as locks:
        answer = fcntl.fcntl(locks, fcntl.F_OFD_GETLK,
                             struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, uid, 1, 0))
    return struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK


def test_kept_children_are_carried_over(scratch):
    first = 90000 + os.getpid() % 3000 * 3  # no other supervisor takes these
    own = stand_in.Monitor(scratch, config={"uids": {"first": first, "count": 3}})
    try:
        real, state = own.program.rename(scratch / "sbin/real"), scratch / "state"
        replace(own.program, f"""#!/bin/sh
            [ "$1" = --check ] || cat /proc/self/fd/$TOOLJAIL_RENEWAL >{state}
            exec {real} "$@"\n""".encode())
        child, pid = own.current.new_kept_worker()
        for _ in range(2):
            own.process.send_signal(signal.SIGUSR2)
            own.current.event("LEAVE")
            server = own.next_server(ready=False)
            handle, caller, has_exited, fds = server.adopt()
            assert (handle, caller, has_exited, len(fds)) == (child, USER, False, 3)
            server.ask("READY")
        assert state.read_text().split()[::2] == VERSION_1
        assert own.children() == [pid] and is_locked(first + 1)

        assert server.new_worker() > child
        assert "all 3 uids" in server.ask("START_WORKER")[1]
        os.kill(pid, signal.SIGKILL)
        assert struct.unpack_from("Q", server.event("EXITED"))[0] == child
        assert not is_locked(first + 1)
        server.ask("END_CHILD", child=child)

        pid = server.new_kept_worker()[1]
        own.process.send_signal(signal.SIGUSR2)
        server.event("LEAVE")
        own.next_server(ready=False)
        assert harness.is_running(pid)
        own.process.kill()
        wait_until(lambda: not harness.is_running(pid))
    finally:
        own.kill()


@pytest.mark.parametrize("text, owner, seals, saying", [
    ("version 1\n", USER, fcntl.F_SEAL_WRITE, "does not name a sealed memfd of root's"),
    ("version 1\n", 0, 0, "does not name a sealed memfd of root's"),
    ("version 2\n", 0, fcntl.F_SEAL_WRITE, 'has a bad "version"'),
    ("version 1\npid 1\n", 0, fcntl.F_SEAL_WRITE, 'has a bad "pid"'),
], ids=["owner", "unsealed", "version", "pid"])
def test_a_state_from_elsewhere_is_refused(scratch, text, owner, seals, saying):
    with open(os.memfd_create("state", os.MFD_ALLOW_SEALING), "wb", buffering=0) as state:
        state.write(text.encode())
        state.seek(0)
        os.fchown(state.fileno(), owner, owner)
        fcntl.fcntl(state, fcntl.F_ADD_SEALS, seals)
        done = subprocess.run(
            [harness.TOOLJAILD, "--socket", scratch / "socket", "--state-dir", scratch / "state"],
            env={"TOOLJAIL_RENEWAL": str(state.fileno())}, pass_fds=[state.fileno()],
            capture_output=True, text=True, timeout=harness.TIMEOUT)
    assert done.returncode == 1 and saying in done.stderr
