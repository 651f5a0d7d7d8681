"""The backend that an agent is given."""
from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import math
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from deepagents.backends.protocol import (DeleteResult, EditResult, ExecuteResponse,
                                          FileDownloadResponse, FileUploadResponse, GlobResult,
                                          GrepResult, LsResult, ReadResult, WriteResult)
from deepagents.backends.sandbox import BaseSandbox

from .._adapter import (NOT_RUN, Ledger, OnReceipt, check_options, notes_for, refusal_note,
                        status_of, with_notes)
from .._errors import InvalidRequest, NotPermitted
from .._receipt import Receipt
from .._request import MAX, Path
from .._sync.client import Client
from .._sync.session import Session
from ._operation import Operation, in_jail

NOTES_HELD = 32


def _in_thread(name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    async def method(self: TooljailSandbox, *args: Any, **options: Any) -> Any:
        return await asyncio.to_thread(getattr(self, name), *args, **options)
    return method


class TooljailSandbox(BaseSandbox):
    """A backend whose commands and files are those of one `session`. Make it with `create`."""

    def __init__(self, session: Session, on_receipt: OnReceipt | None = None,
                 command_timeout: float | None = None, own_client: Client | None = None) -> None:
        self.session = session
        self._ledger = Ledger(on_receipt)
        self._timeout = command_timeout
        self._own_client = own_client
        self._lock = threading.Lock()  # an agent's tools run in threads
        self._held: list[str] = []  # from file tools that succeeded, for the next command's output
        self._closed = False

    @classmethod
    def create(cls, *, client: Client | None = None, socket: Path | None = None,
               on_receipt: OnReceipt | None = None, command_timeout: float | None = None,
               **options: Any) -> TooljailSandbox:
        """`options` are those of `Client.session`, so `timeout` is the sandbox's lifetime.

        `command_timeout` is in seconds, for each command for which the model names none.
        """
        check_options(Client, client, socket, on_receipt)
        if command_timeout not in (None, MAX) and not 0 < (command_timeout or 0) < math.inf:
            raise ValueError("command_timeout must be a number above 0")
        if client:
            return cls(client.session(**options), on_receipt, command_timeout)
        with contextlib.ExitStack() as on_failure:
            client = on_failure.enter_context(Client(socket))
            sandbox = cls(client.session(**options), on_receipt, command_timeout, client)
            on_failure.pop_all()
        return sandbox

    def __enter__(self) -> TooljailSandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def id(self) -> str:
        return self.session.id

    @property
    def receipts(self) -> list[Receipt]:
        """The last 1,000, without their output. The session's own is last, once it is closed."""
        return list(self._ledger.receipts)

    def close(self) -> Receipt:
        """Ends all its processes and gives the session's receipt. It may be called again."""
        receipt = self.session.close()
        if self._own_client:
            self._own_client.close()
        with self._lock:
            recorded, self._closed = self._closed, True
        return receipt if recorded else self._ledger.record(receipt)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Runs in the folder and with the exported variables that earlier commands left."""
        try:
            if timeout is not None and timeout < 0:  # -1 would ask for the ceiling
                raise InvalidRequest("timeout cannot be negative")
            receipt = self.session.sh(command, merge_output=True, timeout=timeout or self._timeout)
        except (InvalidRequest, NotPermitted) as error:
            return ExecuteResponse(output=refusal_note(error), exit_code=NOT_RUN)
        stdout = self._ledger.record(receipt).stdout
        with self._lock:
            held, self._held = self._held, []
        return ExecuteResponse(output=with_notes(stdout.marked, held + notes_for(receipt)),
                               exit_code=status_of(receipt), truncated=stdout.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return self._operation().upload_files(files)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return self._operation().download_files(paths)

    def ls(self, path: str) -> LsResult:
        operation = self._operation()
        result = operation.ls(in_jail(path))
        if operation.truncated:
            result = LsResult(error=f"Path '{path}': it has too many entries to list")
        return self._finish(operation, result)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        operation = self._operation()
        return self._finish(operation, operation.read(in_jail(file_path), offset, limit))

    def write(self, file_path: str, content: str) -> WriteResult:
        operation = self._operation()
        return self._finish(operation, operation.write(in_jail(file_path), content))

    def edit(self, file_path: str, old_string: str, new_string: str,
             replace_all: bool = False) -> EditResult:
        operation = self._operation()
        return self._finish(operation, operation.edit(in_jail(file_path), old_string, new_string,
                                                      replace_all))

    def delete(self, file_path: str) -> DeleteResult:
        operation = self._operation()
        return self._finish(operation, operation.delete(in_jail(file_path)))

    def grep(self, pattern: str, path: str | None = None, glob: str | None = None, *,
             max_count: int | None = None) -> GrepResult:
        operation = self._operation()
        result = operation.grep(pattern, path and in_jail(path), glob, max_count=max_count)
        result.truncated |= operation.truncated
        return self._finish(operation, result)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        operation = self._operation()
        folder = in_jail(path) if path else operation.execute("pwd").output.removesuffix("\n")
        return self._finish(operation, operation.glob(pattern, folder or "."))

    # BaseSandbox's own would parse the output of this class's `execute`.
    als, aread, awrite, aedit, adelete, agrep, aglob = map(
        _in_thread, ["ls", "read", "write", "edit", "delete", "grep", "glob"])

    def _operation(self) -> Operation:
        return Operation(self.session, self._ledger, self._timeout)

    def _finish(self, operation: Operation, result: Any) -> Any:
        if operation.broken:
            return type(result)(error="\n".join(operation.notes))
        if result.error:
            return dataclasses.replace(result, error=with_notes(result.error, operation.notes))
        with self._lock:
            self._held = (self._held + operation.lasting)[-NOTES_HELD:]
        return result
