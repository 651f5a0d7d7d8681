"""HTTP through a connection that the proxy has opened, for a rule or for a secret."""

import asyncio
import random
import socket
import ssl

import pytest
from websockets.exceptions import InvalidHandshake
from websockets.legacy import client as ws_client, server as ws_server  # in Debian 12 and 13

import harness
import network
from opened import CHUNKED, CLOSE, NAME, VALUE, chunk, page
from opened import site_fixture, start_call_fixture, start_site_fixture, world_fixture  # noqa: F401


@pytest.fixture(params=["rule", "secret"])
def call(request, start_call, site):
    if request.param == "rule":
        return start_call(allowRequests=[site.rule("*", "/*")])
    return start_call(secrets=[site.secret(plain=True)])


@pytest.fixture
def client(call, site):
    return call.client(site.target())


def test_both_sides_are_kept_alive(client, site):
    for method, body in [("GET", b""), ("HEAD", b""), ("POST", b"a"), ("GET", b""), ("GET", b"")]:
        assert client.ask(method=method, body=body).status == 200
    first, second, third, fourth, fifth = (request.link for request in site.seen)
    assert first is second and fourth is fifth
    assert site.seen[2].fields["Connection"] == "close" and third is not fourth  # after a body


def test_a_host_that_closes_its_idle_connection(client, site):
    for method, body in ("GET", b""), ("GET", b""), ("POST", b"a"):
        assert client.ask(method=method, body=body).body == b"ok"
        site.hang_up()
    assert len(site.seen) == 3


def test_a_host_that_closes_as_the_next_request_arrives(call, client, site):
    """A tool asks again when a kept connection closes, but not after a 502."""
    site.pages["/late"] = [CLOSE]
    assert client.ask().body == b"ok"
    client.send("/late")
    assert client.rest() == b""
    assert call.client(site.target()).ask("/late").status == 502


def test_a_host_that_says_close(client, site):
    site.pages["/"] = [page(fields="Connection: close\r\n")]
    assert [client.ask().body for _ in range(2)] == [b"ok", b"ok"]
    assert site.seen[0].link is not site.seen[1].link


def test_what_a_host_sends_unasked_is_no_answer_to_the_next_request(client, site):
    site.pages["/more"] = [page() + page("unasked")]
    assert [client.ask(path).body for path in ("/more", "/")] == [b"ok", b"ok"]


def test_the_hosts_connection_ends_with_the_tools(client, site):
    assert client.ask().status == 200 and site.links
    client.close()
    harness.wait_until(lambda: not site.links)


def test_events_arrive_as_they_are_sent(client, site):
    put = site.feed("/")
    put(CHUNKED)
    client.send()
    response = client.begin()
    for event in b"data: one\n\n", b'{"two":2}', b"three ":
        put(chunk(event))
        assert response.read(len(event)) == event
    put(chunk(b""))
    assert response.read() == b""


@pytest.mark.parametrize("way", ["connect", "plain-connect", "https-url"])
def test_large_bodies_arrive_whole(call, site, way):
    generator, client = random.Random(1), call.client(site.target(), way)
    parts = [generator.randbytes(generator.randrange(1, 200_000)) for _ in range(40)]
    data, chunks = b"".join(parts), b"".join(map(chunk, [*parts, b""]))
    client.ask(method="PUT", body=data)
    client.link.sendall(client.head("/", "Transfer-Encoding: chunked\r\n", "POST") + chunks)
    assert client.receive().status == 200
    assert [request.body == data for request in site.seen] == [True, True]
    for pieces in [page(data)], [CHUNKED, chunks], [b"HTTP/1.0 200 OK\r\n\r\n", data, CLOSE]:
        site.pages["/"] = pieces
        assert client.ask().body == data


def test_a_side_that_does_not_read_costs_no_memory(world, call, client, site):
    def memory():
        return sum(int(harness.status(pid).get("RssAnon", "0").split()[0])
                   for pid in network.proxies(world.supervisor)) * harness.KIB

    site.pages["/"] = [CHUNKED, *[chunk(b"some words " * 100_000)] * 1000]
    assert client.ask("/first").status == 200
    before, busy = memory(), call.client(site.target())
    client.send()
    busy.send()
    assert len(busy.begin().read(32 * harness.MIB)) == 32 * harness.MIB
    assert memory() - before < 4 * harness.MIB or world.supervisor.is_sanitized()
    assert client.begin().read(4) == b"some"


