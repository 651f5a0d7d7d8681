"""Sessions through client/python, blocking and with asyncio."""

import asyncio
import errno
import io
import os
import random
import signal
import socket
import uuid

import pytest

import harness
from clients_support import KINDS, client_of, python, tooljail

# Greets, then answers what it has read once that ends.
SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
print("ready", flush=True)
while True:
    with server.accept()[0] as link:
        link.sendall(b"hello ")
        link.sendall(link.makefile("rb").read().upper())
"""


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def client(kind, supervisor):
    with client_of(kind, supervisor.socket) as client:
        yield client


@pytest.fixture
def session(client, workspace):
    with client.session(workspace=workspace) as session:
        yield session


def test_commands_share_a_jail_until_it_is_closed(client, workspace):
    name = str(uuid.uuid4())
    with client.session(workspace=workspace, workspace_at="/workspace", id=name, tenant=name,
                        env={"A": "a"}, idle_timeout=90.5, timeout=600) as session:
        assert session.run(["tee", "/tmp/kept"], input="x").session == session.id == name
        receipt = session.run(["sh", "-c", "cat /tmp/kept; echo $A$B $PWD"], env={"B": "b"})
        assert receipt.stdout.text == "xab /workspace\n"
        with session.stream(["cat"], open_input=True) as call:
            call.write("typed")
            assert next(call).text == "typed"
            assert session.run(["sleep", "600"], timeout=0.05).outcome == "timeout"
            call.close_input()
            assert call.wait().ok
        [info] = client.sessions(tenant=name)
        assert (info.id, info.idle_timeout_usec) == (name, 90_500_000)
        assert info.limits.timeout_usec == 600 * harness.SECOND and info.usage.cpu_usec > 0
        assert session.receipt is None
    assert (session.receipt.id, session.receipt.outcome) == (name, "closed")
    assert session.close() == session.receipt
    for use in [lambda: session.run(["true"]), session.info, lambda: client.reattach(name)]:
        with pytest.raises(tooljail.NoSuchSession):
            use()


def test_a_mistaken_argument_is_not_ignored(client, session):
    for mistake in [lambda: session.run(["true"], write=["/srv"]), lambda: session.run("true"),
                    lambda: client.session(input="x")]:
        with pytest.raises(TypeError):
            mistake()
    with pytest.raises(ValueError):
        session.sh("cat", open_input=True)


def test_closing_one_that_has_ended_gives_its_receipt(client):
    with client.session(idle_timeout=0.05) as session:
        harness.wait_until(lambda: session.id not in [info.id for info in client.sessions()])
    assert session.receipt.outcome == "closed"


def test_closing_one_that_is_ending_waits_for_its_receipt(client, supervisor):
    with client.session(grace=0.5) as session, supervisor.connect() as other:
        session.sh("trap '' TERM; sleep 600 &")
        other.send("CloseSession", {"session": session.id})
        harness.wait_until(lambda: (session.id, "idle") not in [
            (info.id, info.state) for info in client.sessions()])
    assert session.receipt.outcome == "closed"


def test_pause_and_resume(session):
    session.pause()
    assert session.info().state == "paused"
    with pytest.raises(tooljail.Busy):
        session.run(["true"])
    session.resume()
    assert session.run(["true"]).ok


def test_only_the_opener_closes_by_leaving(supervisor, client):
    id = python(supervisor, "-c", """if True:
        import os, tooljail
        with tooljail.session() as session:
            if os.fork() == 0:
                raise SystemExit
            os.wait()
            session.spawn(["cat"], id=session.id + "-cat", open_input=True).write("kept")
            print(session.id, end="", flush=True)
            os._exit(0)""")
    with client.reattach(id) as session:
        process = session.attach(f"{id}-cat")
        process.close_input()
        assert process.wait().ok and process.output().text == "kept"
    assert session.run(["true"]).ok
    assert client.reattach(id).close().outcome == "closed"
    assert session.close().outcome == "closed" and session.attach(process.id).wait().ok


def test_a_detached_command(session):
    process = session.spawn(["sh", "-c", "echo one; read a; echo two >&2; sleep 600"],
                            open_input=True)
    with process.stream() as call:
        assert next(call).text == "one\n"
        process.write("\n")
        chunk = next(call)
        assert (chunk.stream, chunk.text) == ("stderr", "two\n")
    assert (process.poll(), process.output().marked) == (None, "one\ntwo\n")
    assert process.kill().outcome == session.attach(process.id).poll().outcome == "canceled"
    with pytest.raises(tooljail.NoSuchCall):
        session.attach("absent").wait()


def test_a_detached_command_that_never_starts(session):
    process = session.spawn(["no-such-tool"])
    assert (process.wait().outcome, process.output().text) == ("exec_failed", "")


def test_a_detached_command_says_what_is_no_longer_kept(session):
    whole = "".join(f"{n}\n" for n in range(1, 100_001))
    process = session.spawn(["seq", "100000"], output_bytes=1000)
    assert process.wait().ok
    kept = process.output()
    assert 0 < len(kept.data) <= 1000 and kept.bytes == len(whole)
    dropped = len(whole) - len(kept.data)
    assert kept.marked == f"[{dropped} bytes left out]\n{whole[dropped:]}"
    with process.stream() as call:
        assert next(call).dropped_bytes == dropped


def test_files(session, workspace):
    files = session.files
    files.write("a/b/text", "é", mode=0o600)
    files.write("a/b/text", b"\n", append=True)
    assert files.read_text("a/b/text") == (workspace / "a/b/text").read_text() == "é\n"
    files.write("a/empty", "")
    assert files.read(workspace / "a/empty") == b""
    files.make_folder("a/c/d")
    session.run(["ln", "-s", "b/text", "a/link"])
    assert [(file.name, file.kind) for file in files.list("a")] == [
        ("b", "folder"), ("c", "folder"), ("empty", "file"), ("link", "link")]
    assert (files.stat("a/link").bytes, files.stat("a/link").mode) == (3, 0o600)
    assert files.stat("a/link", follow=False).target == "b/text"
    files.remove("a/empty")
    assert [files.exists(path) for path in ["a/b", "a/empty", "a/link/x"]] == [True, False, False]
    files.remove("a", recursive=True)
    assert files.list() == []


def test_large_files_are_streamed(session):
    data = random.Random(1).randbytes(20 * harness.MIB + 1)
    for content in [data, io.BytesIO(data), [data[:5], b"", memoryview(data)[5:]]]:
        session.files.write("/tmp/large", content)
        assert session.files.read("/tmp/large", max_bytes=len(data)) == data
    pieces = list(session.files.read_stream("/tmp/large"))
    assert b"".join(pieces) == data and max(map(len, pieces)) <= harness.MIB
    with pytest.raises(tooljail.FileFailed, match="max_bytes"):
        session.files.read("/tmp/large", max_bytes=len(data) - 1)


def test_an_upload_that_fails_leaves_the_old_file(session):
    def pieces():
        yield bytes(3 * harness.MIB)
        raise KeyError

    session.files.write("file", "old")
    with pytest.raises(KeyError):
        session.files.write("file", pieces())
    assert session.files.read("file") == b"old"


def test_errors_are_also_the_builtin_ones(session):
    session.sh("mkfifo fifo; touch file")
    for use, kind, number in [
            (lambda: session.files.read("absent"), FileNotFoundError, errno.ENOENT),
            (lambda: session.files.read("."), IsADirectoryError, errno.EISDIR),
            (lambda: session.files.list("file"), NotADirectoryError, errno.ENOTDIR),
            (lambda: session.files.write("/usr/new", "x"), PermissionError, errno.EACCES),
            (lambda: session.files.read("fifo"), OSError, errno.EIO),
            (lambda: session.connect(8000), ConnectionRefusedError, errno.ECONNREFUSED)]:
        with pytest.raises(kind) as error:
            use()
        assert isinstance(error.value, tooljail.Refused) and error.value.errno == number
        assert str(error.value) == error.value.args[0]


def test_connect(supervisor):
    with tooljail.Client(supervisor.socket) as client, client.session() as session:
        with session.spawn(["python3", "-c", SERVER]).stream() as call:
            next(call)
        with session.connect(8000) as link:
            link.sendall(b"you")
            link.shutdown(socket.SHUT_WR)
            assert link.makefile("rb").read() == b"hello YOU"


def test_asyncio_connects_streams_and_works_at_once(supervisor):
    async def pieces():
        for piece in ["a", b"b"]:
            yield piece

    async def main(client):
        async with client.session() as session:
            async with (await session.spawn(["python3", "-c", SERVER])).stream() as call:
                await anext(call)
            reader, writer = await session.connect(8000)
            writer.write(b"you")
            writer.write_eof()
            assert await reader.read() == b"hello YOU"
            writer.close()
            await session.files.write("one", pieces())
            same = await asyncio.create_task(client.reattach(session.id))
            await same.files.write("two", same.files.read_stream("one"))
            await session.sh("mkfifo fifo")
            _, read = await asyncio.gather(same.sh("cat two > fifo"), same.sh("cat fifo"))
            assert read.stdout.text == "ab"
        return session.receipt

    assert asyncio.run(main(tooljail.AsyncClient(supervisor.socket))).outcome == "closed"


def test_a_session_is_used_across_a_crash(kind, start_supervisor):
    supervisor = start_supervisor()
    with client_of(kind, supervisor.socket) as client, client.session() as session:
        session.sh("cd /tmp; mkfifo go; echo before >> runs")
        with session.stream(tooljail.Script("echo lost >> runs; echo up; cat go")) as call:
            next(call)
            session.run(["true"])  # which leaves an idle connection
            crashed = supervisor.server()
            os.kill(crashed, signal.SIGKILL)
            with pytest.raises(tooljail.ConnectionLost) as lost:
                call.wait()
        assert session.sh("echo after >> runs; echo on > go").ok
        assert session.attach(lost.value.id).wait().ok
        assert session.files.read_text("/tmp/runs").split() == ["before", "lost", "after"]
