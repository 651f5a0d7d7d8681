"""One session for each sample."""
from __future__ import annotations

import asyncio
import contextlib
import errno
import io
import os
import shlex
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, Union, overload

from inspect_ai.util import (ExecResult, OutputLimitExceededError, SandboxConnection,
                             SandboxEnvironment, SandboxEnvironmentLimits, SandboxUnavailableError,
                             sandboxenv)

from .._adapter import (NOT_RUN, Ledger, OnReceipt, check_options, notes_for, refusal_note,
                        status_of, with_notes)
from .._async.client import AsyncClient
from .._async.session import AsyncSession
from .._errors import (Busy, ConnectionLost, InvalidRequest, IsAFolder, NoSuchSession,
                       NotAFolder, NotPermitted, Unavailable)
from .._receipt import Receipt
from .._request import Path
from . import _command
from ._config import TooljailConfig, read_config

Config = Union[TooljailConfig, str, None]

TASK_LABEL, SAMPLE_LABEL = "inspect.task", "inspect.sample"
LABEL_BYTES = 256

_files: dict[str, TooljailConfig] = {}  # each is read once, before any sample has run
_opening: set[asyncio.Task[Any]] = set()
_open: set[TooljailSandboxEnvironment] = set()


class CommandTimeout(TimeoutError):
    """Inspect shows `truncated_output` to the model."""

    def __init__(self, message: str, truncated_output: str) -> None:
        super().__init__(message)
        self.truncated_output = truncated_output


def _resolve(config: Config) -> TooljailConfig:
    if isinstance(config, str):
        path = os.path.abspath(config)
        if path not in _files:
            _files[path] = read_config(path)
        return _files[path]
    if config is not None and not isinstance(config, TooljailConfig):
        raise TypeError("the sandbox tooljail takes a TooljailConfig or the path of a JSON file, "
                        f"not a {type(config).__name__}")
    return config or TooljailConfig()


def _label(value: object) -> str:
    return str(value).encode(errors="replace")[:LABEL_BYTES].decode(errors="ignore")


def _refuse_user(user: str | None) -> None:
    if user is not None:
        raise PermissionError(errno.EPERM, f"tooljail cannot run a command as the user {user!r}, "
                              "since a jail has only one; leave out user=")


@contextlib.contextmanager
def _available() -> Iterator[None]:
    try:
        yield
    except (Busy, ConnectionLost, NoSuchSession, Unavailable) as error:
        raise SandboxUnavailableError(f"tooljail: {error}") from error


@contextlib.contextmanager
def _file_errors(file: str) -> Iterator[None]:
    """Inspect shows a model some built-in errors, which the client's mostly are already."""
    try:
        with _available():
            yield
    except IsAFolder as error:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), file) from error
    except (InvalidRequest, NotAFolder) as error:
        raise FileNotFoundError(errno.ENOENT, str(error), file) from error


