"""Tools that give up on a host which says nothing do not use up the proxy's connections."""

import contextlib
import socket

import pytest

import forge
import harness
from forge import HOST, SECRET
from network import ADDRESS, Call, denied, read_all

TRIES = 270  # the proxy has 256 places
HELLO = f"GET http://{HOST}/hello HTTP/1.0\r\n\r\n"
SILENT = "silent.mirror.test"


@pytest.fixture(scope="module")
def site():
    with forge.Site() as running, running.forge(80, token=None):
        yield running


@pytest.fixture(params=["no handshake", "no name", "no answer"])
def silent(request, site):
    """The name and port of a host that is silent in one of three ways."""
    site.dns.records[SILENT] = None if request.param == "no name" else [ADDRESS]
    with contextlib.ExitStack() as stack:
        with site.inside():
            backlog = 0 if request.param == "no handshake" else 2 * TRIES
            server = stack.enter_context(socket.create_server((ADDRESS, 0), backlog=backlog))
            stack.enter_context(socket.create_connection(server.getsockname()))  # fills the queue
        yield f"{SILENT}:{server.getsockname()[1]}"


@pytest.mark.parametrize("way", ["plain", "tunnel", "opened"])
def test_curl_gives_up_again_and_again(site, silent, way):
    url = f"{'http' if way == 'plain' else 'https'}://{silent}/[1-{TRIES}]"
    receipt = site.jails.sh(
        f"""curl -s --parallel --parallel-immediate --parallel-max 90 --max-time 0.3 $2 \
                 -w '%{{exitcode}} ' "$1"; curl -sS http://{HOST}/hello""", url,
        "--insecure --cacert /dev/null",  # loading the bundle each time would take seconds
        allowHosts=[silent, HOST],
        secrets=[{**SECRET, "hosts": [silent]}] if way == "opened" else [])
    *codes, last = harness.output(receipt).split(" ")
    assert (len(codes), last) == (TRIES, "hello") and "28" in codes
    assert receipt["denials"] == []


def test_only_those_who_hung_up_lose_their_place(site, silent):
    with Call(site.jails, [silent, HOST]) as call:
        waiting = call.connect(f"CONNECT {HOST}:80 HTTP/1.1\r\n\r\n")
        assert waiting.recv(100).startswith(b"HTTP/1.1 200")
        for _ in range(TRIES):
            call.connect(f"GET http://{silent}/ HTTP/1.1\r\n\r\n").close()
        assert read_all(call.connect(HELLO)).endswith(b"hello")
        waiting.sendall(b"GET /hello HTTP/1.0\r\n\r\n")
        assert read_all(waiting).endswith(b"hello")
        assert denied(call.finish(), "limit") == {}


def test_a_tool_that_has_only_stopped_sending_is_served(site):
    with Call(site.jails, [HOST]) as call:
        link = call.connect(HELLO)
        link.shutdown(socket.SHUT_WR)
        assert read_all(link).endswith(b"hello")
