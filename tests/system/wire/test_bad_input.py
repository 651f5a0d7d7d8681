"""Bad input gets an error that names its cause, or a closed connection, and harms nothing.

Every test here runs beside a neighbouring call, which must be undisturbed afterwards.
"""

import base64
import contextlib
import json
import os
import random
import resource
import socket

import pytest

import harness
import varlink_types
from harness import INTERFACE, KIB, MIB, USER, Closed, Refused, encode, output, pipe, wait_until

pytestmark = pytest.mark.usefixtures("neighbour")
RUN = b'{"method": "%s.Run", "parameters": ' % INTERFACE.encode()
PING = "org.varlink.service.GetInfo"


@pytest.fixture(scope="module")
def supervisor():
    """No pool and no standby jails, so that its descriptors can be counted."""
    # AddressSanitizer would hold on to freed memory, which these tests measure.
    options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1"
    with harness.Supervisor({"pool": 0, "standby": 0},
                            env={**os.environ, "ASAN_OPTIONS": options}) as own:
        yield own


@pytest.fixture
def neighbour(supervisor):
    with supervisor.start(["cat"], stdin={"stream": True}) as call:
        before = len(supervisor.descriptors())
        yield
        wait_until(lambda: len(supervisor.descriptors()) <= before, "descriptors to be closed")
        supervisor.call("Input", id=call.id, text="undisturbed", close=True)
        assert (call.finish()["exitCode"], call.stdout) == (0, b"undisturbed")
    wait_until(lambda: not supervisor.leaves() and not supervisor.children())


def answer(supervisor, data, fds=(), uid=None):
    """The reply to raw bytes, or None if the supervisor closed the connection instead."""
    with supervisor.connect(uid) as connection:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.send_bytes(data, fds)
        with contextlib.suppress(Closed):
            return connection.receive()
    return None


def is_rejection(reply):
    return reply is None or "error" in reply


def refusal(supervisor, method="Run", **parameters):
    """The message of an error that says not to retry."""
    if method == "Run":
        parameters.setdefault("argv", ["true"])
    with pytest.raises(Refused) as caught:
        supervisor.call(method, **parameters)
    varlink_types.check(caught.value.parameters, caught.value.name)
    assert caught.value.name in ("InvalidRequest", "NotPermitted") and not caught.value.retry
    return caught.value.message


@pytest.mark.parametrize("message", [
    b"", b" ", b"GET / HTTP/1.1\r\n\r\n", b"{", b"[]", b"null", b"7", b"{}", b"\xff\xfe",
    b'{"method": 7}', b'{"method": ""}', b'{"method": "Run"}', b'{"method": "%n%s.%s"}',
    RUN + b"[]}", RUN + b'"x"}', RUN + b'{"argv": ["true"]}} trailing',
    RUN + b'{"argv": ["true"]}, "more": "yes"}', RUN + b'{"argv": ["true"]}, "upgrade": true}',
    RUN + b'{"argv": ["true"], "policy": "strict", "policy": "workspace"}}',
    RUN + b'{"argv": ["\xc3"]}}', RUN + b'{"argv": ["\\ud800"]}}',
    RUN + b'{"argv": ["true"], "env": {"A\\u0000B": "x"}}}',
    RUN + b'{"argv": ["true"], "limits": {"tasks": 99999999999999999999}}}',
    b'{"method": "%s.Run\\u0000x", "parameters": {"argv": ["true"]}}' % INTERFACE.encode(),
    pytest.param(b"[" * MIB, id="deep-arrays"), pytest.param(b'{"a":' * MIB, id="deep-objects"),
])
def test_malformed_message_is_rejected(supervisor, message):
    assert is_rejection(answer(supervisor, message + b"\0"))


BAD_FIELDS = {
    "argv": [None, [], "true", [7], [None], [""], ["a\0b"]],
    "workspace": [7, "", "relative", "/tmp\0/x", "/" + "a" * 5000],
    "home": ["relative"], "callerHome": ["relative"], "cwd": [7, "a\0b"],
    "policy": [7, "", "no-such", "../policies/strict"],
    "policyFiles": ["x", [{}], [{"name": "a", "text": "{}", "extra": 1}]],
    "tenant": ["", "..", "a/b", "-a", "a b", "é", "a\n"],
    "id": ["", 7, "a b", "é", "a\n"],
    "labels": [[], {"k": 7}, {"k": "a\0b"}],
    "env": [[], {"K": 7}, {"": "v"}, {"A=B": "v"}, {"K": "a\0b"}],
    "umask": [-1, 0o1000, "022"],
    "stdin": ["text", {"text": "a", "base64": "YQ=="}, {"text": "a", "stream": True}],
    "pipes": [{"stdout": 0}, {"stdin": -1}],
    "terminal": [{}, {"rows": -1, "columns": 80}, {"rows": 24, "columns": 65536}],
    "read": ["/usr", [7], [""], ["/usr\0"]], "write": [[""]], "hide": [[""]],
    "allowHosts": ["a", [7]], "limits": [[], 7],
}


