"""The monitor distrusts its server. Here the test plays the server."""

import contextlib
import os
import random
import signal
import socket
import struct

import pytest

import harness
import stand_in
from harness import OTHER_USER, USER, wait_until
from stand_in import HEADER, REQUESTS, packet, request_body

NAMES_LEAF = ["LAUNCH", "LAUNCH_STAGED", "LAUNCH_SWEEP", "START_PROXY"]
NAMES_CHILD = {*NAMES_LEAF, "END_CHILD", "KEEP_CHILD"}
NAMES_CALLER = {"LAUNCH", "LAUNCH_STAGED", "FORGET_CALLER"}


@pytest.fixture(scope="module")
def monitor():
    with harness.scratch() as prefix, stand_in.Monitor(prefix) as running:
        yield running


@pytest.fixture
def null():
    with open(os.devnull) as file:
        yield file.fileno()


def fresh(monitor, ready=True):
    os.kill(monitor.current.pid, signal.SIGKILL)
    server = monitor.next_server(ready)
    if ready:
        monitor.settle()
    return server


def proper(monitor, name, null):
    """A new server in the state that the request needs, and the fields that it has then."""
    server, fields = fresh(monitor, ready=name not in ("READY", "ADOPT_CHILD")), {}
    if name in NAMES_CHILD:
        fields["child"] = server.new_worker(launched=name in ("START_PROXY", "KEEP_CHILD"))
    if name in NAMES_CALLER:
        fields["caller"] = server.new_caller()
    if name in NAMES_LEAF:
        fields["leaf"] = server.new_leaf(0 if name == "LAUNCH_SWEEP" else USER)
    if name == "START_PROXY":
        fields["fds"] = [null] * 4
    if name == "TAKE_SETTINGS":
        monitor.reload()
        server.event("SETTINGS")
    return server, fields


@contextlib.contextmanager
def ends_server(monitor, saying):
    """The monitor says why, kills the server with all its workers, and starts another."""
    server, logged = monitor.current, len(monitor.log())
    with contextlib.suppress(ConnectionError):
        yield
    wait_until(lambda: not harness.is_running(server.pid), "the server's end")
    assert f"ending the server{saying}" in monitor.log()[logged:]
    monitor.next_server()
    monitor.settle()


def about(name, fault):
    return f": the request {name.lower().replace('_', '-')} {fault}"


@pytest.mark.parametrize("name", REQUESTS)
def test_a_proper_request_is_served(monitor, null, name):
    server, fields = proper(monitor, name, null)
    reply = server.ask(name, **fields)
    assert reply is None or reply[1] == ""
    server.ask("OPEN_LOG")
    assert harness.is_running(server.pid)


@pytest.mark.parametrize("name", sorted(
    set(REQUESTS) - {"READY", "OPEN_LOG", "ADOPT_CHILD", "END_CHILD"}))
def test_only_the_log_and_adoption_are_served_before_ready(monitor, name):
    server = fresh(monitor, ready=False)
    assert server.ask("OPEN_LOG")[2]
    with ends_server(monitor, about(name, "came at the wrong time")):
        server.ask(name)


@pytest.mark.parametrize("name", ["READY", "TAKE_SETTINGS"])
def test_some_are_served_only_once(monitor, null, name):
    server, _ = proper(monitor, name, null)
    server.ask(name)
    with ends_server(monitor, about(name, "came at the wrong time")):
        server.ask(name)


def ended(server, kind):
    handle = server.new_worker() if kind == "child" else server.new_caller()
    server.ask("END_CHILD" if kind == "child" else "FORGET_CALLER", **{kind: handle})
    return handle


WRONG_HANDLES = {
    "none": lambda server, kind: 0,
    "never given": lambda server, kind: 2**64 - 1,
    "other kind": lambda server, kind: (server.new_caller if kind == "child"
                                        else server.new_worker)(),
    "ended": ended,
}
NAMED = [(name, "child") for name in sorted(NAMES_CHILD)] + [
    (name, "caller") for name in sorted(NAMES_CALLER)]


@pytest.mark.parametrize("wrong", WRONG_HANDLES)
@pytest.mark.parametrize("name, kind", NAMED)
def test_wrong_handles(monitor, null, name, kind, wrong):
    server, fields = proper(monitor, name, null)
    fields[kind] = WRONG_HANDLES[wrong](server, kind)
    with ends_server(monitor, about(name, f"names a wrong {kind}")):
        server.ask(name, **fields)


