"""A host that repeats a secret's value: the tool gets the placeholder."""

import base64
import http.client
import json
import os
import random
import urllib.parse

import pytest

from opened import CHUNKED, CLOSE, OTHER_VALUE, VALUE, WAYS, basic, chunk, page
from opened import site_fixture, start_call_fixture, start_site_fixture, world_fixture  # noqa: F401

ODD = 'k3y/with+odd="signs"\\and more&'
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
RAW = VALUE.encode()


@pytest.fixture
def call(start_call, site):
    return start_call(secrets=[site.secret(plain=True), site.secret("ODD", ODD)])


@pytest.fixture
def token(call):
    return call.env["TOKEN"].encode()


@pytest.fixture
def repeat(call, site):
    """What the tool gets of a body."""
    client = call.client(site.target())

    def through(body):
        site.pages["/"] = [page(body)]
        return client.ask().body
    return through


@pytest.mark.parametrize("way", WAYS)
def test_the_status_line_the_fields_and_the_body(call, site, token, way):
    def echo(request):
        got = request.fields["Authorization"]
        yield f"HTTP/1.1 103 {got}\r\nLink: {got}\r\n\r\n".encode()
        yield page(f"<{got}>", f"Location: /?{got}\r\n{got.split()[1]}: a\r\n", f"401 Bad {got}")

    site.pages["/"] = echo
    client = call.client(site.target(), way)
    client.send("/", f"{call.bearer()}Connection: close\r\n")
    answer = client.rest()
    assert site.seen[0].fields["Authorization"] == f"Bearer {VALUE}" and RAW not in answer
    for form in b"401 Bad Bearer %s\r\n", b"Location: /?Bearer %s\r\n", b"<Bearer %s":
        assert form % token in answer


def test_a_response_that_is_refused_is_not_quoted(call, site):
    for response in [b"%s\r\n\r\n", b"HTTP/1.1 %s\r\n\r\n", b"HTTP/1.1 200 OK\r\n%s\r\n\r\n",
                     b"HTTP/1.1 200 OK\r\nContent-Length: %s\r\n\r\n",
                     b"HTTP/1.1 200 OK\r\nTransfer-Encoding: %s\r\n\r\n"]:
        site.pages["/"] = [response % RAW, CLOSE]
        client = call.client(site.target())
        client.send()
        answer = client.rest()
        assert answer.startswith(b"HTTP/1.1 502") and RAW not in answer


def test_chunk_extensions_and_trailers(call, site):
    site.pages["/"] = [CHUNKED, b"2;a=%s\r\nok\r\n0\r\nX-Key: %s\r\n\r\n" % (RAW, RAW)]
    client = call.client(site.target())
    client.send("/", "Connection: close\r\n")
    answer = client.rest()
    assert b"\r\nok\r\n" in answer and RAW not in answer


def test_escaped_forms(call, repeat):
    in_json = json.dumps(ODD)[1:-1]
    for form in (ODD, in_json, in_json.replace("/", "\\/"), urllib.parse.quote(ODD, safe="")):
        assert repeat(f"<{form}>") == f"<{call.env['ODD']}>".encode(), form


def test_the_basic_string_that_was_sent(start_call, site):
    call = start_call(secrets=[site.secret(value="short")])
    site.pages["/"] = lambda request: [page(request.fields["Authorization"])]
    field = basic(f"user:{call.env['TOKEN']}")
    response = call.client(site.target()).ask("/", f"Authorization: {field}\r\n")
    assert site.seen[0].fields["Authorization"] == basic("user:short")
    assert response.body == field.encode()


def test_base64_at_any_alignment(repeat):
    for before in range(3):
        for after in range(3):
            harmless, telling = (base64.b64encode(b"<" * before + middle + b">" * after)
                                 for middle in (OTHER_VALUE.encode(), RAW))
            assert repeat(harmless) == harmless
            assert telling[8:-8] not in repeat(telling), (before, after)


def test_what_only_resembles_it_is_kept(repeat, token):
    for body in b"", RAW[:-1], RAW[1:], RAW[:-1] + b" " + RAW[-1:], RAW[:9] * 3, token:
        assert repeat(body) == body
    assert repeat(RAW[:9] + RAW + RAW + RAW[:9]) == RAW[:9] + token * 2 + RAW[:9]


def test_a_value_that_starts_with_another(start_call, site):
    call = start_call(secrets=[site.secret(), site.secret("LONG", f"{VALUE}-{OTHER_VALUE}")])
    site.pages["/"] = [page(f"{VALUE}-{OTHER_VALUE} {VALUE}")]
    assert call.client(site.target()).ask().body.decode().split() == [call.env["LONG"],
                                                                      call.env["TOKEN"]]


def test_split_over_chunks(call, site, token):
    client = call.client(site.target())
    for parts in [*([RAW[:at], RAW[at:]] for at in range(1, len(RAW))), map(bytes, zip(RAW))]:
        site.pages["/"] = [CHUNKED, *map(chunk, parts), chunk(b"")]
        assert client.ask().body == token


