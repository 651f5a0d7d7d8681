"""The asyncio client. _sync.py is its twin."""
from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import AsyncContextManager

from ._errors import ConnectionLost, NoSuchCall, Unavailable
from ._receipt import Chunk, ChunkParser, Receipt, parse_receipt
from ._request import Parameters, Path, arguments_of, closed_input, input_pieces, run_parameters
from ._wire import READ_BYTES, RECONNECT_SECONDS, Connection, Pool, Reply, encode_request, unsent


class AsyncClient:
    """Talks to one supervisor. Safe to share between tasks and loops, and to use after a fork.

    `socket` defaults to $TOOLJAIL_SOCKET, then /run/tooljail/socket. A supervisor that is not
    there, as during a restart, is awaited for `connect_timeout` seconds.
    """

    def __init__(self, socket: Path | None = None, *, connect_timeout: float = 2) -> None:
        self._pool = Pool(socket)
        self._connect_timeout = connect_timeout

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. Running calls go on."""
        self._pool.close()

    @arguments_of(run_parameters)
    async def run(self, parameters: Parameters) -> Receipt:
        """Runs a call to its end. Cancelling the task that awaits it cancels the call."""
        return parse_receipt(await self.request("Run", closed_input(parameters)))

    @arguments_of(run_parameters)
    def stream(self, parameters: Parameters) -> AsyncContextManager[AsyncCall]:
        """Starts a call for an `async with` block. Leaving it cancels a call that still runs."""
        return self._stream(parameters)

    async def cancel(self, *, id: str | None = None, tenant: str | None = None) -> int:
        """Cancels one call, or all of a tenant's, and says how many that were."""
        return int((await self.request("Cancel", {"id": id, "tenant": tenant}))["canceled"])

    async def receipt(self, id: str) -> Receipt:
        """The logged receipt of a call that has ended. It has no output."""
        return parse_receipt((await self.request("GetReceipt", {"id": id}))["receipt"])

    async def request(self, method: str, parameters: Parameters | None = None) -> Parameters:
        """Calls any method of io.tooljail.Supervisor, with the wire's own names."""
        connection = await self._send(method, parameters or {}, more=False)
        try:
            return (await _receive(connection)).parameters
        finally:
            connection.release()

    @contextlib.asynccontextmanager
    async def _stream(self, parameters: Parameters) -> AsyncIterator[AsyncCall]:
        call = AsyncCall(self, parameters["id"], await self._send("Run", parameters, more=True))
        try:
            await call._advance()
            yield call
        finally:
            call._leave()

    async def _send(self, method: str, parameters: Parameters, more: bool) -> Connection:
        message = encode_request(method, parameters, more)
        deadline = time.monotonic() + self._connect_timeout
        while True:
            try:
                if connection := await self._try_send(message):
                    connection.call_id = parameters.get("id")
                    return connection
            except Unavailable as error:
                if not error.retry or time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(RECONNECT_SECONDS)

    async def _try_send(self, message: bytes) -> Connection | None:
        """None if the connection was an idle one that the supervisor has closed."""
        connection = self._pool.take()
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


async def _receive(connection: Connection) -> Reply:
    loop = asyncio.get_running_loop()
    await asyncio.sleep(0)  # sock_recv never yields while a tool keeps the socket full
    while (reply := connection.take_reply()) is None:
        try:
            connection.feed(await loop.sock_recv(connection.socket, READ_BYTES))
        except OSError as error:
            raise ConnectionLost(connection.call_id) from error
    return reply


class AsyncCall:
    """A streamed call. Iterate for its output, from one task; any task may do the rest."""

    def __init__(self, client: AsyncClient, id: str, connection: Connection) -> None:
        self.id = id
        self._client = client
        self._connection = connection
        self._parser = ChunkParser()
        self._chunks: list[Chunk] = []
        self._receipt: Receipt | None = None
        self._reading = False

    def __aiter__(self) -> AsyncCall:
        return self

    async def __anext__(self) -> Chunk:
        while not self._chunks:
            if self._receipt:
                raise StopAsyncIteration
            await self._advance()
        return self._chunks.pop(0)

    async def wait(self) -> Receipt:
        """Waits for the end, and drops the output that has not been read."""
        while not self._receipt:
            await self._advance()
            self._chunks.clear()
        return self._receipt

    async def write(self, data: str | bytes) -> bool:
        """Waits until the tool's pipe has taken `data`. False if the tool takes no more."""
        for piece in input_pieces(data):
            if not (await self._control("Input", piece)).get("open"):
                return False
        return True

    async def close_input(self) -> None:
        await self._control("Input", {"close": True})

    async def resize(self, rows: int, columns: int) -> None:
        await self._control("Resize", {"rows": rows, "columns": columns})

    async def send_signal(self, signal: int) -> None:
        await self._control("Signal", {"signal": signal})

    async def cancel(self) -> None:
        """Ends the call. Its receipt still arrives."""
        await self._control("Cancel", {})

    async def _control(self, method: str, parameters: Parameters) -> Parameters:
        try:
            return await self._client.request(method, parameters | {"id": self.id})
        except NoSuchCall:  # it has just ended, which no caller can rule out
            return {}

    async def _advance(self) -> None:
        self._reading = True
        try:
            reply = await _receive(self._connection)
        finally:
            self._reading = False
        if reply.continues:
            self._chunks += self._parser.parse(reply.parameters)
        else:
            self._receipt = parse_receipt(reply.parameters)
            self._connection.release()

    def _leave(self) -> None:
        if not self._receipt:
            self._connection.hang_up()
            if not self._reading:  # else it closes when that reader lets go of the call
                self._connection.socket.close()
