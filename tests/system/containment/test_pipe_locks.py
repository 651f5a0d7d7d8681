"""splice and sendfile work. A tool that keeps a pipe locked with them holds nobody up."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

import harness
import sessions_support
from harness import output, wait_until
from renewing import Installed
from sessions_support import Session

PYTHON = "/usr/bin/python3"

# Locks the pipe of the stream argv[1] for good, with a splice from a socket that stays silent. The
# pipe has bytes for its reader, and room for its writer.
HOLDER = """if True:
    import os, socket, sys, threading, time
    stream = int(sys.argv[1])
    pipe = os.open(f"/proc/self/fd/{stream}", os.O_WRONLY)
    ours, theirs = socket.socketpair()
    def hold():
        os.write(pipe, b"x")
        os.splice(ours.fileno(), pipe, 1)
    while not os.path.exists("go"):
        time.sleep(0.01)
    holder = threading.Thread(target=hold)
    holder.start()
    while "unix_stream" not in open(f"/proc/self/task/{holder.native_id}/wchan").read():
        time.sleep(0.01)
    open("held", "w").close()
    while not os.path.exists("release"):
        time.sleep(0.01)
    theirs.send(b"y")
    holder.join()
    open("released", "w").close()"""


def holder(stream):
    return [PYTHON, "-c", HOLDER, str(stream)]


def state(task):
    return task.joinpath("stat").read_text().rpartition(")")[2].split()[0]


def states(pid):
    """Of a process's threads; None if one has just ended."""
    with contextlib.suppress(OSError):
        return {state(task) for task in Path(f"/proc/{pid}/task").iterdir()}


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: states(pid) == {"T"}, "it to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def lock(workspace, *readers):
    """Lets the holder take its lock before any of these processes can empty the pipe."""
    with contextlib.ExitStack() as stack:
        for pid in readers:
            stack.enter_context(stopped(pid))
        (workspace / "go").touch()
        wait_until((workspace / "held").exists, "the lock to be held")


def await_waiter(pid):
    """Until a thread of this process waits for a pipe's lock."""
    def waits():
        with contextlib.suppress(OSError):  # a thread has ended
            return any(state(task) == "D" and "pipe" in task.joinpath("wchan").read_text()
                       for task in Path(f"/proc/{pid}/task").iterdir())
    wait_until(waits, "a thread to wait for the lock")


@pytest.fixture(scope="module")
def own():
    """Its server may be stopped."""
    with harness.Supervisor({"pool": 0, "standby": "0s"}) as supervisor:
        yield supervisor


@pytest.fixture(params=["call", "session"])
def place(request, own, workspace):
    if request.param == "call":
        yield {"workspace": workspace}
    else:
        with Session(own, workspace=workspace) as session:
            yield {"session": session.id}


def test_bytes_move_between_files_and_through_pipes(own, place, workspace):
    text = "".join(f"{n}\n" for n in range(100000))
    (workspace / "a").write_text(text)
    script = """if True:
        import os
        def pour(move):
            while move():
                pass
        def new(name):
            return os.open(name, os.O_CREAT | os.O_WRONLY, 0o644)
        a, b = os.open("a", os.O_RDONLY), new("b")
        pour(lambda: os.sendfile(b, a, None, 50000))
        b, c, (out, into) = os.open("b", os.O_RDONLY), new("c"), os.pipe()
        pour(lambda: (n := os.splice(b, into, 4096)) and os.splice(out, c, n))
        d = new("d")
        pour(lambda: os.splice(0, d, 50000))
        c, d = os.open("c", os.O_RDONLY), os.open("d", os.O_RDONLY)
        pour(lambda: os.sendfile(1, c, None, 50000))
        pour(lambda: os.splice(d, 2, 50000))"""
    receipt = own.run([PYTHON, "-c", script], stdin={"text": text}, **place)
    assert output(receipt) == receipt["stderr"]["text"] == text


@pytest.mark.parametrize("stream", [0, 1, 2])
def test_a_held_lock_delays_neither_others_nor_a_cancel(own, place, workspace, stream):
    with own.connect() as feeder:
        call = own.start(holder(stream), stdin={"stream": True}, **place)
        lock(workspace, own.server())
        if stream == 0:
            feeder.send("Input", {"id": call.id, "text": "more"})
        await_waiter(own.server())
        assert output(own.run(["echo", "served"], tenant="other")) == "served\n"
        own.call("Cancel", id=call.id)
        assert call.finish()["outcome"] == "canceled"
    assert [b"x", call.stdout, call.stderr][stream] == b"x"