@pytest.mark.parametrize("field", BAD_FIELDS)
def test_bad_value_is_refused_with_the_name_of_its_field(supervisor, field):
    for value in BAD_FIELDS[field]:
        is_record = isinstance(value, dict) and field not in ("env", "labels")
        message = refusal(supervisor, **{field: value})
        assert any(name in message for name in [field, *(value if is_record else [])]), value


@pytest.mark.parametrize("text", ["Y", "YQ=", "Y Q==", "YQ==YQ==", "****"])
def test_bad_base64_is_refused(supervisor, text):
    assert "base64" in refusal(supervisor, stdin={"base64": text})


@pytest.mark.parametrize("limit", varlink_types.TYPES["Limits"])
def test_bad_limit_is_refused_by_name(supervisor, limit):
    stem = limit.removesuffix("Bytes").removesuffix("Usec").removesuffix("Percent")
    for value in [0, -2, 1.5, "1", True, 2**63 - 1]:
        assert stem in refusal(supervisor, limits={limit: value}), value


@pytest.mark.parametrize("method", varlink_types.METHODS)
def test_unknown_field_is_refused_by_every_method(supervisor, method):
    assert "denyEverything" in refusal(supervisor, method, denyEverything=True)


@pytest.mark.parametrize("field", ["limits", "stdin", "pipes", "terminal"])
def test_unknown_nested_field_is_refused(supervisor, field):
    assert "denyEverything" in refusal(supervisor, **{field: {"denyEverything": 1}})


@pytest.mark.parametrize("number", [-1, 65, 2**32 + 9])
def test_bad_signal_is_refused(supervisor, number):
    with supervisor.start(["sleep", "600"]) as call:
        assert "signal" in refusal(supervisor, "Signal", id=call.id, signal=number)


