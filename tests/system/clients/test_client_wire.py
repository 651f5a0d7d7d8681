"""Moments that a real supervisor cannot be made to hit, played to all clients by a stand-in."""

import asyncio
import contextlib
import json
import socket
import threading

import pytest

import harness
from clients_support import KINDS, client_of, node, tooljail


def message(error=None, continues=False, **parameters):
    failure = {"error": f"{harness.INTERFACE}.{error}"} if error else {}
    reply = {"parameters": parameters, "continues": continues, **failure}
    return json.dumps(reply).encode() + b"\0"


def frame(data):
    return len(data).to_bytes(4, "big") + data


def answer(link, *pieces):
    while link.recv(1) not in b"\0":
        pass
    for piece in pieces:
        link.sendall(piece)


@contextlib.contextmanager
def stand_in(folder, *scripts):
    """Gives the path of a socket whose connections are each handed to the next of `scripts`."""
    def serve():
        for script in scripts:
            with contextlib.suppress(OSError), server.accept()[0] as link:
                script(link)

    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as server:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield folder / "socket"
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join(harness.TIMEOUT)


def after_opening(*pieces):
    def script(link):
        answer(link, message(session="s"))
        answer(link, *pieces)
    return script


def outcome(kind, path, in_python, in_node):
    """What the action gives, or its error's name."""
    if kind == "node":
        return node(path, f"""const session = await client.session();
                              console.log(await ({in_node}).catch((error) => error.name));""")[:-1]
    with client_of(kind, path) as client:
        try:
            return in_python(client, client.session())
        except tooljail.Error as error:
            return type(error).__name__


@pytest.mark.parametrize("kind", [*KINDS, "node"])
@pytest.mark.parametrize("was_read, expected", [(False, "again"), (True, "ConnectionLost")])
def test_a_request_is_sent_again_only_if_it_was_not_read(kind, was_read, expected, scratch):
    def closing(link):
        answer(link, message(session="s"))
        if was_read:
            answer(link)
        else:
            link.recv(1)

    with stand_in(scratch, closing, lambda link: answer(link, message(text="again"))) as path:
        assert outcome(kind, path, lambda client, _: client.request("Run")["text"],
                       "client.request('Run').then(({ text }) => text)") == expected


@pytest.mark.parametrize("kind", [*KINDS, "node"])
@pytest.mark.parametrize("ending, expected", [
    (frame(b"") + message(), "a\0bc"), (frame(b"") + message("FileFailed"), "FileFailed"),
    (frame(b""), "ConnectionLost"), (frame(b"more")[:-1], "ConnectionLost")],
    ids=["whole", "failed", "no-last-reply", "cut"])
def test_a_file_counts_only_with_its_last_reply(kind, ending, expected, scratch):
    bytewise = [bytes([byte]) for byte in frame(b"bc")]
    with stand_in(scratch, after_opening(message() + frame(b"a\0"), *bytewise, ending)) as path:
        assert outcome(kind, path, lambda _, session: session.files.read_text("f"),
                       "session.files.readText('f')") == expected


@pytest.mark.parametrize("kind", [*KINDS, "node"])
def test_an_upload_that_is_cut_off_fails(kind, scratch):
    with stand_in(scratch, after_opening(message())) as path:
        assert outcome(kind, path, lambda _, session: session.files.write("f", bytes(9 << 20)),
                       "session.files.write('f', Buffer.alloc(9 << 20))") == "ConnectionLost"


@pytest.mark.parametrize("kind", [*KINDS, "node"])
def test_output_that_was_all_dropped_is_marked(kind, scratch):
    script = after_opening(message(continues=True, stdout={"text": "ab"}),
                           message(continues=True, droppedBytes=5), message())
    with stand_in(scratch, script) as path:
        assert outcome(kind, path, lambda _, session: session.attach("a").output().marked,
                       "session.attach('a').output().then((output) => output.marked)"
                       ) == "[7 bytes left out]\n"


@pytest.mark.parametrize("kind", [*KINDS, "node"])
def test_waiting_for_a_detached_command_outlasts_its_connection(kind, supervisor, scratch):
    receipt = message(**supervisor.run(["true"]))
    with stand_in(scratch, after_opening(message(continues=True, started=True)),
                  lambda link: answer(link, receipt)) as path:
        assert outcome(kind, path, lambda _, session: session.attach("a").wait().outcome,
                       "session.attach('a').wait().then(({ outcome }) => outcome)") == "exited"


@pytest.mark.parametrize("kind", [*KINDS, "node"])
@pytest.mark.parametrize("ending, expected", [
    (message(), "abc"), (message("Unavailable"), "Unavailable"), (b"", "ConnectionLost")],
    ids=["whole", "failed", "cut"])
def test_a_patch_counts_only_with_its_last_reply(kind, ending, expected, scratch):
    pieces = message(continues=True, text="a"), message(continues=True, base64="YmM=")
    with stand_in(scratch, after_opening(*pieces, ending)) as path:
        assert outcome(kind, path, lambda client, _: client.stage("s").patch().decode(),
                       "client.stage('s').patch().then(String)") == expected


@pytest.mark.parametrize("kind", [*KINDS, "node"])
def test_a_supervisor_from_before_stages_is_understood(kind, supervisor, scratch):
    receipt, asked = supervisor.run(["true"]), []
    del receipt["stage"], receipt["enforced"]["disk"]
    receipt["limits"].pop("diskBytes", None)

    def older(link):
        answer(link, message(session="s"))
        asked.append(b"".join(iter(lambda: link.recv(1).strip(b"\0"), b"")))
        link.sendall(message(**receipt))

    def run(client, _):
        got = client.run(["true"])
        return got.stage or got.enforced.disk or got.limits.disk_bytes or got.outcome

    with stand_in(scratch, older) as path:
        assert outcome(kind, path, run, """client.run(["true"]).then(
            (got) => got.stage ?? got.enforced.disk ?? got.outcome)""") == "exited"
    request = json.loads(asked[0])["parameters"]
    assert not {"stage", "discard", "cache"} & set(request) and request["limits"] == {}


def read_blocking(path):
    with tooljail.Client(path).session().connect(1) as link:
        return link.makefile().read()


def read_asyncio(path):
    async def main():
        reader, writer = await (await tooljail.AsyncClient(path).session()).connect(1)
        with contextlib.closing(writer):
            return (await reader.read()).decode()
    return asyncio.run(main())


def node_reader(code):
    connect = "const link = await (await client.session()).connect(1);"
    return lambda path: node(path, connect + code)


@pytest.mark.parametrize("read", [
    read_blocking, read_asyncio, node_reader("link.pipe(process.stdout)"),
    node_reader("for await (const data of link) process.stdout.write(data)"),
    node_reader("link.on('readable', () => process.stdout.write(link.read() ?? ''))")])
def test_bytes_that_come_with_the_reply_to_connect_are_kept(read, scratch):
    with stand_in(scratch, after_opening(message() + b"early\0", b"late")) as path:
        assert read(path) == "early\0late"
