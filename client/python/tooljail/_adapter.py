"""What the adapters for agent frameworks share."""
from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence

from ._errors import Error
from ._receipt import Receipt, parse_receipt

RECEIPTS_KEPT = 1000
NOT_RUN = 126

OnReceipt = Callable[[Receipt], object]


@contextlib.contextmanager
def importing(package: str) -> Iterator[None]:
    """Around the imports of a framework, so that its absence is an error that says what to do."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this part of tooljail needs the package {package} (pip install {package}): {error}",
            name=error.name) from error


def notes_for(receipt: Receipt) -> list[str]:
    """What a model should know of a command beside its output and status, a sentence each."""
    return [f"[tooljail] {note}" for note in [
        *([] if receipt.outcome == "exited" else [f"Ended ({receipt.outcome}): {receipt.message}"]),
        *(f"Denied by the jail: {denial.kind} {denial.target}" for denial in receipt.denials),
        *(f"Hint: {hint}" for hint in receipt.hints),
        *(f"Warning: {warning}" for warning in receipt.warnings)]]


def refusal_note(error: Error) -> str:
    return f"[tooljail] Not run: {error}"


def with_notes(text: str, notes: Sequence[str]) -> str:
    newline = "\n" if notes and text and not text.endswith("\n") else ""
    return text + newline + "\n".join(notes)


def status_of(receipt: Receipt) -> int:
    """As a shell and timeout(1) give it. A command that the jail ended never has 0."""
    if receipt.ok:
        return 0
    if receipt.outcome == "timeout":
        return 124
    return 128 + receipt.signal if receipt.signal else receipt.exit_code or 1


def check_options(kind: type, client: object, socket: object, on_receipt: object) -> None:
    if client is not None and not isinstance(client, kind):
        raise TypeError(f"client must be a tooljail.{kind.__name__}")
    if client is not None and socket is not None:
        raise TypeError("give client or socket, not both")
    if on_receipt is not None and not callable(on_receipt):
        raise TypeError("on_receipt must be a function")


class Ledger:
    """An episode's latest receipts. They are kept without their output, as in the supervisor's log.

    `on_receipt` gets every one, whole.
    """

    def __init__(self, on_receipt: OnReceipt | None) -> None:
        self.receipts: collections.deque[Receipt] = collections.deque(maxlen=RECEIPTS_KEPT)
        self._on_receipt = on_receipt

    def record(self, receipt: Receipt) -> Receipt:
        self.receipts.append(parse_receipt(receipt.raw | {
            "stdout": {"bytes": receipt.stdout.bytes, "truncated": False},
            "stderr": {"bytes": receipt.stderr.bytes, "truncated": False}}))
        if self._on_receipt:
            self._on_receipt(receipt)
        return receipt
