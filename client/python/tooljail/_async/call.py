"""Commands under way: streamed ones and detached ones."""
from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import AsyncContextManager

from .._errors import ConnectionLost, NoSuchCall
from .._receipt import Chunk, ChunkParser, Output, Receipt, join_chunks, parse_receipt
from .._request import Parameters, input_pieces
from .._wire import Connection, Reply
from .transport import Transport, receive


class Controls:
    """What reaches a command by its id."""

    def __init__(self, transport: Transport, id: str) -> None:
        self.id = id
        self._transport = transport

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
            return await self._transport.request(method, parameters | {"id": self.id})
        except NoSuchCall:  # it has just ended, which no caller can rule out
            return {}


class AsyncCall(Controls):
    """A streamed call. Iterate for its output, from one task; any task may do the rest."""

    def __init__(self, transport: Transport, id: str, connection: Connection) -> None:
        super().__init__(transport, id)
        self._connection = connection
        self._parser = ChunkParser()
        self._chunks: list[Chunk] = []
        self._receipt: Receipt | None = None
        self._ended = False
        self._reading = False

    def __aiter__(self) -> AsyncCall:
        return self

    async def __anext__(self) -> Chunk:
        while not self._chunks:
            if self._ended:
                raise StopAsyncIteration
            await self._advance()
        return self._chunks.pop(0)

    async def wait(self) -> Receipt:
        """Waits for the end, and drops the output that has not been read."""
        while not self._receipt:
            await self._advance()
            self._chunks.clear()
        return self._receipt

    async def _advance(self) -> None:
        self._reading = True
        try:
            reply = await receive(self._connection)
        finally:
            self._reading = False
        self._take(reply)

    def _take(self, reply: Reply) -> None:
        if reply.continues:
            self._chunks += self._parser.parse(reply.parameters)
            return
        self._ended = True
        self._connection.release()
        if "outcome" in reply.parameters:  # not so where Attach does not follow
            self._receipt = parse_receipt(reply.parameters)

    def _leave(self) -> None:
        if not self._ended:
            self._connection.hang_up()
            if not self._reading:  # else it closes when that reader lets go of the call
                self._connection.socket.close()


@contextlib.asynccontextmanager
async def streamed(transport: Transport, method: str,
                   parameters: Parameters) -> AsyncIterator[AsyncCall]:
    connection, first = await transport.start(method, parameters, "more")
    call = AsyncCall(transport, parameters["id"], connection)
    try:
        call._take(first)
        yield call
    finally:
        call._leave()


async def logged_receipt(transport: Transport, id: str) -> Receipt:
    return parse_receipt((await transport.request("GetReceipt", {"id": id}))["receipt"])


class AsyncProcess(Controls):
    """A detached command of a session. It runs on whatever becomes of this object."""

    def __init__(self, transport: Transport, id: str, receipt: Receipt | None = None) -> None:
        super().__init__(transport, id)
        self._receipt = receipt

    def stream(self) -> AsyncContextManager[AsyncCall]:
        """Its kept output and what follows, for `async with`. Leaving that ends nothing."""
        return self._attach(follow=True)

    async def output(self) -> Output:
        """The stdout and stderr that are kept by now, as one."""
        try:
            async with self._attach(follow=False) as call:
                return join_chunks([chunk async for chunk in call])
        except NoSuchCall:
            if self._receipt and not (self._receipt.stdout.bytes or self._receipt.stderr.bytes):
                return join_chunks([])  # as for one that never started
            raise

    async def poll(self) -> Receipt | None:
        """Its receipt, or None while it runs."""
        return self._receipt or await self._fetch_receipt(follow=False)

    async def wait(self) -> Receipt:
        """Waits for its end, also across a restart of the supervisor."""
        while not self._receipt:
            with contextlib.suppress(ConnectionLost):
                await self._fetch_receipt(follow=True)
        return self._receipt

    async def kill(self) -> Receipt:
        """Ends it and all that it started, and waits for that."""
        await self.cancel()
        return await self.wait()

    async def _fetch_receipt(self, follow: bool) -> Receipt | None:
        try:
            async with self._attach(follow) as call:
                async for _ in call:
                    pass
                self._receipt = call._receipt
        except NoSuchCall:  # it ended long ago, or with its session
            self._receipt = await logged_receipt(self._transport, self.id)
        return self._receipt

    def _attach(self, follow: bool) -> AsyncContextManager[AsyncCall]:
        return streamed(self._transport, "Attach", {"id": self.id, "follow": follow})