@pytest.mark.parametrize("name, kind", NAMED)
def test_handles_end_with_their_server(monitor, null, name, kind):
    earlier = proper(monitor, name, null)[1][kind]
    server, fields = proper(monitor, name, null)
    with ends_server(monitor, about(name, f"names a wrong {kind}")):
        server.ask(name, **fields | {kind: earlier})


@pytest.mark.parametrize("name, kind", [(name, kind) for name in REQUESTS
                                        for kind in ("child", "caller")
                                        if (name, kind) not in NAMED])
def test_a_handle_where_none_belongs(monitor, null, name, kind):
    server, fields = proper(monitor, name, null)
    with ends_server(monitor, about(name, f"names a wrong {kind}")):
        server.ask(name, **fields | {kind: 1})


@pytest.mark.parametrize("name", NAMES_LEAF)
def test_a_worker_gets_one_caller_and_one_proxy(monitor, null, name):
    server, fields = proper(monitor, name, null)
    assert server.ask(name, **fields)[1] == ""
    with ends_server(monitor, about(name, "names a wrong child")):
        server.ask(name, **fields)


def test_only_a_launched_worker_gets_a_proxy(monitor, null):
    for child in (lambda: server.new_worker()), (lambda: server.ask("START_PROXY", **fields)[0]):
        server, fields = proper(monitor, "START_PROXY", null)
        wrong = child()
        with ends_server(monitor, about("START_PROXY", "names a wrong child")):
            server.ask("START_PROXY", **fields | {"child": wrong})


@pytest.mark.parametrize("name", REQUESTS)
def test_wrong_descriptors(monitor, null, name):
    server, fields = proper(monitor, name, null)
    with ends_server(monitor, about(name, "has wrong descriptors")):
        server.ask(name, **fields | {"fds": [null] * (4 if name == "KEEP_CHILD" else 1)})


@pytest.mark.parametrize("name", NAMES_LEAF)
def test_a_leaf_lies_below_its_callers_cgroup(monitor, null, name):
    server, fields = proper(monitor, name, null)
    other = server.new_leaf(OTHER_USER)
    for leaf in f"../uid-{OTHER_USER}/".encode() + other, other, b"../..", bytes(monitor.cgroup):
        assert "open the call's cgroup" in server.ask(name, **fields | {"leaf": leaf})[1]
    assert server.ask(name, **fields)[1] == ""


def test_the_server_cannot_be_its_own_caller(monitor):
    server = fresh(monitor)
    assert server.new_caller(USER) != 0
    assert server.new_caller(server.uid) == 0


def test_what_may_be_kept_and_adopted(monitor, null):
    server = fresh(monitor)
    with ends_server(monitor, about("KEEP_CHILD", "names a wrong child")):
        server.ask("KEEP_CHILD", child=server.new_worker())
    server, fields = proper(monitor, "KEEP_CHILD", null)
    assert server.ask("KEEP_CHILD", **fields)[1] == ""
    with ends_server(monitor, about("KEEP_CHILD", "names a child that is kept already")):
        server.ask("KEEP_CHILD", **fields)
    with ends_server(monitor, about("ADOPT_CHILD", "came at the wrong time")):
        monitor.current.ask("ADOPT_CHILD")


def test_a_kept_child_cannot_be_named_before_it_is_adopted(monitor):
    child = fresh(monitor).new_kept_worker()[0]
    server = fresh(monitor, ready=False)
    with ends_server(monitor, about("END_CHILD", "names a wrong child")):
        server.ask("END_CHILD", child=child)


def test_kept_children_go_to_the_next_server(monitor):
    server = fresh(monitor)
    (first, first_pid), (second, second_pid) = (server.new_kept_worker() for _ in range(2))
    server.new_worker(launched=True)
    for _ in range(2):  # the first dies while it adopts
        server = fresh(monitor, ready=False)
        wait_until(lambda: set(monitor.children()) == {first_pid, second_pid})
        adopted = [server.adopt() for _ in range(3)]
        assert [one[:3] for one in adopted] == [(first, USER, 0), (second, USER, 0), (0, 0, 0)]
        assert [fd is None for fd in adopted[0][3]] == [False, True, False]
    server.ask("END_CHILD", child=first)
    wait_until(lambda: monitor.children() == [second_pid])
    server.ask("READY")
    server.ask("SYNC")
    assert harness.is_running(second_pid)
    fresh(monitor)  # adopts nothing
    wait_until(lambda: not monitor.children())


