"""Sends requests and receives replies."""
from __future__ import annotations

import contextlib
import socket
import subprocess
import time
from collections.abc import Generator

from .. import _own, _toolchains
from .._errors import ConnectionLost, Unavailable
from .._request import Parameters, Path, WithToolchains
from .._wire import (READ_BYTES, RECONNECT_SECONDS, Connection, Flag, Pool, Reply, encode_request,
                     unsent, was_unread)


class Transport:
    def __init__(self, path: Path | None, connect_timeout: float) -> None:
        self.pool = Pool(path)
        self._path = path
        self._connect_timeout = connect_timeout

    def request(self, method: str, parameters: Parameters) -> Parameters:
        connection, reply = self.start(method, parameters, None)
        connection.release()
        return reply.parameters

    def replies(self, method: str,
                parameters: Parameters) -> Generator[Parameters, None, None]:
        """Each of a row of replies. The row is whole if the loop ends without an exception."""
        connection, reply = self.start(method, parameters, "more")
        try:
            yield reply.parameters
            while reply.continues:
                reply = receive(connection)
                yield reply.parameters
        finally:
            connection.release()

    def start(self, method: str, parameters: Parameters, flag: Flag) -> tuple[Connection, Reply]:
        """Sends a request, and gives its connection and first reply."""
        if isinstance(parameters, WithToolchains):
            return self._start_with_toolchains(method, parameters, flag)
        message = encode_request(method, parameters, flag)
        while True:
            connection = self._send(message, parameters)
            connection.call_id = parameters.get("id")
            try:
                # What follows the reply to an upgrade has to stay in the socket.
                return connection, receive(connection, 1 if flag == "upgrade" else READ_BYTES)
            except BaseException as error:
                connection.socket.close()
                if not was_unread(connection, error):
                    raise

    def _start_with_toolchains(self, method: str, parameters: Parameters,
                               flag: Flag) -> tuple[Connection, Reply]:
        command, fields = _toolchains.question(parameters, self._path)
        done = subprocess.run(command, input=fields, capture_output=True,
                              env=_toolchains.environment(parameters))
        *first, last = _toolchains.attempts(parameters, done.returncode, done.stdout, done.stderr)
        for attempt in first:
            with contextlib.suppress(*_toolchains.TRY_FEWER):
                return self._attempt(method, *attempt, flag)
        return self._attempt(method, *last, flag)

    def _attempt(self, method: str, parameters: Parameters, notice: str | None,
                 flag: Flag) -> tuple[Connection, Reply]:
        connection, reply = self.start(method, parameters, flag)
        with contextlib.ExitStack() as on_failure:  # a filter can turn warnings into errors
            on_failure.callback(connection.socket.close)
            _toolchains.tell(notice)
            on_failure.pop_all()
        return connection, reply

    def _send(self, message: bytes, parameters: Parameters) -> Connection:
        deadline = time.monotonic() + self._connect_timeout
        starts = 0
        while True:
            try:
                if connection := self._try_send(message):
                    return connection
            except _own.Unknown:
                self._start_own(_own.command(parameters, starts))
                starts += 1
            except Unavailable as error:
                if not error.retry or time.monotonic() >= deadline:
                    raise
                time.sleep(RECONNECT_SECONDS)

    def _start_own(self, command: list[str]) -> None:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        self.pool.own.learn(done.returncode, done.stdout, done.stderr)

    def _try_send(self, message: bytes) -> Connection | None:
        """None if the connection was an idle one that the supervisor has closed."""
        connection = self.pool.take()
        try:
            if not connection.reused:
                connection.socket.setblocking(True)
            connection.socket.sendall(message, socket.MSG_NOSIGNAL)
        except BaseException as error:
            with connection.socket:
                if not isinstance(error, ConnectionError):
                    raise
                if connection.reused:
                    return None
                raise unsent(connection) from None
        return connection


def receive(connection: Connection, size: int = READ_BYTES) -> Reply:
    while (reply := connection.take_reply()) is None:
        connection.feed(receive_bytes(connection, size))
    return reply


def receive_bytes(connection: Connection, size: int, flags: int = 0) -> bytes:
    try:
        return connection.socket.recv(size, flags)
    except OSError as error:
        raise ConnectionLost(connection.call_id) from error


def send_bytes(connection: Connection, data: bytes | memoryview) -> None:
    try:
        connection.socket.sendall(data, socket.MSG_NOSIGNAL)
    except OSError as error:
        receive(connection)  # raises the supervisor's reason, if it left one
        raise ConnectionLost(None) from error
