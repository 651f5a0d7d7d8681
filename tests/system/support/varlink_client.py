"""The tests' own client of a supervisor's socket. Tests get these names from harness.py."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys

SLOW = float(os.environ.get("TOOLJAIL_TEST_SLOW", "1"))
TIMEOUT = 60 * SLOW  # seconds; only a failing test waits this long

INTERFACE = "io.tooljail.Supervisor"

# Connects the socket that it inherits, then lives until its input ends: the supervisor takes the
# process that connected for the caller, and looks at that process's mounts with every request.
CALLER = """
import _socket, os, sys
fd, uid, gid, *groups = map(int, sys.argv[2:])
os.setgroups(groups)
os.setgid(gid)
os.setuid(uid)
_socket.socket(fileno=fd).connect(sys.argv[1])
os.write(1, b"connected")
os.read(0, 1)
"""


class Refused(Exception):
    """A Varlink error. `name` is its last part, such as "InvalidRequest"."""

    def __init__(self, reply):
        self.error = reply["error"]
        self.name = self.error.rpartition(".")[2]
        self.parameters = reply.get("parameters") or {}
        self.message = self.parameters.get("message")
        self.retry = self.parameters.get("retry")
        super().__init__(f"{self.name}: {self.message or self.parameters}")


class Closed(ConnectionError):
    """The supervisor closed the connection."""


def decode(output):
    """The bytes of a Bytes or Output object."""
    if output.get("base64") is not None:
        return base64.b64decode(output["base64"], validate=True)
    return (output.get("text") or "").encode()


def encode(method, parameters=None, **flags):
    """One message. A method without a dot is the supervisor's own; paths become strings."""
    name = method if "." in method else f"{INTERFACE}.{method}"
    message = {"method": name, "parameters": parameters or {}, **flags}
    return json.dumps(message, default=os.fspath).encode() + b"\0"


def with_mounts(script):
    """A command prefix: a private mount namespace, in which the shell `script` has run."""
    return ["unshare", "--mount", "--propagation=private",
            "sh", "-ec", f'{script}\nexec "$@"', "sh"]


class Connection:
    """One Varlink connection.

    With `uid`, `groups` or `mounts` (see with_mounts), the caller is a separate process, `caller`.
    """

    def __init__(self, path, uid=None, gid=None, groups=(), mounts=None):
        self.socket = socket.socket(socket.AF_UNIX)
        self.caller = None
        self._buffer = bytearray()
        try:
            if uid is None and not groups and mounts is None:
                self.socket.connect(str(path))
            else:
                uid = uid or 0
                self._connect_as(path, [uid, uid if gid is None else gid, *groups], mounts)
        except BaseException:
            self.close()
            raise
        self.socket.settimeout(TIMEOUT)

    def _connect_as(self, path, ids, mounts):
        fd = self.socket.fileno()
        prefix = with_mounts(mounts) if mounts else []
        self.caller = subprocess.Popen(
            [*prefix, sys.executable, "-ISc", CALLER, path, *map(str, [fd, *ids])],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[fd])
        if self.caller.stdout.read(9) != b"connected":
            raise ConnectionError(f"uid {ids[0]} could not connect to {path}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()
        self.end_caller()

    def end_caller(self):
        if self.caller:
            self.caller.kill()
            self.caller.communicate()
            self.caller = None

    def send_bytes(self, data, fds=()):
        """Sends raw bytes, with `fds` (numbers or files) attached to the first of them."""
        if fds:
            numbers = [fd if isinstance(fd, int) else fd.fileno() for fd in fds]
            data = data[socket.send_fds(self.socket, [data], numbers):]
        if data:
            self.socket.sendall(data)

    def send(self, method, parameters=None, fds=(), **flags):
        """Sends a call without waiting. `flags` are Varlink's: more=True, oneway=True."""
        with contextlib.suppress(BrokenPipeError):  # a refusal can come before the request
            self.send_bytes(encode(method, parameters, **flags), fds)

    def receive(self):
        """The next whole reply, error or not. Raises Closed at the end of the stream."""
        searched = 0
        while (end := self._buffer.find(0, searched)) < 0:
            searched = len(self._buffer)
            try:
                data = self.socket.recv(256 * 1024)
            except ConnectionResetError:
                data = b""
            if not data:
                raise Closed("the supervisor closed the connection")
            self._buffer += data
        reply = json.loads(self._buffer[:end].decode())
        del self._buffer[:end + 1]
        return reply

    def reply(self):
        """The next reply's parameters. Raises Refused for an error."""
        reply = self.receive()
        if "error" in reply:
            raise Refused(reply)
        return reply.get("parameters") or {}

    def call(self, method, /, **parameters):
        self.send(method, parameters)
        return self.reply()

    def run(self, argv, fds=(), **fields):
        self.send("Run", {"argv": argv, **fields}, fds)
        return self.reply()

    def start(self, argv, fds=(), **fields):
        """Starts a streamed call, and returns it once the tool runs."""
        self.send("Run", {"argv": argv, **fields}, fds, more=True)
        return Stream(self)


class Stream:
    """A streamed call: `id`, the `stdout` and `stderr` read so far, and at last the `receipt`."""

    def __init__(self, connection):
        self.connection = connection
        self.stdout, self.stderr, self.receipt = bytearray(), bytearray(), None
        first = connection.reply()
        assert first.get("started"), f"the call did not start: {first}"
        self.id = first["id"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def read(self):
        reply = self.connection.receive()
        if "error" in reply:
            raise Refused(reply)
        if reply.get("continues"):
            self.stdout += decode(reply["parameters"].get("stdout") or {})
            self.stderr += decode(reply["parameters"].get("stderr") or {})
        else:
            self.receipt = reply["parameters"]

    def expect(self, data):
        """Reads until the tool has printed `data`."""
        while data not in self.stdout:
            assert not self.receipt, (data, self.stdout, self.stderr, self.receipt)
            self.read()

    def finish(self):
        while not self.receipt:
            self.read()
        return self.receipt
