"""The supervisor's replies as types. None means not measured. Unknown fields stay in `raw`."""
from __future__ import annotations

import base64
import builtins
import codecs
import dataclasses
import functools
import re
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ._errors import CallFailed

T = TypeVar("T")


@dataclass(frozen=True)
class Output:
    """`bytes` counts all that the tool wrote. If `truncated`, `data` is a head and a tail."""

    data: bytes
    bytes: int | None
    truncated: bool
    head_bytes: int | None

    @property
    def text(self) -> str:
        """`data` as UTF-8, with U+FFFD for what is not."""
        return self.data.decode(errors="replace")

    @property
    def marked(self) -> str:
        """`text` for showing to a model: where bytes were left out, a line says how many."""
        if not self.truncated:
            return self.text
        cut = self.head_bytes or 0
        head, tail = (part.decode(errors="replace") for part in (self.data[:cut], self.data[cut:]))
        newline = "\n" if head and not head.endswith("\n") else ""
        return f"{head}{newline}[{(self.bytes or 0) - len(self.data)} bytes left out]\n{tail}"


@dataclass(frozen=True)
class Usage:
    queue_usec: int
    launch_usec: int | None
    wall_usec: int | None
    cpu_usec: int | None
    user_usec: int | None
    system_usec: int | None
    throttled_usec: int | None
    memory_peak_bytes: int | None
    resident_peak_bytes: int | None
    page_cache_bytes: int | None
    tasks_peak: int | None
    read_bytes: int | None
    written_bytes: int | None
    memory_byte_seconds: int | None = None


@dataclass(frozen=True)
class Limits:
    memory_bytes: int | None
    memory_high_bytes: int | None
    tasks: int | None
    cpu_percent: int | None
    cpu_weight: int | None
    cpu_time_usec: int | None
    timeout_usec: int | None
    grace_usec: int | None
    output_bytes: int | None
    disk_bytes: int | None = None


@dataclass(frozen=True)
class Denial:
    kind: str
    target: str
    count: int
    family: str | None = None
    budget: str | None = None


@dataclass(frozen=True)
class HostTraffic:
    target: str
    connections: int
    sent_bytes: int
    received_bytes: int


@dataclass(frozen=True)
class SecretUse:
    """`uses` counts the requests that were sent with its value."""

    name: str
    uses: int


@dataclass(frozen=True)
class Enforced:
    landlock_abi: int | None
    memory: str | None
    tasks: str | None
    cpu: str | None
    identity: str | None
    disk: str | None = None


@dataclass(frozen=True)
class Staged:
    """The paths that one call has changed, and in `pending` all that its stage then holds."""

    name: str | None
    added: int | None
    modified: int | None
    deleted: int | None
    protected: int | None
    pending: int | None


@dataclass(frozen=True)
class Receipt:
    """How a call ended and what it cost. `raw` is the reply as it came, ready for `json.dump`."""

    id: str
    tenant: str
    caller_uid: int
    policy: str
    policy_digest: str
    labels: dict[str, str]
    command: str
    started_at: str
    outcome: str
    exit_code: int | None
    signal: int | None
    message: str
    stdout: Output
    stderr: Output
    usage: Usage
    limits: Limits
    denials: list[Denial]
    hosts: list[HostTraffic]
    warnings: list[str]
    enforced: Enforced
    raw: dict[str, Any] = dataclasses.field(repr=False, compare=False)
    own_policy: bool = False
    session: str | None = None
    stage: Staged | None = None
    hints: list[str] = dataclasses.field(default_factory=list)
    secrets: list[SecretUse] = dataclasses.field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the tool exited by itself with status 0."""
        return self.outcome == "exited" and self.exit_code == 0

    def check(self) -> Receipt:
        """Raises CallFailed unless `ok`; returns the receipt."""
        if not self.ok:
            raise CallFailed(self)
        return self


@dataclass(frozen=True)
class Chunk:
    """A piece of streamed output. A character split between two arrives in the later `text`.

    An empty one with `dropped_bytes` stands for a detached command's output that is no longer kept.
    """

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    dropped_bytes: int = 0


@dataclass(frozen=True)
class SessionInfo:
    """`state` is opening, idle, running, paused or closing. `usage` is all of it so far."""

    id: str
    tenant: str
    caller_uid: int
    policy: str
    labels: dict[str, str]
    state: str
    started_at: str
    commands: int
    idle_timeout_usec: int
    limits: Limits
    usage: Usage
    stage: str | None = None


@dataclass(frozen=True)
class TenantUsage:
    """What one caller's tenant has used. `labels` has those of `group_by` that its calls had."""

    caller_uid: int
    tenant: str
    labels: dict[str, str]
    calls: int
    outcomes: dict[str, int]
    refusals: dict[str, int]
    cpu_usec: int | None
    wall_usec: int | None
    queue_usec: int | None
    memory_peak_bytes: int | None
    memory_byte_seconds: int | None
    read_bytes: int | None
    written_bytes: int | None
    sent_bytes: int
    received_bytes: int


@dataclass(frozen=True)
class UsageReport:
    """It is not `complete` if the log is damaged, or begins within the period, at `kept_since`."""

    tenants: list[TenantUsage]
    complete: bool
    kept_since: str | None


@dataclass(frozen=True)
class SecretInfo:
    name: str
    hosts: list[str]


@dataclass(frozen=True)
class NetworkGrants:
    """What a session may reach."""

    allow_hosts: list[str]
    allow_requests: list[str]
    secrets: list[SecretInfo]


