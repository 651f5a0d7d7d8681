"""One command, streamed, since Inspect's input and output can be larger than a message."""
from __future__ import annotations

import asyncio
from typing import Any

from .._async.call import AsyncCall
from .._async.session import AsyncSession
from .._receipt import Receipt


class Tail:
    """The last `limit` bytes of a stream."""

    def __init__(self, limit: int) -> None:
        self.truncated = False
        self._limit = limit
        self._data = bytearray()

    def add(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > self._limit:
            del self._data[:len(self._data) - self._limit]
            self.truncated = True

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")


async def _feed(call: AsyncCall, input: str | bytes) -> None:
    try:
        await call.write(input)
        await call.close_input()
    except Exception:
        await call.cancel()  # or it would wait for the rest until its timeout
        raise


async def run(session: AsyncSession, argv: list[str], input: str | bytes | None, limit: int,
              **options: Any) -> tuple[Receipt, Tail, Tail]:
    """Gives the receipt, stdout and stderr. Cancelling the task ends the command."""
    tails = {"stdout": Tail(limit), "stderr": Tail(limit)}
    async with session.stream(argv, open_input=bool(input), **options) as call:
        feeding = asyncio.ensure_future(_feed(call, input)) if input else None
        try:
            async for chunk in call:
                tails[chunk.stream].add(chunk.data)
            receipt = await call.wait()
            if feeding and receipt.outcome == "canceled":
                await feeding
        finally:
            if feeding and not feeding.cancel():
                feeding.result()
    return receipt, tails["stdout"], tails["stderr"]
