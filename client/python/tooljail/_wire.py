"""Varlink framing and the pool of idle connections, for the blocking and the asyncio client.

The supervisor acts on a message's last byte, so a request is sent again only if that was not read:
writing failed, or the kernel reports a reset, which on a Unix socket means that the other end was
closed with bytes unread. Any other closed connection is ConnectionLost.
"""
from __future__ import annotations

import contextlib
import json
import os
import socket
import weakref
from collections import deque
from typing import Literal, NamedTuple, Optional

from ._errors import ConnectionLost, InvalidRequest, NotPermitted, Unavailable, refusal
from ._own import Own, Unknown
from ._request import Parameters, Path, present
from ._secret import Sealed, reveal

DEFAULT_SOCKET = "/run/tooljail/socket"
IDLE_CONNECTIONS = 16
MESSAGE_BYTES = 64 << 20
READ_BYTES = 1 << 16
RECONNECT_SECONDS = 0.02

_ENCODER = json.JSONEncoder(default=reveal)
_DECODER = json.JSONDecoder()

Flag = Optional[Literal["more", "upgrade"]]


class Reply(NamedTuple):
    parameters: Parameters
    continues: bool


def encode_request(method: str, parameters: Parameters, flag: Flag) -> bytes:
    message = {"method": f"io.tooljail.Supervisor.{method}", "parameters": present(parameters)}
    data = _ENCODER.encode(message | {flag: True} if flag else message).encode() + b"\0"
    if parameters.get("secrets"):
        data = Sealed(data)
    if len(data) > MESSAGE_BYTES:
        raise InvalidRequest("the request is larger than 64 MiB")
    return data


class Connection:
    """Carries one request at a time. Whoever takes it from the pool releases or closes it."""

    def __init__(self, pool: Pool, key: object) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.key = key
        self.reused = False
        self.own: Own | None = None  # set if it leads to the user's own supervisor
        self.call_id: str | None = None
        self.answered = False
        self._pool = weakref.ref(pool)
        self._buffer = bytearray()
        self._searched = 0
        _connections.add(self)

    def feed(self, data: bytes) -> None:
        if not data:
            raise ConnectionLost(self.call_id)
        self._buffer += data

    def take_reply(self) -> Reply | None:
        """The next whole reply, if it has arrived. Raises a refusal."""
        end = self._buffer.find(0, self._searched)
        if end < 0:
            self._searched = len(self._buffer)
            return None
        message = _DECODER.decode(self._buffer[:end].decode(errors="surrogatepass"))
        del self._buffer[:end + 1]
        self._searched = 0
        reply = Reply(message.get("parameters") or {}, bool(message.get("continues")))
        if message.get("error"):
            # Not reused: the supervisor closes a connection after some refusals.
            raise refusal(message["error"], reply.parameters)
        self.answered = not reply.continues
        return reply

    def detach(self) -> socket.socket:
        """The socket of an upgraded connection, which then is the caller's to close."""
        return socket.socket(fileno=self.socket.detach())

    def hang_up(self) -> None:
        """Cancels the call, and wakes whoever is reading."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        pool = self._pool()
        if self.answered and pool and len(pool.idle) < IDLE_CONNECTIONS:
            self.reused, self.answered = True, False
            pool.idle.append(self)
        else:
            self.socket.close()

    def __del__(self) -> None:
        if hasattr(self, "socket"):
            self.socket.close()


class Pool:
    """Needs no lock, which a fork could leave held: a deque's append and pop are atomic."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.idle: deque[Connection] = deque()
        self.own = Own()
        self._has_seen_service = False

    def _given_path(self) -> str | None:
        """None for the user's own supervisor, which never stands in for a service that restarts."""
        if named := self._path or os.environ.get("TOOLJAIL_SOCKET"):
            return os.fspath(named)
        if not self._has_seen_service and os.geteuid() != 0:
            try:
                os.stat(DEFAULT_SOCKET)
            except OSError as error:
                if isinstance(error, FileNotFoundError):
                    return None
            self._has_seen_service = True
        return DEFAULT_SOCKET

    def take(self) -> Connection:
        """An idle connection or a new one, in non-blocking mode if new. Never waits."""
        given = self._given_path()
        # A connection keeps the identity that it was opened with, whatever the process becomes.
        key = (given, os.getpid(), os.geteuid(), os.getegid(), os.getgroups())
        while connection := self._pop():
            if connection.key == key:
                return connection
            connection.socket.close()
        path = given or self.own.path()
        connection = Connection(self, key)
        connection.own = None if given else self.own
        connection.socket.setblocking(False)
        try:
            connection.socket.connect(path)
        except OSError as error:
            connection.socket.close()
            if not given and isinstance(error, (FileNotFoundError, ConnectionError)):
                raise Unknown from error
            message = f"cannot connect to the supervisor at {path}: {error.strerror or error}"
            if isinstance(error, PermissionError):
                raise NotPermitted(message) from error
            passing = (FileNotFoundError, ConnectionError, BlockingIOError)
            raise Unavailable(message, isinstance(error, passing)) from error
        return connection

    def close(self) -> None:
        while connection := self._pop():
            connection.socket.close()

    def _pop(self) -> Connection | None:
        try:
            return self.idle.pop()
        except IndexError:
            return None


def unsent(connection: Connection) -> Exception:
    """For a request that could not be written. Raises the supervisor's reason if it left one."""
    try:
        connection.feed(connection.socket.recv(READ_BYTES, socket.MSG_DONTWAIT))
        connection.take_reply()
    except (OSError, ConnectionLost):
        pass
    if connection.own:  # it was leaving
        return Unknown()
    return Unavailable("the supervisor closed the connection before the request was sent", True)


def was_unread(connection: Connection, error: BaseException) -> bool:
    """Whether an idle connection or supervisor closed just as a request was written to it."""
    if not isinstance(error, ConnectionLost) or not isinstance(error.__cause__,
                                                               ConnectionResetError):
        return False
    if connection.own:
        connection.own.forget()
    return connection.reused or connection.own is not None


def _close_in_child() -> None:
    # A child's copy of a busy connection would keep the call alive after its caller has gone.
    for connection in list(_connections):
        connection.socket.close()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
os.register_at_fork(after_in_child=_close_in_child)
