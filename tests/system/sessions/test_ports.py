"""Connect: a byte stream to a port of a session's loopback."""

import contextlib
import json
import os
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from errands import Session
from harness import MIB, OTHER_USER, USER, wait_until
from renewing import Installed
from sessions_support import crash_server
from tenants_support import refused

PORT = 8000
SERVER = """
import socket, sys, threading, time

def echo(peer):
    peer.sendall(b"hello")
    while data := peer.recv(65536):
        peer.sendall(data)
    peer.sendall(b"bye")

def listen_last(peer):
    peer.shutdown(socket.SHUT_WR)
    open("/tmp/heard", "wb").write(peer.makefile("rb").read())

def idle(peer):
    time.sleep(600)

def serve(peer):
    with peer:
        globals()[sys.argv[1]](peer)

family = socket.AF_INET6 if ":" in sys.argv[2] else socket.AF_INET
server = socket.create_server((sys.argv[2], int(sys.argv[3])), family=family)
print("ready")
while True:
    threading.Thread(target=serve, args=[server.accept()[0]]).start()
"""


@pytest.fixture
def session(supervisor):
    with Session(supervisor) as opened:
        yield opened


def serve(session, behaviour="echo", address="127.0.0.1", port=PORT):
    assert session.serve(SERVER, behaviour, address, port) == "ready"


def greeted(session, port=PORT):
    stream = session.upgrade("Connect", port=port)
    assert stream.exactly(5) == b"hello"
    return stream


def exchange(stream, data):
    stream.socket.sendall(data)
    assert stream.exactly(len(data)) == data


@pytest.mark.guest
def test_either_side_can_speak_and_a_half_close_is_passed_on(session):
    serve(session)
    with greeted(session) as stream:
        for data in b"\x81\x04ping", b"\0", harness.encode("List"):
            exchange(stream, data)
        stream.socket.shutdown(socket.SHUT_WR)
        assert stream.rest() == b"bye"
    assert session.close()["denials"] == []


def test_the_reply_can_bring_the_socket_itself(supervisor, session):
    serve(session)
    with supervisor.connect() as connection:
        connection.send("Connect", {"session": session.id, "port": PORT, "descriptor": True},
                        upgrade=True)
        reply, [fd], _, _ = socket.recv_fds(connection.socket, MIB, 2)
        assert json.loads(reply.rstrip(b"\0")) == {"parameters": {}}
        with socket.socket(fileno=fd) as port, port.makefile("rb") as heard:
            assert port.getpeername() == ("127.0.0.1", PORT)
            port.sendall(b"ping")
            port.shutdown(socket.SHUT_WR)
            assert heard.read() == b"hellopingbye"
        [helper] = session.errands()
    wait_until(lambda: not harness.is_running(helper))


@contextlib.contextmanager
def untaken_socket(supervisor):
    """A connection whose reply lies unread after its session has ended. The kernel lets one real
    uid have only so many descriptors on their way."""
    with Session(supervisor, USER) as session, supervisor.connect(USER) as connection:
        serve(session)
        connection.send("Connect", {"session": session.id, "port": PORT, "descriptor": True},
                        upgrade=True)
        connection.socket.recv(1, socket.MSG_PEEK)
        [helper] = session.errands()
        real, effective, *_ = harness.status(helper)["Uid"].split()
        assert real == effective  # not the one that all jails share
        connection.socket.shutdown(socket.SHUT_RDWR)
        session.close()
        yield connection


@pytest.mark.parametrize("then", ["reads", "closes"])
def test_a_socket_that_is_never_taken_counts_against_its_caller(start_supervisor, then):
    def metrics():
        return supervisor.call("GetMetrics", uid=USER)["text"]

    def connections():
        return int(metrics().split("\ntooljail_connections ")[1].split()[0]) - 1

    supervisor = start_supervisor()
    with untaken_socket(supervisor) as connection:
        time.sleep(1.5)  # the server looks again each second
        wait_until(lambda: connections() == 1, "only this connection to be left")
        assert "InvalidRequest" not in metrics()
        if then == "reads":
            assert connection.receive() == {"parameters": {}}
        else:
            connection.close()
        wait_until(lambda: connections() == 0, "the connection to go")


