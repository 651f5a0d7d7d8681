"""The supervisor's methods."""
from __future__ import annotations

from typing import ContextManager, Iterator

from .._log import parse_receipts, parse_usage, receipts_parameters, usage_parameters
from .._receipt import Receipt, SessionInfo, StageInfo, UsageReport, parse_receipt
from .._request import (Parameters, Path, arguments_of, closed_input, run_parameters,
                        session_parameters)
from .call import Call, logged_receipt, streamed
from .session import Session, list_sessions
from .stage import Stage, list_stages
from .transport import Transport


class Client:
    """Talks to one supervisor. Safe to share between threads, and to use after a fork.

    `socket` defaults to $TOOLJAIL_SOCKET, then /run/tooljail/socket. If that is absent, an ordinary
    user gets a supervisor of their own. Any other that is not there, as during a restart, is
    awaited for `connect_timeout` seconds.
    """

    def __init__(self, socket: Path | None = None, *, connect_timeout: float = 2) -> None:
        self._transport = Transport(socket, connect_timeout)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. Running calls and sessions go on."""
        self._transport.pool.close()

    @arguments_of(run_parameters)
    def run(self, parameters: Parameters) -> Receipt:
        """Runs a call to its end. An exception meanwhile, such as KeyboardInterrupt, cancels it."""
        return parse_receipt(self.request("Run", closed_input(parameters)))

    @arguments_of(run_parameters)
    def stream(self, parameters: Parameters) -> ContextManager[Call]:
        """Starts a call for a `with` block. Leaving the block cancels a call that still runs."""
        return streamed(self._transport, "Run", parameters)

    @arguments_of(session_parameters)
    def session(self, parameters: Parameters) -> Session:
        """Opens a jail that lasts. The limits bound all of it, and `timeout` is its lifetime."""
        reply = self.request("OpenSession", parameters)
        session = Session(self._transport, reply["session"], opened=True)
        if "stage" in parameters:
            session.stage = self.stage(parameters["stage"], tenant=parameters.get("tenant"))
        return session

    def reattach(self, id: str) -> Session:
        """An open session, from any process of its caller. Leaving its `with` leaves it open."""
        session = Session(self._transport, id, opened=False)
        info = session.info()
        if info.stage:
            session.stage = self.stage(info.stage, tenant=info.tenant, caller_uid=info.caller_uid)
        return session

    def sessions(self, *, tenant: str | None = None) -> list[SessionInfo]:
        """The open sessions."""
        return list_sessions(self._transport, tenant)

    def stage(self, name: str, *, tenant: str | None = None,
              caller_uid: int | None = None) -> Stage:
        """The stage of this name. The supervisor is not asked until it is used."""
        return Stage(self._transport, name, tenant, caller_uid)

    def stages(self, *, tenant: str | None = None) -> list[StageInfo]:
        """The stages of one tenant, or of all."""
        return list_stages(self._transport, tenant)

    def cancel(self, *, id: str | None = None, tenant: str | None = None) -> int:
        """Cancels one call, or all of a tenant's, and says how many that were."""
        return int(self.request("Cancel", {"id": id, "tenant": tenant})["canceled"])

    def receipt(self, id: str) -> Receipt:
        """The logged receipt of a call or session that has ended. It has no output."""
        return logged_receipt(self._transport, id)

    @arguments_of(receipts_parameters)
    def receipts(self, parameters: Parameters) -> Iterator[Receipt]:
        """The logged receipts, oldest first, of calls that ended from `since` to before `until`."""
        while True:
            page = self.request("ReadReceipts", parameters)
            yield from parse_receipts(page)
            if page["atEnd"]:
                return
            parameters = {**parameters, "cursor": page["cursor"]}

    @arguments_of(usage_parameters)
    def usage(self, parameters: Parameters) -> UsageReport:
        """Those receipts added up, and the refusals: by tenant, and by the labels in `group_by`."""
        pages = [self.request("GetUsage", parameters)]
        while cursor := pages[-1].get("cursor"):
            pages.append(self.request("GetUsage", {**parameters, "cursor": cursor}))
        return parse_usage(pages, parameters.get("since"))

    def request(self, method: str, parameters: Parameters | None = None) -> Parameters:
        """Calls any method of io.tooljail.Supervisor, with the wire's own names."""
        return self._transport.request(method, parameters or {})
