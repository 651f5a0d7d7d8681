"""Run tool calls in jails, through a tooljail supervisor.

    receipt = tooljail.run(["git", "status"], workspace="/srv/jobs/a", timeout=30)
    print(receipt.outcome, receipt.stdout.text)
"""
from ._async import AsyncCall, AsyncClient
from ._errors import (Busy, CallFailed, ConnectionLost, CursorExpired, DuplicateId, Error,
                      InvalidRequest, NoSuchCall, NotPermitted, Refused, Unavailable)
from ._receipt import Chunk, Denial, Enforced, HostTraffic, Limits, Output, Receipt, Usage
from ._request import MAX
from ._sync import Call, Client

_client = Client()
run = _client.run
stream = _client.stream

__all__ = [
    "AsyncCall", "AsyncClient", "Busy", "Call", "CallFailed", "Chunk", "Client", "ConnectionLost",
    "CursorExpired", "Denial", "DuplicateId", "Enforced", "Error", "HostTraffic", "InvalidRequest",
    "Limits", "MAX", "NoSuchCall", "NotPermitted", "Output", "Receipt", "Refused", "Unavailable",
    "Usage", "run", "stream",
]