@sandboxenv(name="tooljail")
class TooljailSandboxEnvironment(SandboxEnvironment):
    """A sample's jail. A solver or scorer gets it with `sandbox().as_type(...)`."""

    on_receipt: ClassVar[OnReceipt | None] = None
    """Set it on the class to get every receipt of every sample."""

    def __init__(self, session: AsyncSession, on_receipt: OnReceipt | None = None,
                 own_client: AsyncClient | None = None, socket: Path | None = None) -> None:
        super().__init__()
        self.session = session
        self._ledger = Ledger(on_receipt)
        self._own_client = own_client
        self._socket = socket
        self._closed = False

    @classmethod
    async def create(cls, *, client: AsyncClient | None = None, socket: Path | None = None,
                     on_receipt: OnReceipt | None = None,
                     **options: Any) -> TooljailSandboxEnvironment:
        """One outside an eval, which the caller closes. `options` are those of a session."""
        check_options(AsyncClient, client, socket, on_receipt)
        if client:
            return cls(await client.session(**options), on_receipt)
        with contextlib.ExitStack() as on_failure:
            client = on_failure.enter_context(contextlib.closing(AsyncClient(socket)))
            environment = cls(await client.session(**options), on_receipt, client, socket)
            on_failure.pop_all()
        return environment

    @property
    def receipts(self) -> list[Receipt]:
        """The last 1,000, without their output. The session's own is last, once it is closed."""
        return list(self._ledger.receipts)

    async def close(self) -> Receipt:
        """Ends all its processes and gives the session's receipt. It may be called again."""
        receipt = await self.session.close()
        _open.discard(self)
        if self._own_client:
            self._own_client.close()
        recorded, self._closed = self._closed, True
        return receipt if recorded else self._ledger.record(receipt)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> TooljailConfig:
        return TooljailConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        """A bad file or a missing secret stops the eval before its first sample."""
        _resolve(config).session_options()

    @classmethod
    async def sample_init(cls, task_name: str, config: Config,
                          metadata: dict[str, Any]) -> dict[str, SandboxEnvironment]:
        options = _resolve(config).session_options()
        options["labels"] = {TASK_LABEL: _label(task_name),
                             SAMPLE_LABEL: _label(metadata.get("__sample_id__", "")),
                             **(options["labels"] or {})}

        async def start() -> TooljailSandboxEnvironment:
            environment = await cls.create(on_receipt=cls.on_receipt, **options)
            _open.add(environment)
            return environment

        # A session that opens while its sample is being cancelled is left to task_cleanup.
        opening = asyncio.ensure_future(start())
        _opening.add(opening)
        opening.add_done_callback(_opening.discard)
        return {"default": await asyncio.shield(opening)}

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: Config,
                             environments: dict[str, SandboxEnvironment],
                             interrupted: bool) -> None:
        for environment in environments.values():
            with contextlib.suppress(NoSuchSession):
                await environment.as_type(TooljailSandboxEnvironment).close()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        """Inspect calls it when all its tasks have ended."""
        await asyncio.gather(*_opening, return_exceptions=True)
        left = list(_open)
        _open.clear()
        _files.clear()
        if not cleanup:
            for environment in left:
                print(f"A tooljail session stays open: {environment._shell()}\n"
                      f"To close it: inspect sandbox cleanup tooljail {environment.session.id}")
            return
        for result in await asyncio.gather(*(environment.close() for environment in left),
                                           return_exceptions=True):
            if isinstance(result, BaseException) and not isinstance(result, NoSuchSession):
                raise result

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Closes that session of an eval, or all of this user's."""
        async with AsyncClient() as client:
            found = [info.id for info in await client.sessions() if TASK_LABEL in info.labels
                     and info.caller_uid == os.geteuid() and id in (None, info.id)]
            if id is not None and not found:
                raise NoSuchSession(f"no session of an eval has the id {id!r}")
            for each in found:
                with contextlib.suppress(NoSuchSession):
                    await (await client.reattach(each)).close()

    async def exec(self, cmd: list[str], input: str | bytes | None = None, cwd: str | None = None,
                   env: dict[str, str] | None = None, user: str | None = None,
                   timeout: int | None = None, timeout_retry: bool = True,
                   concurrency: bool = True) -> ExecResult[str]:
        """A command is never run twice, and the tenant's budgets say how many run at once."""
        _refuse_user(user)
        try:
            with _available():
                receipt, out, err = await _command.run(
                    self.session, cmd, input, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                    cwd=cwd, env=env or None, timeout=timeout)
        except (InvalidRequest, NotPermitted) as error:
            return ExecResult(success=False, returncode=NOT_RUN, stdout="",
                              stderr=refusal_note(error))
        self._ledger.record(receipt)
        stdout, stderr = out.text, with_notes(err.text, notes_for(receipt))
        if receipt.outcome == "timeout":
            raise CommandTimeout(receipt.message, with_notes(stdout, [stderr]))
        if receipt.outcome == "exec_failed" and receipt.exit_code == NOT_RUN:
            raise PermissionError(errno.EACCES, stderr)
        if receipt.outcome == "setup_failed":
            raise SandboxUnavailableError(stderr)
        if out.truncated or err.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR,
                                           with_notes(stdout, [stderr] if stderr else []))
        return ExecResult(success=receipt.ok, returncode=status_of(receipt), stdout=stdout,
                          stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes) -> None:
        with _file_errors(file):
            await self.session.files.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False]) -> bytes: ...

    async def read_file(self, file: str, text: bool = True) -> str | bytes:
        whole = io.BytesIO()
        with _file_errors(file):
            async with contextlib.aclosing(self.session.files.read_stream(file)) as pieces:
                async for piece in pieces:
                    if whole.tell() + len(piece) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
                        raise OutputLimitExceededError(
                            SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
                    whole.write(piece)
        return whole.getvalue().decode() if text else whole.getvalue()

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        _refuse_user(user)
        if self._closed:
            raise ConnectionError(f"the tooljail session {self.session.id} is closed")
        return SandboxConnection(type="tooljail", command=self._shell())

    def default_polling_interval(self) -> float:
        return 0.2

    def _shell(self) -> str:
        socket = ["env", f"TOOLJAIL_SOCKET={os.fspath(self._socket)}"] if self._socket else []
        return shlex.join([*socket, "tooljail", "run", "--session", self.session.id, "--", "bash"])