def test_the_client_can_send_after_the_servers_half_close(session):
    serve(session, "listen_last")
    data = random.Random(0).randbytes(4 * MIB)
    with session.upgrade("Connect", port=PORT) as stream:
        assert stream.rest() == b""
        stream.socket.sendall(data)
    wait_until(lambda: session.read("/tmp/heard") == data)


def test_streams_carry_much_both_ways_at_once(session):
    serve(session)

    def pump(seed):
        data = random.Random(seed).randbytes(8 * MIB)
        with greeted(session) as stream, ThreadPoolExecutor(1) as sender:
            sender.submit(stream.socket.sendall, data)
            return stream.exactly(len(data)) == data

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(pump, range(4)))


def test_a_server_that_listens_only_on_ipv6_is_reached(session):
    if not os.path.exists("/proc/net/if_inet6"):
        pytest.skip("the kernel has no IPv6")
    serve(session, address="::1")
    with greeted(session) as stream:
        exchange(stream, b"six")


def test_only_the_sessions_own_loopback_is_reached(supervisor, session, listener):
    port = listener.getsockname()[1]
    with Session(supervisor) as other:
        serve(other, port=port)
        with refused("PortClosed", f"port {port}", retry=True):
            session.upgrade("Connect", port=port)
        greeted(other, port).connection.close()
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_bad_requests_are_refused(supervisor, session):
    for port in 0, 65536, "80":
        with refused("InvalidRequest", "port"):
            session.upgrade("Connect", port=port)
    with refused("InvalidRequest", "upgrade"):
        session.call("Connect", port=PORT)
    for flag in "more", "oneway":
        with supervisor.connect() as connection:
            connection.send("Connect", {"session": session.id, "port": PORT}, upgrade=True,
                            **{flag: True})
            with pytest.raises(harness.Refused if flag == "more" else harness.Closed):
                connection.reply()


def test_a_policy_without_sockets_has_no_ports(supervisor):
    with Session(supervisor, policy="strict") as session:
        with refused("NotPermitted", "no sockets"):
            session.upgrade("Connect", port=PORT)
        assert session.close()["denials"] == []


def test_another_caller_cannot_connect(supervisor):
    with Session(supervisor, USER) as session:
        serve(session)
        with refused("NoSuchSession", ""):
            Session.existing(supervisor, OTHER_USER, session.id).upgrade("Connect", port=PORT)
        greeted(session).connection.close()


def test_the_relay_ends_when_the_client_has_gone(session):
    serve(session, "idle")
    with session.upgrade("Connect", port=PORT):
        [helper] = session.errands()
    wait_until(lambda: not harness.is_running(helper))


@pytest.mark.parametrize("how", ["kill", "close"])
def test_a_stream_that_is_cut_ends_without_a_reply(session, how):
    serve(session)
    with greeted(session) as stream:
        if how == "kill":
            os.kill(*session.errands(), signal.SIGKILL)
        else:
            session.close()
        assert stream.rest() in (b"", b"bye")


@pytest.mark.parametrize("replace", [crash_server, Installed.upgrade])
def test_a_stream_outlives_the_server(scratch, replace):
    with Installed(scratch) as supervisor, Session(supervisor) as session:
        serve(session)
        with greeted(session) as stream:
            old = supervisor.server()
            replace(supervisor)
            wait_until(lambda: not harness.is_running(old))
            with greeted(session) as later:
                exchange(later, b"new")
            exchange(stream, b"still here")
            stream.socket.shutdown(socket.SHUT_WR)
            assert stream.rest() == b"bye"