@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
@pytest.mark.parametrize("name, value", [("TOKEN", RAW), ("ODD", ODD.encode())], ids=["key", "odd"])
def test_split_over_reads(call, site, framing, name, value):
    """The rest is sent only when the tool has what came in one record with the first part."""
    events = b"".join(b"%04d\n%s\n" % (at, value) for at in range(1, len(value)))
    put, wrap = site.feed("/"), chunk if framing == "chunks" else bytes
    put({"length": page(events)[:-len(events)], "chunks": CHUNKED,
         "close": b"HTTP/1.1 200 OK\r\n\r\n"}[framing])
    client = call.client(site.target())
    client.send()
    response = client.begin()
    for at in range(1, len(value)):
        put(wrap(b"%04d\n%s" % (at, value[:at])))
        assert response.read(5) == b"%04d\n" % at
        put(wrap(value[at:] + b"\n"))
        assert response.read(42) == call.env[name].encode() + b"\n"
    put(CLOSE if framing == "close" else wrap(b""))
    assert response.read() == b""


@pytest.mark.parametrize("value, start", [(VALUE, b"is "), (ODD, b"is\n")], ids=["key", "odd"])
def test_what_it_holds_back_does_not_tell_a_right_guess(start_call, site, value, start):
    call = start_call(secrets=[site.secret(value=value)])
    for guess in value[:16].encode(), b"zz-wrong-0000000":
        put, client = site.feed("/"), call.client(site.target())
        put(CHUNKED + chunk(start + guess))
        client.send()
        response = client.begin()
        assert response.read1() == start
        put(chunk(b"\n") + chunk(b""))
        assert response.read() == guess + b"\n"


def test_a_large_body(repeat, token):
    generator = random.Random(1)
    parts = [generator.randbytes(generator.randrange(40_000)) for _ in range(200)]
    parts.append(b"a" * 500_000)
    assert repeat(RAW.join(parts)) == token.join(parts)


def test_the_new_length_is_told_by_chunks_or_by_the_end(call, site, token):
    site.pages["/"] = [page(VALUE)]
    client = call.client(site.target())
    for version, coding in ("1.1", "chunked"), ("1.0", None):
        response = client.ask(version=version)
        assert (response.body, response.headers["Transfer-Encoding"]) == (token, coding)
        assert "Content-Length" not in response.headers


def test_a_body_that_is_cut_short_does_not_look_whole(call, site):
    for start in page(b"a b " + RAW)[:-1], CHUNKED + chunk(b"a b " + RAW[:-1]):
        site.pages["/"] = [start, CLOSE]
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            call.client(site.target()).ask()


def frame(data, first=0x81):
    size = len(data)
    if size < 126:
        return bytes([first, size]) + data
    return bytes([first, 126 + (size > 65535)]) + size.to_bytes(8 if size > 65535 else 2,
                                                                "big") + data


def read_frame(file):
    first, size = file.read(2)
    if size >= 126:
        size = int.from_bytes(file.read(2 if size == 126 else 8), "big")
    return first, file.read(size)


@pytest.fixture
def websocket(call, site):
    """A function that sends as the host, and the file that the tool reads."""
    put, client = site.feed("/"), call.client(site.target())
    put(SWITCH)
    client.send("/", UPGRADE + call.bearer())
    assert client.begin().status == 101
    assert site.seen[0].fields["Authorization"] == f"Bearer {VALUE}"
    return put, client.file


def assert_overwritten(got, before, after):
    assert len(got) == len(before + RAW + after) and got.startswith(before) and got.endswith(after)
    assert RAW[:8] not in got and RAW[-8:] not in got


def test_websocket_frames(websocket):
    put, file = websocket
    for first, size in (0x81, 0), (0x82, 200), (0x82, 70_000), (0x89, 3), (0x88, 2):
        before = os.urandom(size)
        put(frame(before + RAW, first))
        kind, got = read_frame(file)
        assert kind == first
        assert_overwritten(got, before, b"")


def test_a_websocket_message_arrives_without_a_next_one(websocket):
    put, file = websocket
    for message in b"word", b"", RAW[:9]:
        put(frame(message))
        assert read_frame(file) == (0x81, message)


def test_a_masked_frame_from_the_host_ends_the_websocket(websocket):
    put, file = websocket
    put(frame(b"fine") + bytes([0x81, 0x80 + len(RAW), 1, 1, 1, 1, *(byte ^ 1 for byte in RAW)]))
    assert file.read() == frame(b"fine")


def test_a_websocket_frame_split_over_reads(websocket):
    put, file = websocket
    whole = frame(b"<" + RAW + b">")
    for at in range(1, len(whole)):
        put(frame(b"mark") + whole[:at])
        assert read_frame(file) == (0x81, b"mark")
        put(whole[at:])
        assert_overwritten(read_frame(file)[1], b"<", b">")


def test_a_websocket_message_split_over_frames(websocket):
    put, file = websocket
    put(frame(b"<" + RAW[:12], 0x01) + frame(RAW[12:] + b">", 0x80))
    got, first = b"", 0
    while not first & 0x80:
        first, data = read_frame(file)
        got += data
    assert_overwritten(got, b"<", b">")
