"""The proxy's HTTP and SOCKS5, byte by byte: framing, bad input and limits."""

import hashlib
import http.client
import os
import random
import socket

import pytest

import harness
import network
from network import ADDRESS, Call, denied, reached, read_all

CONNECTIONS = 256


@pytest.fixture(scope="module")
def dns():
    with network.serving(network.Dns()) as server:
        yield server


@pytest.fixture(scope="module")
def jails(dns):
    with harness.Supervisor(dns.config()) as supervisor:
        yield supervisor


@pytest.fixture
def web(scratch):
    with network.serving(network.Web(scratch)) as server:
        yield server


@pytest.fixture
def call(jails, web):
    with Call(jails, [web.target("*.mirror.test"), web.target(ADDRESS)]) as running:
        yield running
        assert running.finish()["warnings"] == []


def client(call):
    connection = http.client.HTTPConnection("unused.test")
    connection.sock, connection.auto_open = call.connect(), False
    return connection


def ask(connection, method, url, *args, **options):
    connection.request(method, url, *args, **options)
    response = connection.getresponse()
    return response.status, response.read()


def status(link):
    return int(read_all(link).split()[1])


def test_every_request_on_a_connection_is_checked(call, web):
    connection = client(call)
    assert ask(connection, "GET", web.url()) == (200, b"hello")
    assert ask(connection, "GET", web.url(name="other.test"))[0] == 403
    assert ask(connection, "HEAD", web.url("/")) == (200, b"")
    assert ask(connection, "GET", web.url(name="b.mirror.test")) == (200, b"hello")
    assert len(web.seen) == 2
    assert denied(call.finish()) == {web.target("other.test"): 1}


@pytest.mark.parametrize("body", [
    "Content-Length: 2\r\n\r\nhi",
    "Transfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nA: b\r\n\r\n",
], ids=["length", "chunked"])
def test_a_pipelined_request_is_checked(call, web, body):
    answers = read_all(call.connect(f"POST {web.url()} HTTP/1.1\r\n{body}"
                                    f"GET {web.url(name='other.test')} HTTP/1.0\r\n\r\n"))
    assert hashlib.sha256(b"hi").hexdigest().encode() + b"HTTP/1.1 403" in answers
    assert not web.seen


def test_the_body_of_a_refused_request_is_not_a_request(call, web):
    inner = f"GET {web.url()} HTTP/1.0\r\n\r\n"
    answers = read_all(call.connect(
        f"POST http://other.test/ HTTP/1.1\r\nContent-Length: {len(inner)}\r\n\r\n{inner}"))
    assert answers.count(b"HTTP/1.1 ") == 1 and not web.seen
    assert status(call.connect(inner)) == 200


def test_the_host_field_agrees_with_what_was_checked(call, web):
    ask(client(call), "GET", web.url(), headers={"Host": "other.test", "Proxy-Authorization": "x"})
    [(path, fields)] = web.seen
    assert (path, fields.get_all("Host")) == ("/hello", [web.target()])
    assert "Proxy-Authorization" not in fields


def test_large_bodies_arrive_whole(call, web, scratch):
    generator, connection = random.Random(1), client(call)
    parts = [generator.randbytes(generator.randrange(1, 200_000)) for _ in range(60)]
    data = b"".join(parts)
    digest = hashlib.sha256(data).hexdigest().encode()
    (scratch / "file").write_bytes(data)
    web.raw["/chunks"] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"".join(
        b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])
    web.raw["/rest"] = b"HTTP/1.0 200 OK\r\n\r\n" + data
    assert ask(connection, "POST", web.url(), data) == (200, digest)
    assert ask(connection, "POST", web.url(), iter(parts)) == (200, digest)
    for path in ("/file", "/chunks", "/rest"):
        assert ask(connection, "GET", web.url(path)) == (200, data)


def test_expect_continue(call, web):
    link = call.connect(f"POST {web.url()} HTTP/1.1\r\nExpect: 100-continue\r\n"
                        "Connection: close\r\nContent-Length: 2\r\n\r\n")
    assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    link.sendall(b"hi")
    assert status(link) == 200


def test_bad_responses(call, web):
    for response in (b"", b"nonsense\r\n", b"HTTP/1.1 200 OK\r\nA: " + b"a" * 20000):
        web.raw["/bad"] = response
        assert ask(client(call), "GET", web.url("/bad"))[0] == 502
    web.raw["/short"] = b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf"
    with pytest.raises(http.client.IncompleteRead):
        ask(client(call), "GET", web.url("/short"))


def test_a_host_that_cannot_be_reached_is_no_denial(call, dns, web):
    dns.records.update({"gone.mirror.test": [], "down.mirror.test": ["127.0.0.3"],
                        "two.mirror.test": ["127.0.0.3", ADDRESS]})
    with socket.socket() as closed:
        closed.bind(("127.0.0.3", web.port))
        for name, code, text in [("gone", 502, b"no such name"), ("down", 502, b"refused"),
                                 ("two", 200, b"hello")]:
            answer = ask(client(call), "GET", web.url(name=f"{name}.mirror.test"))
            assert answer[0] == code and text in answer[1]
    assert denied(call.finish()) == {}


