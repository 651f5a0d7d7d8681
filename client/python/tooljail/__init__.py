"""Run tool calls in jails, through a tooljail supervisor.

    receipt = tooljail.run(["git", "status"], workspace="/srv/jobs/a", timeout=30)
    print(receipt.outcome, receipt.stdout.text)
"""
from ._async.call import AsyncCall, AsyncProcess
from ._async.client import AsyncClient
from ._async.files import AsyncFiles
from ._async.session import AsyncSession
from ._async.stage import AsyncStage
from ._errors import (Busy, CallFailed, ConnectionLost, CursorExpired, DuplicateId, Error,
                      FileDenied, FileFailed, InvalidRequest, IsAFolder, NoSuchCall, NoSuchFile,
                      NoSuchSession, NoSuchStage, NotAFolder, NotPermitted, PortClosed, Refused,
                      Unavailable)
from ._receipt import (Change, Chunk, CommitResult, Denial, Enforced, FileInfo, HostTraffic,
                       Limits, NetworkGrants, Output, Receipt, SecretInfo, SecretUse, SessionInfo,
                       Staged, StageInfo, TenantUsage, Usage, UsageReport)
from ._request import MAX
from ._secret import Secret
from ._shell import Script
from ._sync.call import Call, Process
from ._sync.client import Client
from ._sync.files import Files
from ._sync.session import Session
from ._sync.stage import Stage
from ._toolchains import ToolchainWarning

_client = Client()
run = _client.run
stream = _client.stream
session = _client.session
stage = _client.stage

__all__ = [
    "AsyncCall", "AsyncClient", "AsyncFiles", "AsyncProcess", "AsyncSession", "AsyncStage", "Busy",
    "Call", "CallFailed", "Change", "Chunk", "Client", "CommitResult", "ConnectionLost",
    "CursorExpired", "Denial", "DuplicateId", "Enforced", "Error", "FileDenied", "FileFailed",
    "FileInfo", "Files", "HostTraffic", "InvalidRequest", "IsAFolder", "Limits", "MAX",
    "NetworkGrants", "NoSuchCall", "NoSuchFile", "NoSuchSession", "NoSuchStage", "NotAFolder",
    "NotPermitted", "Output", "PortClosed", "Process", "Receipt", "Refused", "Script", "Secret",
    "SecretInfo", "SecretUse", "Session", "SessionInfo", "Stage", "StageInfo", "Staged",
    "TenantUsage", "ToolchainWarning", "Unavailable", "Usage", "UsageReport", "run",
    "session", "stage", "stream",
]
