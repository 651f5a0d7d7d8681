"""A file on an upgraded connection: frames of a 4-byte length and that many bytes, then a 0."""
from __future__ import annotations

import functools
import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, Union

from ._errors import ConnectionLost, FileFailed
from ._request import Path

FRAME_BYTES = 1 << 20
HEADER_BYTES = 4
LAST_FRAME = bytes(HEADER_BYTES)
WHOLE_FILE_BYTES = 256 << 20

Piece = Union[str, bytes, bytearray, memoryview]
Content = Union[Piece, IO[bytes], Iterable[Piece]]


class FrameReader:
    """Receive at most `wanted` bytes and feed them, until `wanted` is 0."""

    def __init__(self) -> None:
        self.wanted = HEADER_BYTES
        self._header: bytes | None = b""  # None inside a frame

    def feed(self, data: bytes) -> bytes:
        """Gives `data` back if it is the file's."""
        if not data:
            raise ConnectionLost(None)
        self.wanted -= len(data)
        if self._header is None:
            if not self.wanted:
                self.wanted, self._header = HEADER_BYTES, b""
            return data
        self._header += data
        if not self.wanted:
            self.wanted, self._header = int.from_bytes(self._header, "big"), None
        return b""


def pieces_of(content: Content) -> Iterator[Piece]:
    if isinstance(content, (str, bytes, bytearray, memoryview)):
        return iter([content])
    if hasattr(content, "read"):  # iterating over a file would go by lines
        return iter(functools.partial(_read, content), None)
    return iter(content)


def _read(file: IO[bytes]) -> bytes | None:
    return file.read(FRAME_BYTES) or None


def frames_of(piece: Piece) -> Iterator[bytes | memoryview]:
    """Headers and what follows them. An empty piece has none, so it does not end the file."""
    view = memoryview(piece.encode() if isinstance(piece, str) else piece).cast("B")
    for start in range(0, len(view), FRAME_BYTES):
        frame = view[start:start + FRAME_BYTES]
        yield len(frame).to_bytes(HEADER_BYTES, "big")
        yield frame


class WholeFile:
    """Collects a file in memory. The tool chose its size, so there is a limit."""

    def __init__(self, path: Path, max_bytes: int, other_way: str = "read_stream") -> None:
        self._path, self._max_bytes, self._other_way = path, max_bytes, other_way
        self._buffer = io.BytesIO()

    def add(self, piece: bytes) -> None:
        if self._buffer.tell() + len(piece) > self._max_bytes:
            raise FileFailed(f"{os.fspath(self._path)!r} has more than {self._max_bytes} bytes: "
                             f"raise max_bytes, or use {self._other_way}")
        self._buffer.write(piece)

    def data(self) -> bytes:
        return self._buffer.getvalue()