LIMITS = {
    "tenant": (64, lambda n: {"tenant": "t" * n}),
    "id": (128, lambda n: {"id": "i" * n}),
    "labels": (32, lambda n: {"labels": {f"k{i}": "v" for i in range(n)}}),
    "labels key": (64, lambda n: {"labels": {"k" * n: "v"}}),
    "labels value": (256, lambda n: {"labels": {"k": "v" * n}}),
    "argv string": (128 * KIB - 1, lambda n: {"argv": ["true", "a" * n]}),
    "env string": (128 * KIB - 1, lambda n: {"env": {"K": "v" * (n - 2)}}),
    "input text": (16 * MIB, lambda n: {"stdin": {"text": "x" * n}}),
    "input bytes": (16 * MIB, lambda n: {"stdin": {"base64": base64.b64encode(bytes(n)).decode()}}),
    "output": (16 * MIB, lambda n: {"limits": {"outputBytes": n}}),
    "allowHosts": (256, lambda n: {"allowHosts": [f"h{i}.invalid" for i in range(n)]}),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limit_passes_and_one_more_is_refused(supervisor, name):
    limit, fields = LIMITS[name]
    assert output(supervisor.run(**{"argv": ["true"], **fields(limit)})) == ""
    assert name.split()[0] in refusal(supervisor, **fields(limit + 1))


def test_256_paths_pass_and_one_more_is_refused(supervisor, scratch):
    folders = [scratch / str(n) for n in range(257)]
    for folder in folders:
        folder.mkdir()
    assert output(supervisor.sh('ls "$1" | wc -l', scratch, read=folders[:256])) == "256\n"
    assert "256" in refusal(supervisor, read=folders[:200], write=folders[200:])


def test_one_input_has_a_limit_too(supervisor):
    with supervisor.start(["wc", "-c"], stdin={"stream": True}) as call:
        assert "16" in refusal(supervisor, "Input", id=call.id, text="x" * (16 * MIB + 1))
        supervisor.call("Input", id=call.id, text="x" * 16 * MIB, close=True)
        call.expect(b"%d\n" % (16 * MIB))


@pytest.mark.parametrize("count, size", [(16, 64 * KIB), (100_000, 10), (19, 100_000)])
def test_argument_list_of_a_mebibyte_or_more_passes(supervisor, count, size):
    assert output(supervisor.sh("echo $# ${#1}", *["a" * size] * count)) == f"{count} {size}\n"


@pytest.mark.parametrize("count, size", [(21, 100_000), (280_000, 1)])
def test_argument_list_that_exec_would_not_take_is_refused(supervisor, count, size):
    assert "argv" in refusal(supervisor, argv=["true"] + ["a" * size] * count)


def test_eight_mebibytes_of_the_most_escaped_input_pass(supervisor):
    assert output(supervisor.run(["wc", "-c"], stdin={"text": "\1" * 8 * MIB})) == f"{8 * MIB}\n"


def test_message_size_limit(supervisor):
    ping = encode(PING)[:-1]
    assert "vendor" in answer(supervisor, ping.ljust(64 * MIB) + b"\0")["parameters"]
    assert is_rejection(answer(supervisor, ping.ljust(64 * MIB + 1) + b"\0"))
    assert is_rejection(answer(supervisor, ping.ljust(80 * MIB)))


def test_depth_and_value_count_limits(supervisor):
    def cause(junk):
        reply = answer(supervisor, RUN + b'{"junk": %s}}\0' % junk)
        assert is_rejection(reply)
        return json.dumps(reply)

    # Only a message within the limits is parsed, and so refused for its unknown field.
    assert "junk" in cause(b"[" * 30 + b"]" * 30)
    assert "junk" not in cause(b"[" * 31 + b"]" * 31)
    assert "junk" in cause(b"[%s0]" % (b"0," * 299_980))
    assert "junk" not in cause(b"[%s0]" % (b"0," * 300_000))


def test_brackets_in_strings_are_not_nesting(supervisor):
    text = '\\"[{,' * 200_000
    assert output(supervisor.run(["cat"], stdin={"text": text})) == text


def test_half_sent_message_is_dropped_but_an_idle_connection_is_kept(supervisor):
    with supervisor.connect() as idle, supervisor.connect() as stalled:
        stalled.send_bytes(RUN)
        assert output(supervisor.run(["echo", "served"])) == "served\n"
        with pytest.raises(Closed):
            assert "error" in stalled.receive()
            stalled.receive()
        assert "vendor" in idle.call(PING)


def test_message_without_its_end_is_not_run(supervisor, workspace):
    with supervisor.connect() as connection:
        connection.send_bytes(encode("Run", {"argv": ["touch", "x"], "workspace": workspace})[:-1])
        connection.socket.shutdown(socket.SHUT_WR)
        with pytest.raises(Closed):
            assert "error" in connection.receive()
            connection.receive()
    assert not (workspace / "x").exists()


def push(connection, data, most):
    """Sends `data` over and over, reading nothing; gives the bytes taken before that stopped."""
    connection.socket.settimeout(0.5 * harness.SLOW)
    sent = 0
    with contextlib.suppress(TimeoutError, ConnectionError):
        while sent < most:
            connection.socket.sendall(data)
            sent += len(data)
    return sent


def test_replies_that_are_never_read_do_not_pile_up(supervisor):
    before = supervisor.memory()
    request = encode("org.varlink.service.GetInterfaceDescription", {"interface": INTERFACE})
    with supervisor.connect() as connection:
        assert push(connection, request * 100, 128 * MIB) < 128 * MIB
        assert supervisor.memory() - before < 32 * MIB


def test_requests_behind_a_running_call_do_not_pile_up(supervisor):
    with supervisor.start(["sleep", "600"]) as call:
        assert push(call.connection, encode(PING) * 1000, 128 * MIB) < 128 * MIB


def test_streamed_flood_that_is_never_read_does_not_pile_up(supervisor):
    before = supervisor.memory()
    with supervisor.start(["yes"], limits={"timeoutUsec": 1_000_000}) as call:
        wait_until(lambda: all(listed["id"] != call.id or listed["state"] == "stopping"
                               for listed in supervisor.call("List")["calls"]))
        assert supervisor.memory() - before < 16 * MIB
        assert call.finish()["outcome"] == "timeout"
        assert len(call.stdout) == call.receipt["stdout"]["bytes"] < 16 * MIB


def test_buffered_requests_are_bounded_for_each_caller(supervisor):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(supervisor.connect(USER)) for _ in range(6)]
        taken = [push(connection, b" " * MIB, 60 * MIB) for connection in connections]
        assert taken[0] == 60 * MIB
        assert sum(size for size in taken if size == 60 * MIB) <= 256 * MIB
        assert output(supervisor.run(["wc", "-c"], stdin={"text": "x" * MIB})) == f"{MIB}\n"