def test_expect_continue(client, site):
    client.send("/", "Expect: 100-continue\r\nContent-Length: 2\r\n", "POST")
    assert client.file.readline() + client.file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.link.sendall(b"hi")
    assert client.receive().body == b"ok" and site.seen[0].body == b"hi"


def test_responses_without_a_body(client, site):
    for method, status, field in [("HEAD", 200, "Content-Length: 5"), ("GET", 204, "A: b"),
                                  ("HEAD", 200, "Transfer-Encoding: chunked"),
                                  ("GET", 304, "Content-Length: 5")]:
        site.pages["/empty"] = [f"HTTP/1.1 {status} Fine\r\n{field}\r\n\r\n".encode()]
        response = client.ask("/empty", method=method)
        assert (response.status, response.body) == (status, b"")
        if "Length" in field:
            assert response.headers["Content-Length"] == "5"
        assert client.ask().body == b"ok"


def test_http_1_0(client, site):
    client.link.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert client.rest().endswith(b"\r\n\r\nok")
    assert site.seen[0].fields["Host"] == site.target()


def test_a_request_is_answered_after_the_tool_has_said_all(call, site):
    client = call.client(site.target(), "plain-connect")
    client.send()
    client.link.shutdown(socket.SHUT_WR)
    assert client.receive().body == b"ok"


def test_only_http_1_1_is_offered(call, site):
    client = call.client(site.target(), protocols=["h2", "http/1.1"])
    assert client.link.selected_alpn_protocol() == "http/1.1"
    with pytest.raises(ssl.SSLError, match="(?i)application.protocol|alert|unknown error"):
        call.client(site.target(), protocols=["h2"])
    assert call.client(site.target(), protocols=[]).ask().status == 200


def test_other_upgrades_are_dropped(client, site):
    assert client.ask("/", "Connection: Upgrade\r\nUpgrade: h2c\r\n").status == 200
    assert "Upgrade" not in site.seen[0].fields


@pytest.mark.parametrize("asked, given", [
    ("websocket", None), (None, "websocket"), ("h2c", "h2c"), ("websocket", "h2c")])
def test_only_an_agreed_websocket_ends_the_judging(start_call, site, asked, given):
    def fields(protocol):
        return f"Connection: Upgrade\r\nUpgrade: {protocol}\r\n" if protocol else ""

    switch = f"HTTP/1.1 101 Switching Protocols\r\n{fields(given)}\r\n".encode()
    site.pages["/open"] = [switch * bool(given) + page()]
    client = start_call(allowRequests=[site.rule("GET", "/open")]).client(site.target())
    client.link.sendall(client.head("/open", fields(asked)) +
                        client.head("/closed", "Connection: close\r\n"))
    answers = client.rest()
    assert b"HTTP/1.1 403" in answers or (given and answers.startswith(b"HTTP/1.1 502"))
    assert site.paths() == ["/open"]


@pytest.mark.parametrize("secure", [True, False], ids=["wss", "ws"])
@pytest.mark.parametrize("secret", [True, False], ids=["secret", "rule"])
def test_websockets(world, start_call, secure, secret):
    messages, seen = ["word", "", random.Random(1).randbytes(300_000), "ü" * 200], []

    async def echo(peer):
        seen.append((peer.request_headers["X-Key"], bool(peer.extensions)))
        async for message in peer:
            await peer.send(message)

    async def talk(port):
        target = f"{NAME}:{port}"
        secrets = [{"name": "TOKEN", "value": VALUE, "hosts": [f"http://{target}"]}] * secret
        call = start_call(allowRequests=[f"GET {target}/chat"], secrets=secrets)
        tls = ssl.create_default_context(cadata=call.authority()) if secure else None

        def connect(path):
            return ws_client.connect(
                f"{'wss' if secure else 'ws'}://{target}{path}", sock=call.tunnel(target), ssl=tls,
                server_hostname=NAME if secure else None, open_timeout=harness.TIMEOUT,
                extra_headers={"X-Key": call.env.get("TOKEN", "none")})

        async with connect("/chat") as peer:
            for message in messages:
                await peer.send(message)
                assert await peer.recv() == message
            await peer.send(["in ", "parts"])
            assert await peer.recv() == "in parts"
            await (await peer.ping())
        assert peer.close_code == 1000
        with pytest.raises(InvalidHandshake, match="403"):
            await connect("/other")

    async def main():
        async with ws_server.serve(echo, network.ADDRESS, 0,
                                   ssl=world.tls if secure else None) as site:
            await asyncio.wait_for(talk(site.sockets[0].getsockname()[1]), harness.TIMEOUT)

    asyncio.run(main())
    assert seen == [(VALUE, False) if secret else ("none", True)]