def test_bad_requests(call, web):
    start = f"POST {web.url()} HTTP/1.1\r\n"
    for request, code in [
        ("nonsense\r\n", 400),
        ("\x16\x03\x01", 400),
        ("GET /hello HTTP/1.1\r\n\r\n", 400),
        (f"CONNECT {web.target()}\0.other.test HTTP/1.1\r\n\r\n", 400),
        (start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (start + "Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (start + "Transfer-Encoding: chunked\r\n\r\n1\r\ntoo long\r\n", 400),
        (start + "A: " + "a" * harness.MIB, 431),
        (start + "A: b\r\n" * 129, 431),
        (start + f"A: {'a' * 12000}\r\n" * 3, 431),
    ]:
        assert status(call.connect(request)) == code, request[:80]


def test_odd_spellings_of_a_granted_address(call, web):
    for name in ("0x7f.2", "2130706434", "017700000002", "127.2", "127.0.0.02", "[::1%25lo]"):
        assert status(call.connect(f"CONNECT {web.target(name)} HTTP/1.1\r\n\r\n")) == 400
        assert status(call.connect(f"GET {web.url(name=name)} HTTP/1.1\r\n\r\n")) == 400
    assert status(call.connect(f"GET {web.url(name='[::ffff:7f00:2]')} HTTP/1.0\r\n\r\n")) == 200
    assert reached(call.finish()) == {web.target(ADDRESS): 1}


def test_socks(call, web):
    def name(text):
        return bytes([3, len(text)]) + text

    for command, address, code in [
        (1, name(b"www.mirror.test"), 0),
        (1, b"\1" + socket.inet_aton(ADDRESS), 0),
        (1, b"\4" + socket.inet_pton(socket.AF_INET6, f"::ffff:{ADDRESS}"), 0),
        (1, name(b"other.test"), 2),
        (1, name(b"other.test\0.mirror.test"), 1),
        (1, name(b"0x7f.2"), 1),
        (1, name(b""), 1),
        (2, name(b"www.mirror.test"), 7),
        (3, name(b"www.mirror.test"), 7),
        (1, b"\x09", 8),
    ]:
        answer = read_all(call.connect(bytes([5, 2, 2, 0, 5, command, 0]) + address +
                                       web.port.to_bytes(2, "big") +
                                       b"GET /hello HTTP/1.0\r\n\r\n"))
        assert answer[:4] == bytes([5, 0, 5, code]), address
        assert answer.endswith(b"hello") == (code == 0)
    assert read_all(call.connect(b"\5\1\2")) == b"\5\xff"


def test_too_many_connections(call, web):
    request = f"CONNECT {web.target(ADDRESS)} HTTP/1.1\r\n\r\n"
    links = [call.connect(request) for _ in range(CONNECTIONS)]
    assert all(link.recv(100).startswith(b"HTTP/1.1 200") for link in links)
    assert call.connect().recv(100).startswith(b"HTTP/1.1 503")
    assert {"kind": "limit", "target": "connections", "count": 1} in call.finish()["denials"]


def test_abandoned_connections_are_given_back(call, web, scratch):
    def descriptors():
        return len(os.listdir(f"/proc/{call.proxy}/fd"))

    (scratch / "large").write_bytes(bytes(8 * harness.MIB))
    idle = call.connect(f"CONNECT {web.target()} HTTP/1.1\r\n\r\n")
    assert idle.recv(100).startswith(b"HTTP/1.1 200")
    before, generator = descriptors(), random.Random(2)
    download = f"GET {web.url('/large')} HTTP/1.1\r\n\r\n"
    for _ in range(CONNECTIONS):
        request = generator.choice([
            download, f"CONNECT {web.target()} HTTP/1.1\r\n\r\nGET /large HTTP/1.0\r\n\r\n",
            f"POST {web.url()} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"])
        cut = generator.choice([len(request), generator.randrange(len(request))])
        with call.connect(request[:cut]) as link:
            if cut == len(request):
                assert link.recv(12) == b"HTTP/1.1 200"
    harness.wait_until(lambda: descriptors() <= before + 4)  # the idle tunnel's pipes
    assert ask(client(call), "GET", web.url()) == (200, b"hello")


def test_slow_peers_are_dropped_and_hold_up_nobody(call, dns, web):
    dns.records["silent.mirror.test"] = None
    tunnel = call.connect(f"CONNECT {web.target()} HTTP/1.1\r\n\r\n")
    lookup = call.connect(f"GET {web.url(name='silent.mirror.test')} HTTP/1.0\r\n\r\n")
    mute, socks, half = call.connect(), call.connect(b"\5"), call.connect("GET http://")
    assert ask(client(call), "GET", web.url()) == (200, b"hello")
    assert (read_all(mute), read_all(socks), status(half), status(lookup)) == (b"", b"", 408, 502)
    tunnel.sendall(b"GET /hello HTTP/1.0\r\n\r\n")
    assert read_all(tunnel).endswith(b"hello")


def test_a_tool_that_does_not_read_costs_no_memory(call, web, scratch):
    def memory():
        return int(harness.status(call.proxy)["RssAnon"].split()[0]) * harness.KIB

    with open(scratch / "large", "wb") as file:
        file.truncate(harness.GIB)
    assert ask(client(call), "GET", web.url()) == (200, b"hello")
    before = memory()
    stalled = call.connect(f"GET {web.url('/large')} HTTP/1.1\r\n\r\n")
    with call.connect(f"GET {web.url('/large')} HTTP/1.1\r\n\r\n").makefile("rb") as busy:
        assert len(busy.read(64 * harness.MIB)) == 64 * harness.MIB
    assert memory() - before < 2 * harness.MIB
    assert stalled.recv(12) == b"HTTP/1.1 200"