def test_a_kept_child_that_exits_is_reported_once(monitor, null):
    server, fields = proper(monitor, "START_PROXY", null)
    proxy = server.ask("START_PROXY", **fields)[0]  # it cannot use these descriptors, and exits
    server.ask("KEEP_CHILD", child=proxy)
    (early, early_pid), (late, late_pid) = (server.new_kept_worker() for _ in range(2))
    server = fresh(monitor, ready=False)
    os.kill(early_pid, signal.SIGKILL)
    wait_until(lambda: monitor.children() == [late_pid])
    assert [server.adopt()[:3] for _ in range(3)] == [
        (proxy, USER, 1), (early, USER, 1), (late, USER, 0)]
    os.kill(late_pid, signal.SIGKILL)
    exits = iter(lambda: struct.unpack_from("Q", server.event("EXITED"))[0], late)
    assert early not in exits


def test_a_servers_last_request_ends_a_kept_child(monitor):
    server = fresh(monitor)
    child = server.new_kept_worker()[0]
    os.kill(monitor.pid, signal.SIGSTOP)
    for _ in range(5):
        server.ask("STATUS")
    server.ask("END_CHILD", child=child)
    os.kill(server.pid, signal.SIGKILL)
    wait_until(lambda: not harness.is_running(server.pid))
    os.kill(monitor.pid, signal.SIGCONT)
    assert monitor.next_server(ready=False).adopt()[0] == 0


MALFORMED = about("SYNC", "is malformed")
UNREADABLE = ": read a request: Bad message"
GARBAGE = {
    "short header": (b"\2\0\0\0", 0, UNREADABLE),
    "unknown type": (HEADER.pack(len(REQUESTS), 0, 0), 0, f": request {len(REQUESTS)} is unknown"),
    "short body": (packet("SYNC", request_body()[:-1]), 0, MALFORMED),
    "long body": (packet("SYNC", request_body() + b"x"), 0, MALFORMED),
    "wrong size": (packet("SYNC", request_body())[:-1], 0, UNREADABLE),
    "flag": (packet("SYNC", request_body(flag=2)), 0, MALFORMED),
    "endless leaf": (packet("SYNC", request_body(leaf=b"x" * 132)), 0, MALFORMED),
    "oversized": (packet("SYNC", bytes(100_000)), 0, UNREADABLE),
    "body in a descriptor": (HEADER.pack(2, 100_000, 16), 1, UNREADABLE),
    "missing descriptors": (packet("SYNC", request_body(), 4), 0, UNREADABLE),
    "unannounced descriptors": (packet("SYNC", request_body()), 3, UNREADABLE),
    "many descriptors": (packet("SYNC", request_body(), 4), 200, ""),
    **{f"random {seed}": (random.Random(seed).randbytes(172), 0, "") for seed in range(3)},
}


@pytest.mark.parametrize("case", GARBAGE)
def test_garbage(monitor, null, case):
    data, fd_count, saying = GARBAGE[case]
    fresh(monitor)
    held = len(monitor.descriptors(monitor.pid))
    with ends_server(monitor, saying):
        monitor.current.send(data, [null] * fd_count)
    wait_until(lambda: len(monitor.descriptors(monitor.pid)) <= held)
    assert monitor.descriptors(monitor.pid).count(os.devnull) < 10


def test_a_server_that_reads_no_answers(monitor):
    server = fresh(monitor)
    with ends_server(monitor, ": the answer to sync could not be sent"):
        while True:
            server.send(packet("SYNC", request_body()))


def test_callers_wait_while_the_server_reads_no_events(monitor):
    server = fresh(monitor)
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(monitor.socket))
            server.ask("SYNC")
        assert all(server.event("CALLER")[:8] != bytes(8) for _ in range(200))


def test_a_stop_removes_whatever_cgroups_the_server_could_make(scratch):
    with stand_in.Monitor(scratch) as own:
        with pytest.raises(BlockingIOError):
            own.cgroup.joinpath("calls", *[".deep"] * 20).mkdir(parents=True)
        assert (own.cgroup / "calls/.deep/.deep").exists()
    assert not (own.cgroup / "calls").exists()


def test_the_monitor_gives_up_when_no_server_gets_ready(scratch):
    own = stand_in.Monitor(scratch)
    try:
        for _ in range(10):
            own.next_server(ready=False)
        assert own.process.poll() is None
        own.current.held.close()
        assert own.process.wait(harness.TIMEOUT) == 1
    finally:
        own.kill()
