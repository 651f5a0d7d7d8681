"""Commands under way: streamed ones and detached ones."""
from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import ContextManager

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

    def write(self, data: str | bytes) -> bool:
        """Waits until the tool's pipe has taken `data`. False if the tool takes no more."""
        return all(self._control("Input", piece).get("open") for piece in input_pieces(data))

    def close_input(self) -> None:
        self._control("Input", {"close": True})

    def resize(self, rows: int, columns: int) -> None:
        self._control("Resize", {"rows": rows, "columns": columns})

    def send_signal(self, signal: int) -> None:
        self._control("Signal", {"signal": signal})

    def cancel(self) -> None:
        """Ends the call. Its receipt still arrives."""
        self._control("Cancel", {})

    def _control(self, method: str, parameters: Parameters) -> Parameters:
        try:
            return self._transport.request(method, parameters | {"id": self.id})
        except NoSuchCall:  # it has just ended, which no caller can rule out
            return {}


class Call(Controls):
    """A streamed call. Iterate for its output, from one thread; any thread may do the rest."""

    def __init__(self, transport: Transport, id: str, connection: Connection) -> None:
        super().__init__(transport, id)
        self._connection = connection
        self._parser = ChunkParser()
        self._chunks: list[Chunk] = []
        self._receipt: Receipt | None = None
        self._ended = False
        self._reading = False

    def __iter__(self) -> Call:
        return self

    def __next__(self) -> Chunk:
        while not self._chunks:
            if self._ended:
                raise StopIteration
            self._advance()
        return self._chunks.pop(0)

    def wait(self) -> Receipt:
        """Waits for the end, and drops the output that has not been read."""
        while not self._receipt:
            self._advance()
            self._chunks.clear()
        return self._receipt

    def _advance(self) -> None:
        self._reading = True
        try:
            reply = receive(self._connection)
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


@contextlib.contextmanager
def streamed(transport: Transport, method: str, parameters: Parameters) -> Iterator[Call]:
    connection, first = transport.start(method, parameters, "more")
    call = Call(transport, parameters["id"], connection)
    try:
        call._take(first)
        yield call
    finally:
        call._leave()


def logged_receipt(transport: Transport, id: str) -> Receipt:
    return parse_receipt(transport.request("GetReceipt", {"id": id})["receipt"])


class Process(Controls):
    """A detached command of a session. It runs on whatever becomes of this object."""

    def __init__(self, transport: Transport, id: str, receipt: Receipt | None = None) -> None:
        super().__init__(transport, id)
        self._receipt = receipt

    def stream(self) -> ContextManager[Call]:
        """Its kept output and what follows, for a `with` block. Leaving that ends nothing."""
        return self._attach(follow=True)

    def output(self) -> Output:
        """The stdout and stderr that are kept by now, as one."""
        try:
            with self._attach(follow=False) as call:
                return join_chunks(list(call))
        except NoSuchCall:
            if self._receipt and not (self._receipt.stdout.bytes or self._receipt.stderr.bytes):
                return join_chunks([])  # as for one that never started
            raise

    def poll(self) -> Receipt | None:
        """Its receipt, or None while it runs."""
        return self._receipt or self._fetch_receipt(follow=False)

    def wait(self) -> Receipt:
        """Waits for its end, also across a restart of the supervisor."""
        while not self._receipt:
            with contextlib.suppress(ConnectionLost):
                self._fetch_receipt(follow=True)
        return self._receipt

    def kill(self) -> Receipt:
        """Ends it and all that it started, and waits for that."""
        self.cancel()
        return self.wait()

    def _fetch_receipt(self, follow: bool) -> Receipt | None:
        try:
            with self._attach(follow) as call:
                for _ in call:
                    pass
                self._receipt = call._receipt
        except NoSuchCall:  # it ended long ago, or with its session
            self._receipt = logged_receipt(self._transport, self.id)
        return self._receipt

    def _attach(self, follow: bool) -> ContextManager[Call]:
        return streamed(self._transport, "Attach", {"id": self.id, "follow": follow})
