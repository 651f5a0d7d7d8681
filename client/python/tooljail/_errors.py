"""What can go wrong. A tool that fails is not an error here: its receipt says how it ended."""
from __future__ import annotations

import errno
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._receipt import Receipt


class Error(Exception):
    """The base of this package's errors. `retry`: sending the same again is safe and may work."""

    retry = False


class Refused(Error):
    """The request had no effect: nothing ran, and there is no receipt."""

    def __init__(self, message: str, retry: bool = False) -> None:
        super().__init__(message)
        self.retry = retry


class InvalidRequest(Refused):
    """The request is malformed, or names something that does not exist."""


class NotPermitted(Refused):
    """The request is above the caller's ceiling."""


class Busy(Refused):
    """A queue or a quota is full."""


class Unavailable(Refused):
    """No supervisor answers, or it takes no calls now."""


class DuplicateId(Refused):
    """A call with this id is running, or ran lately."""


class NoSuchCall(Refused):
    """The supervisor knows no such call."""


class CursorExpired(Refused):
    """The receipts after this cursor are no longer kept."""


class NoSuchSession(Refused):
    """The session has ended, or never was."""


class NoSuchStage(Refused):
    """The tenant has no stage of this name."""


class NoSuchFile(Refused, FileNotFoundError):
    """The jail has nothing at this path."""

    errno = errno.ENOENT


class IsAFolder(Refused, IsADirectoryError):
    """The path names a folder where a file is needed."""

    errno = errno.EISDIR


class NotAFolder(Refused, NotADirectoryError):
    """A part of the path is not a folder."""

    errno = errno.ENOTDIR


class FileDenied(Refused, PermissionError):
    """The jail may not do this to the file."""

    errno = errno.EACCES


class FileFailed(Refused, OSError):
    """Any other cause, such as a FIFO, a folder that is not empty or a full disk."""

    errno = errno.EIO


class PortClosed(Refused, ConnectionRefusedError):
    """Nothing in the jail listens on this port."""

    errno = errno.ECONNREFUSED


class ConnectionLost(Error):
    """The request was sent and no last reply came, so the call named `id` may have run."""

    def __init__(self, id: str | None) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        detail = f"; call {self.id} may have run" if self.id else ""
        return f"the connection to the supervisor closed before its reply{detail}"


class CallFailed(Error):
    """Raised by `Receipt.check` for a call that did not exit with status 0."""

    def __init__(self, receipt: Receipt) -> None:
        super().__init__(receipt)
        self.receipt = receipt

    def __str__(self) -> str:
        return self.receipt.message


_REFUSALS = {f"io.tooljail.Supervisor.{kind.__name__}": kind for kind in Refused.__subclasses__()}


def refusal(name: str, parameters: dict[str, Any]) -> Refused:
    """The exception for a Varlink error, also for one that is newer than this package."""
    message = parameters.get("message") or f"{name}: {parameters}"
    return _REFUSALS.get(name, Refused)(message, bool(parameters.get("retry")))
