"""A session's files."""
from __future__ import annotations

import asyncio
import builtins
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable

from .._errors import NoSuchFile, NotAFolder
from .._frames import (LAST_FRAME, WHOLE_FILE_BYTES, Content, FrameReader, Piece, WholeFile,
                       frames_of, pieces_of)
from .._receipt import FileInfo, parse_file
from .._request import Parameters, Path
from .transport import Transport, receive, receive_bytes, send_bytes


async def _in_turns(pieces: Iterable[Piece]) -> AsyncIterator[Piece]:
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)


class AsyncFiles:
    """Files as the jail sees them, and with its rights. A path may be relative to its `cwd`."""

    def __init__(self, transport: Transport, session: str) -> None:
        self._transport = transport
        self._session = session

    async def read(self, path: Path, *, max_bytes: int = WHOLE_FILE_BYTES) -> bytes:
        """The whole file. One of more than `max_bytes` is FileFailed."""
        whole = WholeFile(path, max_bytes)
        async with contextlib.aclosing(self.read_stream(path)) as pieces:
            async for piece in pieces:
                whole.add(piece)
        return whole.data()

    async def read_text(self, path: Path, *, max_bytes: int = WHOLE_FILE_BYTES) -> str:
        """The whole file as UTF-8. One that is not is a UnicodeDecodeError."""
        return (await self.read(path, max_bytes=max_bytes)).decode()

    async def read_stream(self, path: Path) -> AsyncGenerator[bytes, None]:
        """A file of any size, in pieces. It is whole if the loop ends without an exception."""
        connection, _ = await self._transport.start("ReadFile", self._about(path), "upgrade")
        with connection.socket:
            frames = FrameReader()
            while frames.wanted:
                if piece := frames.feed(await receive_bytes(connection, frames.wanted)):
                    yield piece
                    await asyncio.sleep(0)
            await receive(connection)

    async def write(self, path: Path, content: Content | AsyncIterable[Piece], *,
                    mode: int | None = None, append: bool = False) -> None:
        """Writes text, bytes, an open file or an iterable of pieces, and makes the folders."""
        pieces = content if isinstance(content, AsyncIterable) else _in_turns(pieces_of(content))
        connection, _ = await self._transport.start(
            "WriteFile", self._about(path, mode=mode, append=append), "upgrade")
        with connection.socket:
            async for piece in pieces:
                for data in frames_of(piece):
                    await send_bytes(connection, data)
            await send_bytes(connection, LAST_FRAME)
            await receive(connection)

    async def stat(self, path: Path, *, follow: bool = True) -> FileInfo:
        """With `follow=False`, of a link itself."""
        reply = await self._transport.request("StatFile", self._about(path, follow=follow))
        return parse_file(reply["file"])

    async def exists(self, path: Path) -> bool:
        try:
            await self.stat(path)
        except (NoSuchFile, NotAFolder):
            return False
        return True

    async def list(self, path: Path = ".") -> builtins.list[FileInfo]:
        """A folder's entries, sorted by name."""
        reply = await self._transport.request("ListFiles", self._about(path))
        return [parse_file(file) for file in reply["files"]]

    async def make_folder(self, path: Path) -> None:
        """Makes the folders above it too. One that is there already is no error."""
        await self._transport.request("MakeFolder", self._about(path))

    async def remove(self, path: Path, *, recursive: bool = False) -> None:
        """Removes a file, a link or an empty folder; with `recursive`, any folder."""
        await self._transport.request("RemoveFile", self._about(path, recursive=recursive))

    def _about(self, path: Path, **more: object) -> Parameters:
        return {"session": self._session, "path": os.fspath(path), **more}
