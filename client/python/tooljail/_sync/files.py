"""A session's files."""
from __future__ import annotations

import builtins
import contextlib
import os
import socket
from collections.abc import Generator

from .._errors import NoSuchFile, NotAFolder
from .._frames import (LAST_FRAME, WHOLE_FILE_BYTES, Content, FrameReader, WholeFile, frames_of,
                       pieces_of)
from .._receipt import FileInfo, parse_file
from .._request import Parameters, Path
from .transport import Transport, receive, receive_bytes, send_bytes


class Files:
    """Files as the jail sees them, and with its rights. A path may be relative to its `cwd`."""

    def __init__(self, transport: Transport, session: str) -> None:
        self._transport = transport
        self._session = session

    def read(self, path: Path, *, max_bytes: int = WHOLE_FILE_BYTES) -> bytes:
        """The whole file. One of more than `max_bytes` is FileFailed."""
        whole = WholeFile(path, max_bytes)
        with contextlib.closing(self.read_stream(path)) as pieces:
            for piece in pieces:
                whole.add(piece)
        return whole.data()

    def read_text(self, path: Path, *, max_bytes: int = WHOLE_FILE_BYTES) -> str:
        """The whole file as UTF-8. One that is not is a UnicodeDecodeError."""
        return self.read(path, max_bytes=max_bytes).decode()

    def read_stream(self, path: Path) -> Generator[bytes, None, None]:
        """A file of any size, in pieces. It is whole if the loop ends without an exception."""
        connection, _ = self._transport.start("ReadFile", self._about(path), "upgrade")
        with connection.socket:
            frames = FrameReader()
            while frames.wanted:
                data = receive_bytes(connection, frames.wanted, socket.MSG_WAITALL)
                if piece := frames.feed(data):
                    yield piece
            receive(connection)

    def write(self, path: Path, content: Content, *, mode: int | None = None,
              append: bool = False) -> None:
        """Writes text, bytes, an open file or an iterable of pieces, and makes the folders."""
        pieces = pieces_of(content)
        connection, _ = self._transport.start(
            "WriteFile", self._about(path, mode=mode, append=append), "upgrade")
        with connection.socket:
            for piece in pieces:
                for data in frames_of(piece):
                    send_bytes(connection, data)
            send_bytes(connection, LAST_FRAME)
            receive(connection)

    def stat(self, path: Path, *, follow: bool = True) -> FileInfo:
        """With `follow=False`, of a link itself."""
        reply = self._transport.request("StatFile", self._about(path, follow=follow))
        return parse_file(reply["file"])

    def exists(self, path: Path) -> bool:
        try:
            self.stat(path)
        except (NoSuchFile, NotAFolder):
            return False
        return True

    def list(self, path: Path = ".") -> builtins.list[FileInfo]:
        """A folder's entries, sorted by name."""
        reply = self._transport.request("ListFiles", self._about(path))
        return [parse_file(file) for file in reply["files"]]

    def make_folder(self, path: Path) -> None:
        """Makes the folders above it too. One that is there already is no error."""
        self._transport.request("MakeFolder", self._about(path))

    def remove(self, path: Path, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty folder; with `recursive`, any folder."""
        self._transport.request("RemoveFile", self._about(path, recursive=recursive))

    def _about(self, path: Path, **more: object) -> Parameters:
        return {"session": self._session, "path": os.fspath(path), **more}