def test_a_held_lock_does_not_delay_the_timeout(own, place, workspace):
    call = own.start(holder(1), limits={"timeoutUsec": int(2e6 * harness.SLOW)}, **place)
    lock(workspace, own.server())
    assert call.finish()["outcome"] == "timeout"


def test_closing_a_locked_stdin_holds_up_neither_the_server_nor_pid_1(own, place, workspace):
    call = own.start(holder(0), stdin={"stream": True}, **place)
    lock(workspace)
    assert own.call("Input", id=call.id, close=True) == {"open": False}
    assert output(own.run(["echo", "served"], **place)) == "served\n"
    own.call("Cancel", id=call.id)
    assert call.finish()["signal"] == signal.SIGTERM  # which pid 1 sends


def test_a_background_process_holds_up_neither_the_receipt_nor_the_session(own, workspace):
    with Session(own, workspace=workspace) as session:
        script = '"$@" & until [ -e held ]; do sleep 0.01; done'
        call = session.start(["sh", "-c", script, "sh", *holder(1)])
        lock(workspace, own.server())
        receipt = call.finish()
        assert (receipt["exitCode"], receipt["stdout"]["truncated"]) == (0, True)
        assert [session.out("echo next") for _ in range(3)] == ["next"] * 3
        (workspace / "release").touch()
        session.await_file("released")


@pytest.mark.needs_root
def test_a_stalled_resident_is_sent_one_order(start_supervisor):
    """Descriptors in flight count against a uid that all sessions share."""
    own = start_supervisor({"standby": "0s"})  # a job that is forked ahead would run
    with Session(own) as session, contextlib.ExitStack() as stack:
        procs, = harness.matching(own.cgroup, "calls/*/*/session-*/resident/cgroup.procs")
        resident = int(procs.read_text())
        callers = [stack.enter_context(own.connect()) for _ in range(12)]
        with stopped(resident):
            for n, caller in enumerate(callers):
                caller.send("Run", {"argv": ["echo", str(n)], "session": session.id, "id": f"c{n}"})
                wait_until(lambda: len(own.call("List")["calls"]) > n, "it to be taken")
            own.call("Cancel", id="c11")
            assert callers.pop().reply()["outcome"] == "canceled"  # pid 1 has heard of them all
            link = Path(f"/proc/{resident}/fdinfo/3").read_text()
        assert re.search(r"scm_fds: (\d+)", link)[1] == "2"
        assert [int(output(caller.reply())) for caller in callers] == list(range(11))


def test_a_command_cannot_kill_what_closes_its_sessions_pipes(own):
    with Session(own) as session:
        session.sh("kill -KILL -1")
        assert output(session.run(["cat"], stdin={"text": "to its end"})) == "to its end"


@pytest.mark.needs_root
def test_a_session_dies_with_its_pid_1_though_it_holds_a_lock(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0, "standby": "0s"})
    Session(supervisor, workspace=workspace).start(holder(1))
    init = sessions_support.init_of(supervisor)
    server = supervisor.server()
    with stopped(supervisor.pid):
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: states(server) == {"Z"}, "pid 1 to have the last copy of the pipe")
        lock(workspace)
        assert sessions_support.pids(supervisor, *holder(1))
        os.kill(init, signal.SIGKILL)
        wait_until(lambda: not sessions_support.pids(supervisor, *holder(1)), "the tool to die")
    wait_until(supervisor._answers, "the next server")


@pytest.mark.needs_root
def test_a_held_lock_does_not_stop_an_upgrade(workspace):
    with harness.scratch() as prefix, Installed(prefix, {"pool": 0, "standby": "0s"}) as installed:
        session = Session(installed, workspace=workspace)
        call = session.run(holder(1), detach=True)["id"]
        lock(workspace, installed.server())
        await_waiter(installed.server())
        installed.upgrade()
        (workspace / "release").touch()
        with sessions_support.attached(installed, call) as stream:
            assert (stream.finish()["exitCode"], stream.stdout) == (0, b"xy")