def test_connections_are_bounded_for_each_caller(supervisor):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        for _ in range(2047):  # the neighbour holds one
            assert "vendor" in stack.enter_context(supervisor.connect()).call(PING)
        assert is_rejection(answer(supervisor, encode(PING)))
        assert output(supervisor.run(["echo", "served"], uid=USER)) == "served\n"


@pytest.mark.parametrize("method, parameters, count", [
    (PING, {}, 1), ("List", {}, 1), ("Run", {"argv": ["true"]}, 1),
    ("Run", {"argv": ["true"], "pipes": {"stdout": 0}}, 2),
    ("Run", {"argv": ["true"], "pipes": {"stdout": 1}}, 1),
    ("Run", {"argv": ["true"], "pipes": {"stdout": 0}}, 4),
    ("Run", {"argv": ["true"], "pipes": {"stdout": 0}}, 253),
])
def test_stray_descriptors_are_rejected_and_closed(supervisor, method, parameters, count):
    reader, writer = pipe()
    with writer:
        assert is_rejection(answer(supervisor, encode(method, parameters), [writer] * count))
    with reader:
        assert reader.read() == b""


def test_descriptors_cannot_be_heaped_on_one_message(supervisor):
    reader, writer = pipe()
    with supervisor.connect() as connection, reader:
        with writer, contextlib.suppress(ConnectionError):
            for _ in range(100):
                connection.send_bytes(b" ", [writer] * 3)
            connection.send(PING)
        with contextlib.suppress(Closed):
            assert "error" in connection.receive()
        assert reader.read() == b""


@pytest.mark.parametrize("kind", ["file", "folder", "fifo", "device", "socket", "terminal",
                                  "wrong end", "another's pipe"])
def test_passed_stream_must_be_the_callers_own_anonymous_pipe(supervisor, scratch, kind):
    os.mkfifo(scratch / "fifo")
    reader, writer = os.pipe()
    fds = {"file": os.open(scratch / "file", os.O_RDWR | os.O_CREAT),
           "folder": os.open(scratch, os.O_RDONLY), "fifo": os.open(scratch / "fifo", os.O_RDWR),
           "device": os.open("/dev/null", os.O_RDWR), "socket": socket.socket().detach(),
           "terminal": os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY),
           "wrong end": reader, "another's pipe": writer}
    request = encode("Run", {"argv": ["true"], "pipes": {"stdout": 0}})
    reply = answer(supervisor, request, [fds[kind]], USER if kind == "another's pipe" else None)
    assert "pipe" in Refused(reply).message
    assert os.fstat(writer).st_mode & 0o777 == 0o600
    assert answer(supervisor, request, [writer])["parameters"]["exitCode"] == 0
    for fd in fds.values():
        os.close(fd)


def test_damaged_requests_leave_memory_flat(supervisor):
    choose = random.Random(3)
    request = encode("Explain", {"request": {
        "argv": ["true"], "env": {"K": "v" * 2000}, "labels": {"k": "v"}, "read": ["/usr"],
        "limits": {"tasks": 5}, "stdin": {"base64": "YQ=="},
        "policyFiles": [{"name": "own", "text": '{"extends": "strict", "hide": ["a"]}'}]}})
    spots = [n for n, byte in enumerate(request[:-1]) if byte != ord("v")]

    def bombard():
        errors = 0
        for _ in range(2000):
            damaged = bytearray(request)
            damaged[choose.choice(spots)] = choose.randrange(1, 256)
            errors += is_rejection(answer(supervisor, damaged))
        assert errors > 1000
        return supervisor.memory()

    assert not is_rejection(answer(supervisor, request))
    # The server gets no environment, so its sanitizer keeps 256 MiB of freed memory: five rounds.
    for _ in range(7 if supervisor.is_sanitized() else 1):
        warm = bombard()
    assert bombard() - warm < (8 if supervisor.is_sanitized() else 1) * MIB
