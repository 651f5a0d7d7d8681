"""A jail that lasts."""
from __future__ import annotations

import os
import socket
from typing import ContextManager

from .._errors import NoSuchCall, NoSuchSession
from .._receipt import (NetworkGrants, Receipt, SessionInfo, parse_grants, parse_receipt,
                        parse_session)
from .._request import (Parameters, arguments_of, closed_input, command_parameters,
                        script_parameters, update_parameters)
from .call import Call, Process, logged_receipt, streamed
from .files import Files
from .stage import Stage
from .transport import Transport


def list_sessions(transport: Transport, tenant: str | None) -> list[SessionInfo]:
    reply = transport.request("ListSessions", {"tenant": tenant})
    return [parse_session(session) for session in reply["sessions"]]


class Session:
    """One jail for many commands. `receipt` is its own, once `close` has given it.

    Leaving a `with` block closes a session that this object opened, but not a reattached one.
    """

    def __init__(self, transport: Transport, id: str, opened: bool) -> None:
        self.id = id
        self.files = Files(transport, id)
        self.stage: Stage | None = None  # if it was opened with `stage`
        self.receipt: Receipt | None = None
        self._transport = transport
        self._owner = os.getpid() if opened else None  # a forked child only borrows it

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._owner == os.getpid():
            self.close()

    @arguments_of(command_parameters)
    def run(self, parameters: Parameters) -> Receipt:
        """Runs a command to its end. What it leaves in the background goes on."""
        return parse_receipt(self._request("Run", closed_input(parameters)))

    @arguments_of(script_parameters)
    def sh(self, parameters: Parameters) -> Receipt:
        """Runs a shell script, in the folder and with the variables that earlier ones left."""
        return parse_receipt(self._request("Run", closed_input(parameters)))

    @arguments_of(command_parameters)
    def stream(self, parameters: Parameters) -> ContextManager[Call]:
        """Starts a command for a `with` block. Leaving that cancels one that still runs."""
        return streamed(self._transport, "Run", parameters | {"session": self.id})

    @arguments_of(command_parameters)
    def spawn(self, parameters: Parameters) -> Process:
        """Starts a command that needs no connection, such as a server."""
        reply = self._request("Run", parameters | {"detach": True})
        receipt = None if reply.get("started") else parse_receipt(reply)
        return Process(self._transport, reply["id"], receipt)

    def attach(self, id: str) -> Process:
        """The detached command with this id. The supervisor is not asked until it is used."""
        return Process(self._transport, id)

    def connect(self, port: int) -> socket.socket:
        """A connected socket whose other end is that TCP port of the jail's loopback."""
        connection, _ = self._transport.start(
            "Connect", {"session": self.id, "port": port}, "upgrade")
        return connection.detach()

    def info(self) -> SessionInfo:
        """Its state, and all that it has used so far."""
        for session in list_sessions(self._transport, None):
            if session.id == self.id:
                return session
        raise NoSuchSession(f"there is no open session {self.id!r}")

    @arguments_of(update_parameters)
    def update(self, parameters: Parameters) -> NetworkGrants:
        """Changes its hosts, request rules and secrets, all or none, and gives what holds now."""
        return parse_grants(self._request("UpdateSession", parameters))

    def pause(self) -> None:
        """Freezes its processes. Until `resume`, new work is refused as Busy."""
        self._request("PauseSession", {})

    def resume(self) -> None:
        self._request("ResumeSession", {})

    def close(self) -> Receipt:
        """Ends all its processes, and gives its receipt, also if it has ended already."""
        if not self.receipt:
            try:
                self.receipt = parse_receipt(self._request("CloseSession", {})["receipt"])
            except NoSuchSession as ended:
                try:
                    self.receipt = logged_receipt(self._transport, self.id)
                except NoSuchCall:
                    raise ended from None
        return self.receipt

    def _request(self, method: str, parameters: Parameters) -> Parameters:
        return self._transport.request(method, parameters | {"session": self.id})
