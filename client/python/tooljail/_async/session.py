"""A jail that lasts."""
from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine, Generator
from typing import Any, AsyncContextManager

from .._errors import NoSuchCall, NoSuchSession
from .._receipt import (NetworkGrants, Receipt, SessionInfo, parse_grants, parse_receipt,
                        parse_session)
from .._request import (Parameters, arguments_of, closed_input, command_parameters,
                        script_parameters, update_parameters)
from .call import AsyncCall, AsyncProcess, logged_receipt, streamed
from .files import AsyncFiles
from .stage import AsyncStage
from .transport import Transport


async def list_sessions(transport: Transport, tenant: str | None) -> list[SessionInfo]:
    reply = await transport.request("ListSessions", {"tenant": tenant})
    return [parse_session(session) for session in reply["sessions"]]


class AsyncSession:
    """One jail for many commands. `receipt` is its own, once `close` has given it.

    Leaving `async with` closes a session that this object opened, but not a reattached one.
    """

    def __init__(self, transport: Transport, id: str, opened: bool) -> None:
        self.id = id
        self.files = AsyncFiles(transport, id)
        self.stage: AsyncStage | None = None  # if it was opened with `stage`
        self.receipt: Receipt | None = None
        self._transport = transport
        self._owner = os.getpid() if opened else None  # a forked child only borrows it

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._owner == os.getpid():
            await self.close()

    @arguments_of(command_parameters)
    async def run(self, parameters: Parameters) -> Receipt:
        """Runs a command to its end. What it leaves in the background goes on."""
        return parse_receipt(await self._request("Run", closed_input(parameters)))

    @arguments_of(script_parameters)
    async def sh(self, parameters: Parameters) -> Receipt:
        """Runs a shell script, in the folder and with the variables that earlier ones left."""
        return parse_receipt(await self._request("Run", closed_input(parameters)))

    @arguments_of(command_parameters)
    def stream(self, parameters: Parameters) -> AsyncContextManager[AsyncCall]:
        """Starts a command for an `async with` block. Leaving that cancels one that still runs."""
        return streamed(self._transport, "Run", parameters | {"session": self.id})

    @arguments_of(command_parameters)
    async def spawn(self, parameters: Parameters) -> AsyncProcess:
        """Starts a command that needs no connection, such as a server."""
        reply = await self._request("Run", parameters | {"detach": True})
        receipt = None if reply.get("started") else parse_receipt(reply)
        return AsyncProcess(self._transport, reply["id"], receipt)

    def attach(self, id: str) -> AsyncProcess:
        """The detached command with this id. The supervisor is not asked until it is used."""
        return AsyncProcess(self._transport, id)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Streams whose other end is that TCP port of the jail's loopback."""
        connection, _ = await self._transport.start(
            "Connect", {"session": self.id, "port": port}, "upgrade")
        return await asyncio.open_unix_connection(sock=connection.detach())

    async def info(self) -> SessionInfo:
        """Its state, and all that it has used so far."""
        for session in await list_sessions(self._transport, None):
            if session.id == self.id:
                return session
        raise NoSuchSession(f"there is no open session {self.id!r}")

    @arguments_of(update_parameters)
    async def update(self, parameters: Parameters) -> NetworkGrants:
        """Changes its hosts, request rules and secrets, all or none, and gives what holds now."""
        return parse_grants(await self._request("UpdateSession", parameters))

    async def pause(self) -> None:
        """Freezes its processes. Until `resume`, new work is refused as Busy."""
        await self._request("PauseSession", {})

    async def resume(self) -> None:
        await self._request("ResumeSession", {})

    async def close(self) -> Receipt:
        """Ends all its processes, and gives its receipt, also if it has ended already."""
        if not self.receipt:
            try:
                self.receipt = parse_receipt((await self._request("CloseSession", {}))["receipt"])
            except NoSuchSession as ended:
                try:
                    self.receipt = await logged_receipt(self._transport, self.id)
                except NoSuchCall:
                    raise ended from None
        return self.receipt

    async def _request(self, method: str, parameters: Parameters) -> Parameters:
        return await self._transport.request(method, parameters | {"session": self.id})


class Opening(Coroutine[Any, Any, AsyncSession]):
    """A session to come, for `await`, `async with` or a task."""

    def __init__(self, coroutine: Coroutine[Any, Any, AsyncSession]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, AsyncSession]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> AsyncSession:
        self._session = await self
        return self._session

    async def __aexit__(self, *exception: object) -> None:
        await self._session.__aexit__(*exception)