@dataclass(frozen=True)
class FileInfo:
    """`kind` is file, folder, link or other. `name_base64` comes if the name is not UTF-8."""

    name: str
    name_base64: str | None
    kind: str
    bytes: int
    mode: int
    modified_at: str
    target: str | None


@dataclass(frozen=True)
class StageInfo:
    """`disk_bytes` is its size, if it has one. `in_use`: a call or a session has it."""

    name: str
    tenant: str
    caller_uid: int
    workspace: str
    used_at: str
    disk_bytes: int | None
    checkpoints: int
    in_use: bool


@dataclass(frozen=True)
class Change:
    """`change` is added, modified or deleted. `conflict`: the host has changed the path too."""

    path: str
    path_base64: str | None
    change: str
    protected: bool
    kind: str
    bytes: int
    mode: int
    conflict: bool

    @property
    def path_bytes(self) -> builtins.bytes:
        """The exact path. For one that is not UTF-8, `path` is only for showing."""
        return parse_bytes({"text": self.path, "base64": self.path_base64})


@dataclass(frozen=True)
class CommitResult:
    """`held` and `conflicts` name the first 1,000. With a conflict, nothing was applied."""

    applied: int
    held_count: int
    held: list[Change]
    conflict_count: int
    conflicts: list[Change]

    @property
    def ok(self) -> bool:
        """Whether all was applied, so that the stage is now empty."""
        return not self.held_count and not self.conflict_count


@functools.cache
def _fields(kind: type) -> tuple[tuple[str, str], ...]:
    """Each field's name, and its name on the wire."""
    return tuple((name, re.sub("_(.)", lambda match: match[1].upper(), name))
                 for name in kind.__annotations__)


def _build(kind: type[T], wire: dict[str, Any], **parsed: object) -> T:
    # A frozen class's __init__ makes a call for each field, and a receipt has some 70.
    plain: type = kind  # mypy does not see that a type[T] is hashable
    result = object.__new__(kind)
    values = result.__dict__
    for name, wire_name in _fields(plain):
        values[name] = wire.get(wire_name)
    values.update(parsed)
    return result


def parse_bytes(wire: dict[str, Any]) -> bytes:
    if wire.get("base64") is not None:
        return base64.b64decode(wire["base64"])
    return str(wire.get("text") or "").encode()


def parse_receipt(wire: dict[str, Any]) -> Receipt:
    return _build(
        Receipt, wire, raw=wire, own_policy=bool(wire.get("ownPolicy")),
        hints=wire.get("hints") or [],
        stdout=_build(Output, wire["stdout"], data=parse_bytes(wire["stdout"])),
        stderr=_build(Output, wire["stderr"], data=parse_bytes(wire["stderr"])),
        usage=_build(Usage, wire["usage"]),
        limits=_build(Limits, wire["limits"]),
        enforced=_build(Enforced, wire["enforced"]),
        stage=_build(Staged, wire["stage"]) if wire.get("stage") else None,
        denials=[_build(Denial, denial) for denial in wire["denials"]],
        secrets=[_build(SecretUse, secret) for secret in wire.get("secrets") or []],
        hosts=[_build(HostTraffic, host) for host in wire["hosts"]])


def parse_session(wire: dict[str, Any]) -> SessionInfo:
    return _build(SessionInfo, wire, limits=_build(Limits, wire["limits"]),
                  usage=_build(Usage, wire["usage"]))


def parse_tenant_usage(wire: dict[str, Any]) -> TenantUsage:
    return _build(TenantUsage, wire, labels=wire.get("labels") or {},
                  refusals=wire.get("refusals") or {})


def parse_grants(wire: dict[str, Any]) -> NetworkGrants:
    return _build(NetworkGrants, wire, secrets=[
        SecretInfo(secret["name"], secret.get("hosts") or []) for secret in wire["secrets"]])


def parse_file(wire: dict[str, Any]) -> FileInfo:
    return _build(FileInfo, wire)


def parse_stage(wire: dict[str, Any]) -> StageInfo:
    return _build(StageInfo, wire)


def parse_changes(wire: list[dict[str, Any]]) -> list[Change]:
    return [_build(Change, change) for change in wire]


def parse_commit(wire: dict[str, Any]) -> CommitResult:
    return _build(CommitResult, wire, held=parse_changes(wire["held"]),
                  conflicts=parse_changes(wire["conflicts"]))


def join_chunks(chunks: list[Chunk]) -> Output:
    """What follows the last gap, as a tail."""
    start = max((index for index, chunk in enumerate(chunks) if chunk.dropped_bytes), default=0)
    data = b"".join(chunk.data for chunk in chunks[start:])
    total = sum(chunk.dropped_bytes + len(chunk.data) for chunk in chunks)
    return Output(data, total, total > len(data), 0 if total > len(data) else None)


class ChunkParser:
    """Turns the replies of one streamed call into chunks."""

    _STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")

    def __init__(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {stream: decoder("replace") for stream in self._STREAMS}

    def parse(self, wire: dict[str, Any]) -> list[Chunk]:
        gap = [Chunk("stdout", b"", "", wire["droppedBytes"])] if wire.get("droppedBytes") else []
        pieces = [(name, parse_bytes(wire[name])) for name in self._STREAMS if wire.get(name)]
        return gap + [Chunk(name, data, self._decoders[name].decode(data)) for name, data in pieces]
