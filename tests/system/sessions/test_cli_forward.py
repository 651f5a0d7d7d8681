"""`tooljail forward`."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
import websockets

import cli_support
import harness
from cli_support import Caller, printed, refusal
from harness import MIB, wait_until

caller, session = cli_support.caller, cli_support.session

# Speaks first, and answers the end of its input.
SERVER = """
import socketserver

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(b"hello")
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")

class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address, request_queue_size = True, 128

server = Server(("127.0.0.1", 3000), Echo)
print("ready", flush=True)
server.serve_forever()
"""
WEBSOCKET_SERVER = """
import asyncio, websockets

async def echo(peer):
    async for message in peer:
        await peer.send(message)

async def main():
    async with websockets.serve(echo, "127.0.0.1", 3000):
        print("ready", flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


def serve(caller, session, code=SERVER):
    call = caller.output("--session", session, "--detach", "/usr/bin/python3", "-c", code).strip()
    wait_until(lambda: caller.command("logs", call).stdout)
    return call


@contextlib.contextmanager
def forward(caller, session, *flags):
    with caller.start_command("forward", "--json", *flags, session, "0:3000") as process:
        place = json.loads(process.stdout.readline())
        yield process, (place["address"], place["port"])


def connect(address):
    return socket.create_connection(address, harness.TIMEOUT)


def greeting(address):
    with connect(address) as peer:
        return peer.recv(5)


def test_many_connections_at_once_each_with_half_close(caller, session):
    serve(caller, session)
    with forward(caller, session) as (_, address), contextlib.ExitStack() as stack:
        peers = [stack.enter_context(connect(address)) for _ in range(30)]
        assert {peer.recv(5) for peer in peers} == {b"hello"}
        for number, peer in enumerate(peers):
            peer.sendall(b"%d" % number)
            peer.shutdown(socket.SHUT_WR)
        for number, peer in enumerate(peers):
            assert peer.makefile("rb").read() == b"%dbye" % number


def test_much_data_flows_both_ways_at_once(caller, session):
    data = os.urandom(16 * MIB)
    serve(caller, session)
    with forward(caller, session) as (_, address), connect(address) as peer, \
            ThreadPoolExecutor() as pool:
        echoed = pool.submit(peer.makefile("rb").read)
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        assert echoed.result() == b"hello" + data + b"bye"


def test_a_websocket_opens_carries_messages_and_closes(caller, session):
    async def talk(host, port):
        async with websockets.connect(f"ws://{host}:{port}/") as peer:
            for message in "reload", os.urandom(MIB // 2):
                await peer.send(message)
                assert await peer.recv() == message
        return peer.close_code

    serve(caller, session, WEBSOCKET_SERVER)
    with forward(caller, session) as (_, address):
        assert asyncio.run(talk(*address)) == 1000


def test_a_connection_that_is_reset_leaves_nothing(caller, session):
    serve(caller, session)
    with forward(caller, session) as (process, address):
        with connect(address) as peer:
            assert peer.recv(5) == b"hello"
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        wait_until(lambda: harness.status(process.pid)["Threads"] == "2")


def test_it_listens_on_one_loopback_address_unless_told(caller, session):
    serve(caller, session)
    with caller.start_command("forward", session, "0:3000") as process:
        port = int(re.fullmatch(r"listening on 127.0.0.1:(\d+)\n", process.stdout.readline())[1])
        assert greeting(("127.0.0.1", port)) == b"hello"
        with socket.create_server(("127.0.0.2", port)):  # fails beside a wider listener
            pass
    with forward(caller, session, "--bind", "127.0.0.2") as (_, address):
        assert address[0] == "127.0.0.2" and greeting(address) == b"hello"


def test_it_outlasts_the_server_but_not_the_session(caller, session):
    with forward(caller, session) as (process, address):
        for _ in range(2):
            assert greeting(address) == b""
            assert "not forwarded" in process.stderr.readline()
            call = serve(caller, session)
            assert greeting(address) == b"hello"
            printed(caller.command("kill", call))
            caller.command("logs", "--follow", call)
        printed(caller.command("session", "close", session))
        assert process.wait(harness.TIMEOUT) == 125
        assert process.stderr.read() == f"tooljail: the session {session} has ended\n"


@pytest.mark.parametrize("upgrade", [False, True], ids=["crash", "upgrade"])
def test_it_outlasts_a_restart_of_the_supervisor(start_supervisor, scratch, workspace, upgrade):
    supervisor = start_supervisor()
    caller = Caller(supervisor.socket, scratch, workspace)
    with caller.session() as session, forward(caller, session) as (process, address):
        serve(caller, session)
        old = supervisor.server()
        os.kill(*((supervisor.pid, signal.SIGUSR2) if upgrade else (old, signal.SIGKILL)))
        wait_until(lambda: supervisor.server() not in (old, None))
        wait_until(lambda: greeting(address) == b"hello")
        printed(caller.command("session", "close", session))
        assert process.wait(harness.TIMEOUT) == 125
        assert process.stderr.read().endswith(" has ended\n")


def test_a_port_that_is_taken_comes_with_the_remedy(caller, session, listener):
    assert "0:PORT" in refusal(caller.command("forward", session, listener.getsockname()[1]))


@pytest.mark.parametrize("ports", ["", "0", "65536", "http", "1:", ":1", "1:2:3", "9" * 30, "1 "])
def test_bad_ports(caller, ports):
    assert "is not PORT or LOCAL:PORT" in refusal(caller.command("forward", "any", ports))


def test_other_mistakes(caller, session):
    assert "missing" in refusal(caller.command("forward", "missing", "0:1"))
    assert "name a session and a port" in refusal(caller.command("forward", session))
    assert "IP address" in refusal(caller.command("forward", "--bind", "here", session, "0:1"))
