"""Sends requests and receives replies."""
from __future__ import annotations

import asyncio
import contextlib
import subprocess
import time
from collections.abc import AsyncGenerator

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

    async def request(self, method: str, parameters: Parameters) -> Parameters:
        connection, reply = await self.start(method, parameters, None)
        connection.release()
        return reply.parameters

    async def replies(self, method: str,
                      parameters: Parameters) -> AsyncGenerator[Parameters, None]:
        """Each of a row of replies. The row is whole if the loop ends without an exception."""
        connection, reply = await self.start(method, parameters, "more")
        try:
            yield reply.parameters
            while reply.continues:
                reply = await receive(connection)
                yield reply.parameters
        finally:
            connection.release()

    async def start(self, method: str, parameters: Parameters,
                    flag: Flag) -> tuple[Connection, Reply]:
        """Sends a request, and gives its connection and first reply."""
        if isinstance(parameters, WithToolchains):
            return await self._start_with_toolchains(method, parameters, flag)
        message = encode_request(method, parameters, flag)
        while True:
            connection = await self._send(message, parameters)
            connection.call_id = parameters.get("id")
            try:
                # What follows the reply to an upgrade has to stay in the socket.
                return connection, await receive(connection, 1 if flag == "upgrade" else READ_BYTES)
            except BaseException as error:
                connection.socket.close()
                if not was_unread(connection, error):
                    raise

    async def _start_with_toolchains(self, method: str, parameters: Parameters,
                                     flag: Flag) -> tuple[Connection, Reply]:
        command, fields = _toolchains.question(parameters, self._path)
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=_toolchains.environment(parameters))
        output, errors = await process.communicate(fields)
        *first, last = _toolchains.attempts(parameters, process.returncode, output, errors)
        for attempt in first:
            with contextlib.suppress(*_toolchains.TRY_FEWER):
                return await self._attempt(method, *attempt, flag)
        return await self._attempt(method, *last, flag)

    async def _attempt(self, method: str, parameters: Parameters, notice: str | None,
                       flag: Flag) -> tuple[Connection, Reply]:
        connection, reply = await self.start(method, parameters, flag)
        with contextlib.ExitStack() as on_failure:  # a filter can turn warnings into errors
            on_failure.callback(connection.socket.close)
            _toolchains.tell(notice)
            on_failure.pop_all()
        return connection, reply

    async def _send(self, message: bytes, parameters: Parameters) -> Connection:
        deadline = time.monotonic() + self._connect_timeout
        starts = 0
        while True:
            try:
                if connection := await self._try_send(message):
                    return connection
            except _own.Unknown:
                await self._start_own(_own.command(parameters, starts))
                starts += 1
            except Unavailable as error:
                if not error.retry or time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _start_own(self, command: list[str]) -> None:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = await process.communicate()
        self.pool.own.learn(process.returncode, output, errors)

    async def _try_send(self, message: bytes) -> Connection | None:
        """None if the connection was an idle one that the supervisor has closed."""
        connection = self.pool.take()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.release)
            try:
                await asyncio.get_running_loop().sock_sendall(connection.socket, message)
            except ConnectionError:
                if connection.reused:
                    return None
                raise unsent(connection) from None
            on_failure.pop_all()
        return connection


async def receive(connection: Connection, size: int = READ_BYTES) -> Reply:
    await asyncio.sleep(0)  # sock_recv never yields while a tool keeps the socket full
    while (reply := connection.take_reply()) is None:
        connection.feed(await receive_bytes(connection, size))
    return reply


async def receive_bytes(connection: Connection, size: int) -> bytes:
    try:
        return await asyncio.get_running_loop().sock_recv(connection.socket, size)
    except OSError as error:
        raise ConnectionLost(connection.call_id) from error


async def send_bytes(connection: Connection, data: bytes | memoryview) -> None:
    try:
        await asyncio.get_running_loop().sock_sendall(connection.socket, data)
    except OSError as error:
        await receive(connection)  # raises the supervisor's reason, if it left one
        raise ConnectionLost(None) from error
