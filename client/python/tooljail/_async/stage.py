"""What calls have written to a workspace, kept apart from it."""
from __future__ import annotations

import contextlib

from .._frames import WHOLE_FILE_BYTES, WholeFile
from .._receipt import (Change, CommitResult, StageInfo, parse_bytes, parse_changes, parse_commit,
                        parse_stage)
from .._request import Parameters, arguments_of, commit_parameters
from .transport import Transport


async def list_stages(transport: Transport, tenant: str | None) -> list[StageInfo]:
    reply = await transport.request("ListStages", {"tenant": tenant})
    return [parse_stage(stage) for stage in reply["stages"]]


class AsyncStage:
    """Names a stage. The first call or session that is given that name makes it."""

    def __init__(self, transport: Transport, name: str, tenant: str | None,
                 caller_uid: int | None = None) -> None:
        self.name = name
        self._transport = transport
        self._which = {"stage": name, "tenant": tenant, "callerUid": caller_uid}

    async def diff(self) -> list[Change]:
        """How it differs from its workspace."""
        replies = self._transport.replies("DiffStage", self._which)
        return [change async for reply in replies for change in parse_changes(reply["changes"])]

    async def patch(self, *, raw: bool = False, max_bytes: int = WHOLE_FILE_BYTES) -> bytes:
        """The same for `git apply`. One of more than `max_bytes` is FileFailed."""
        whole = WholeFile(f"{self.name}.patch", max_bytes, "diff")
        replies = self._transport.replies("GetStagePatch", self._which | {"raw": raw})
        async with contextlib.aclosing(replies):
            async for reply in replies:
                whole.add(parse_bytes(reply))
        return whole.data()

    @arguments_of(commit_parameters)
    async def commit(self, parameters: Parameters) -> CommitResult:
        """Applies it. A protected path needs `allow`, and one in conflict `overwrite`."""
        return parse_commit(await self._request("CommitStage", parameters))

    async def discard(self) -> None:
        """Removes it, with all that it holds. Busy while a session has it."""
        await self._request("DiscardStage", {})

    async def checkpoint(self) -> int:
        """Gives a number for `rollback`. Ends a session's background processes."""
        reply = await self._request("CheckpointStage", {})
        return int(reply["checkpoint"])

    async def rollback(self, checkpoint: int) -> None:
        """Drops what came after the checkpoint, or with 0 everything. Ends those processes too."""
        await self._request("RollbackStage", {"checkpoint": checkpoint})

    async def _request(self, method: str, parameters: Parameters) -> Parameters:
        return await self._transport.request(method, self._which | parameters)
