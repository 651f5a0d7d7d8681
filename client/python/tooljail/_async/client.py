"""The supervisor's methods."""
from __future__ import annotations

from typing import AsyncContextManager, AsyncIterator

from .._log import parse_receipts, parse_usage, receipts_parameters, usage_parameters
from .._receipt import Receipt, SessionInfo, StageInfo, UsageReport, parse_receipt
from .._request import (Parameters, Path, arguments_of, closed_input, run_parameters,
                        session_parameters)
from .call import AsyncCall, logged_receipt, streamed
from .session import AsyncSession, Opening, list_sessions
from .stage import AsyncStage, list_stages
from .transport import Transport


class AsyncClient:
    """Talks to one supervisor. Safe to share between tasks and loops, and to use after a fork.

    `socket` defaults to $TOOLJAIL_SOCKET, then /run/tooljail/socket. If that is absent, an ordinary
    user gets a supervisor of their own. Any other that is not there, as during a restart, is
    awaited for `connect_timeout` seconds.
    """

    def __init__(self, socket: Path | None = None, *, connect_timeout: float = 2) -> None:
        self._transport = Transport(socket, connect_timeout)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. Running calls and sessions go on."""
        self._transport.pool.close()

    @arguments_of(run_parameters)
    async def run(self, parameters: Parameters) -> Receipt:
        """Runs a call to its end. Cancelling the task that awaits it cancels the call."""
        return parse_receipt(await self.request("Run", closed_input(parameters)))

    @arguments_of(run_parameters)
    def stream(self, parameters: Parameters) -> AsyncContextManager[AsyncCall]:
        """Starts a call for an `async with` block. Leaving it cancels a call that still runs."""
        return streamed(self._transport, "Run", parameters)

    @arguments_of(session_parameters)
    def session(self, parameters: Parameters) -> Opening:
        """Opens a jail that lasts. The limits bound all of it, and `timeout` is its lifetime."""
        return Opening(self._open(parameters))

    def reattach(self, id: str) -> Opening:
        """An open session, from any process of its caller. Leaving its block leaves it open."""
        return Opening(self._reattach(id))

    async def sessions(self, *, tenant: str | None = None) -> list[SessionInfo]:
        """The open sessions."""
        return await list_sessions(self._transport, tenant)

    def stage(self, name: str, *, tenant: str | None = None,
              caller_uid: int | None = None) -> AsyncStage:
        """The stage of this name. The supervisor is not asked until it is used."""
        return AsyncStage(self._transport, name, tenant, caller_uid)

    async def stages(self, *, tenant: str | None = None) -> list[StageInfo]:
        """The stages of one tenant, or of all."""
        return await list_stages(self._transport, tenant)

    async def cancel(self, *, id: str | None = None, tenant: str | None = None) -> int:
        """Cancels one call, or all of a tenant's, and says how many that were."""
        return int((await self.request("Cancel", {"id": id, "tenant": tenant}))["canceled"])

    async def receipt(self, id: str) -> Receipt:
        """The logged receipt of a call or session that has ended. It has no output."""
        return await logged_receipt(self._transport, id)

    @arguments_of(receipts_parameters)
    async def receipts(self, parameters: Parameters) -> AsyncIterator[Receipt]:
        """The logged receipts, oldest first, of calls that ended from `since` to before `until`."""
        while True:
            page = await self.request("ReadReceipts", parameters)
            for receipt in parse_receipts(page):
                yield receipt
            if page["atEnd"]:
                return
            parameters = {**parameters, "cursor": page["cursor"]}

    @arguments_of(usage_parameters)
    async def usage(self, parameters: Parameters) -> UsageReport:
        """Those receipts added up, and the refusals: by tenant, and by the labels in `group_by`."""
        pages = [await self.request("GetUsage", parameters)]
        while cursor := pages[-1].get("cursor"):
            pages.append(await self.request("GetUsage", {**parameters, "cursor": cursor}))
        return parse_usage(pages, parameters.get("since"))

    async def request(self, method: str, parameters: Parameters | None = None) -> Parameters:
        """Calls any method of io.tooljail.Supervisor, with the wire's own names."""
        return await self._transport.request(method, parameters or {})

    async def _open(self, parameters: Parameters) -> AsyncSession:
        reply = await self.request("OpenSession", parameters)
        session = AsyncSession(self._transport, reply["session"], opened=True)
        if "stage" in parameters:
            session.stage = self.stage(parameters["stage"], tenant=parameters.get("tenant"))
        return session

    async def _reattach(self, id: str) -> AsyncSession:
        session = AsyncSession(self._transport, id, opened=False)
        info = await session.info()
        if info.stage:
            session.stage = self.stage(info.stage, tenant=info.tenant, caller_uid=info.caller_uid)
        return session
