"""One use of a file tool.

BaseSandbox builds these on `execute` and parses what that prints, so here the output stays bare,
and what the jail has to say is collected beside it.
"""
from __future__ import annotations

import dataclasses
import re

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from .._adapter import NOT_RUN, Ledger, notes_for, refusal_note, status_of
from .._errors import (FileDenied, FileFailed, InvalidRequest, IsAFolder, NoSuchFile, NotAFolder,
                       NotPermitted, Refused)
from .._request import MAX
from .._sync.session import Session

# deepagents moves long results and old messages to these folders, and a jail's root is read-only.
_OFFLOADED = re.compile(r"/(large_tool_results|conversation_history)(/|\Z)")

# The script comes as input, since that of an edit can be longer than one argument may be.
_FROM_INPUT = ["/bin/sh", "-c", 'exec 2>&1; eval "$(command -p cat)" </dev/null']

# None: deepagents has no code for it, and takes the message.
_FILE_ERRORS: dict[type[Refused], str | None] = {
    NoSuchFile: "file_not_found", FileDenied: "permission_denied", IsAFolder: "is_directory",
    NotAFolder: "invalid_path", InvalidRequest: "invalid_path", FileFailed: None}


def in_jail(path: str) -> str:
    return f"/tmp{path}" if _OFFLOADED.match(path) else path


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise InvalidRequest("deepagents takes only absolute paths for uploads and downloads")
    return in_jail(path)


class Operation(BaseSandbox):
    def __init__(self, session: Session, ledger: Ledger, timeout: float | None) -> None:
        self.notes: list[str] = []  # for the model, if the operation fails
        self.lasting: list[str] = []  # those of them that hold even if it succeeds
        self.broken = False  # a command did not run to its end, so what was parsed means nothing
        self.truncated = False
        self._session, self._ledger, self._timeout = session, ledger, timeout

    @property
    def id(self) -> str:
        return self._session.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Not through `sh`: what the model has exported, such as a PATH, must not reach it."""
        try:
            if "\0" in command:  # the shell would drop it, and so act on another path
                raise InvalidRequest("a path or a pattern cannot have a NUL")
            receipt = self._session.run(_FROM_INPUT, input=command, output_bytes=MAX,
                                        timeout=self._timeout)
        except (InvalidRequest, NotPermitted) as error:
            self.notes.append(refusal_note(error))
            self.broken = True
            return ExecuteResponse(output="", exit_code=NOT_RUN)
        stdout = self._ledger.record(receipt).stdout
        self.notes += notes_for(receipt)
        self.lasting += notes_for(dataclasses.replace(receipt, hints=[]))
        self.broken |= receipt.outcome != "exited"
        self.truncated |= stdout.truncated
        data = stdout.data
        if stdout.truncated:
            data = data[:data.rfind(b"\n", 0, stdout.head_bytes or 0) + 1]
        return ExecuteResponse(output=data.decode(errors="replace"), exit_code=status_of(receipt),
                               truncated=stdout.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self._session.files.write(_absolute(path), content)
        except tuple(_FILE_ERRORS) as error:
            return FileUploadResponse(path=path, error=self._file_error(error))
        return FileUploadResponse(path=path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            content = self._session.files.read(_absolute(path))
        except tuple(_FILE_ERRORS) as error:
            return FileDownloadResponse(path=path, error=self._file_error(error))
        return FileDownloadResponse(path=path, content=content)

    def _file_error(self, error: Refused) -> str:
        self.notes.append(f"[tooljail] {error}")
        return _FILE_ERRORS[type(error)] or str(error)
