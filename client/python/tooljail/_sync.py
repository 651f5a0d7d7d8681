"""The blocking client. _async.py is its twin."""
from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator
from typing import ContextManager

from ._errors import ConnectionLost, NoSuchCall, Unavailable
from ._receipt import Chunk, ChunkParser, Receipt, parse_receipt
from ._request import Parameters, Path, arguments_of, closed_input, input_pieces, run_parameters
from ._wire import READ_BYTES, RECONNECT_SECONDS, Connection, Pool, Reply, encode_request, unsent


class Client:
    """Talks to one supervisor. Safe to share between threads, and to use after a fork.

    `socket` defaults to $TOOLJAIL_SOCKET, then /run/tooljail/socket. A supervisor that is not
    there, as during a restart, is awaited for `connect_timeout` seconds.
    """

    def __init__(self, socket: Path | None = None, *, connect_timeout: float = 2) -> None:
        self._pool = Pool(socket)
        self._connect_timeout = connect_timeout

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. Running calls go on."""
        self._pool.close()

    @arguments_of(run_parameters)
    def run(self, parameters: Parameters) -> Receipt:
        """Runs a call to its end. An exception meanwhile, such as KeyboardInterrupt, cancels it."""
        return parse_receipt(self.request("Run", closed_input(parameters)))

    @arguments_of(run_parameters)
    def stream(self, parameters: Parameters) -> ContextManager[Call]:
        """Starts a call for a `with` block. Leaving the block cancels a call that still runs."""
        return self._stream(parameters)

    def cancel(self, *, id: str | None = None, tenant: str | None = None) -> int:
        """Cancels one call, or all of a tenant's, and says how many that were."""
        return int(self.request("Cancel", {"id": id, "tenant": tenant})["canceled"])

    def receipt(self, id: str) -> Receipt:
        """The logged receipt of a call that has ended. It has no output."""
        return parse_receipt(self.request("GetReceipt", {"id": id})["receipt"])

    def request(self, method: str, parameters: Parameters | None = None) -> Parameters:
        """Calls any method of io.tooljail.Supervisor, with the wire's own names."""
        connection = self._send(method, parameters or {}, more=False)
        try:
            return _receive(connection).parameters
        finally:
            connection.release()

    @contextlib.contextmanager
    def _stream(self, parameters: Parameters) -> Iterator[Call]:
        call = Call(self, parameters["id"], self._send("Run", parameters, more=True))
        try:
            call._advance()
            yield call
        finally:
            call._leave()

    def _send(self, method: str, parameters: Parameters, more: bool) -> Connection:
        message = encode_request(method, parameters, more)
        deadline = time.monotonic() + self._connect_timeout
        while True:
            try:
                if connection := self._try_send(message):
                    connection.call_id = parameters.get("id")
                    return connection
            except Unavailable as error:
                if not error.retry or time.monotonic() >= deadline:
                    raise
                time.sleep(RECONNECT_SECONDS)

    def _try_send(self, message: bytes) -> Connection | None:
        """None if the connection was an idle one that the supervisor has closed."""
        connection = self._pool.take()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.release)
            try:
                connection.socket.setblocking(True)
                connection.socket.sendall(message, socket.MSG_NOSIGNAL)
            except ConnectionError:
                if connection.reused:
                    return None
                raise unsent(connection) from None
            on_failure.pop_all()
        return connection


def _receive(connection: Connection) -> Reply:
    while (reply := connection.take_reply()) is None:
        try:
            connection.feed(connection.socket.recv(READ_BYTES))
        except OSError as error:
            raise ConnectionLost(connection.call_id) from error
    return reply


class Call:
    """A streamed call. Iterate for its output, from one thread; any thread may do the rest."""

    def __init__(self, client: Client, id: str, connection: Connection) -> None:
        self.id = id
        self._client = client
        self._connection = connection
        self._parser = ChunkParser()
        self._chunks: list[Chunk] = []
        self._receipt: Receipt | None = None
        self._reading = False

    def __iter__(self) -> Call:
        return self

    def __next__(self) -> Chunk:
        while not self._chunks:
            if self._receipt:
                raise StopIteration
            self._advance()
        return self._chunks.pop(0)

    def wait(self) -> Receipt:
        """Waits for the end, and drops the output that has not been read."""
        while not self._receipt:
            self._advance()
            self._chunks.clear()
        return self._receipt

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
            return self._client.request(method, parameters | {"id": self.id})
        except NoSuchCall:  # it has just ended, which no caller can rule out
            return {}

    def _advance(self) -> None:
        self._reading = True
        try:
            reply = _receive(self._connection)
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
