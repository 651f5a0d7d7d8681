"""From keyword arguments to the parameters of the methods that take options."""
from __future__ import annotations

import base64
import functools
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar, Union

from ._secret import Secret, secret_list
from ._shell import MERGE_ARGV, SCRIPT_ARGV, Script, script_environment

MAX = -1
"""As a limit: the most that the caller's ceiling allows."""

INPUT_PIECE_BYTES = 1 << 20

Path = Union[str, "os.PathLike[str]"]
Parameters = dict[str, Any]
P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class WithToolchains(Parameters):
    """Parameters to which the caller's toolchains are still to be added."""


def _marked(parameters: Parameters, toolchains: bool) -> Parameters:
    return WithToolchains(parameters) if toolchains else parameters


def _optional(convert: Callable[[Any], object], value: object) -> object:
    return None if value is None else convert(value)


def _strings(name: str, items: Sequence[Path] | None) -> list[str] | None:
    # A string is a sequence too, and write="/tmp" would begin by granting "/".
    if isinstance(items, (str, bytes, os.PathLike)):
        raise TypeError(f"{name} must be a list, not one string or path")
    return None if items is None else [os.fspath(item) for item in items]


def _absolute(path: Path | None) -> str | None:
    if path is None:
        return None
    text = os.fspath(path)
    # An empty string goes as it is, to be refused: it must not come to mean the current folder.
    return text if not text or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _place(variable: str) -> str | None:
    path = os.environ.get(variable, "")
    return path if path.startswith("/") else None


def _usec(seconds: float | None) -> int | None:
    if seconds is None:
        return None
    return MAX if seconds == MAX else math.ceil(round(seconds * 1e6, 3))


def _random_uuid() -> str:
    """As str(uuid.uuid4()), in a fraction of its time."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"


def _encode(data: str | bytes) -> Parameters:
    return {"base64": base64.b64encode(data.encode() if isinstance(data, str) else data).decode()}


def present(fields: Parameters) -> Parameters:
    return {key: value for key, value in fields.items() if value is not None}


def run_parameters(
    argv: Sequence[Path], *,
    workspace: Path | None = None,
    workspace_at: Path | None = None,
    cwd: Path | None = None,
    home: Path | None = None,
    rootfs: Path | None = None,
    policy: str | None = None,
    tenant: str | None = None,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    umask: int | None = None,
    input: str | bytes | None = None,
    open_input: bool = False,
    terminal: tuple[int, int] | None = None,
    merge_output: bool = False,
    read: Sequence[Path] | None = None,
    write: Sequence[Path] | None = None,
    hide: Sequence[Path] | None = None,
    cache: Sequence[Path] | None = None,
    stage: str | None = None,
    discard: bool = False,
    toolchains: bool = False,
    allow_hosts: Sequence[str] | None = None,
    allow_requests: Sequence[str] | None = None,
    secrets: Sequence[Secret | Mapping[str, Any]] | None = None,
    timeout: float | None = None,
    cpu_time: float | None = None,
    grace: float | None = None,
    memory_bytes: int | None = None,
    memory_high_bytes: int | None = None,
    output_bytes: int | None = None,
    disk_bytes: int | None = None,
    tasks: int | None = None,
    cpu_percent: int | None = None,
    cpu_weight: int | None = None,
) -> Parameters:
    """Times are in seconds; `terminal` is (rows, columns). The supervisor checks the values."""
    options = locals()
    return _marked(_common(options) | _jail(options) | _command(argv, options), toolchains)


def session_parameters(
    *,
    workspace: Path | None = None,
    workspace_at: Path | None = None,
    cwd: Path | None = None,
    home: Path | None = None,
    rootfs: Path | None = None,
    policy: str | None = None,
    tenant: str | None = None,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    umask: int | None = None,
    read: Sequence[Path] | None = None,
    write: Sequence[Path] | None = None,
    hide: Sequence[Path] | None = None,
    cache: Sequence[Path] | None = None,
    stage: str | None = None,
    discard: bool = False,
    toolchains: bool = False,
    allow_hosts: Sequence[str] | None = None,
    allow_requests: Sequence[str] | None = None,
    secrets: Sequence[Secret | Mapping[str, Any]] | None = None,
    idle_timeout: float | None = None,
    timeout: float | None = None,
    cpu_time: float | None = None,
    grace: float | None = None,
    memory_bytes: int | None = None,
    memory_high_bytes: int | None = None,
    output_bytes: int | None = None,
    disk_bytes: int | None = None,
    tasks: int | None = None,
    cpu_percent: int | None = None,
    cpu_weight: int | None = None,
) -> Parameters:
    options = locals()
    idle = present({"idleTimeoutUsec": _usec(idle_timeout)})
    return _marked(_common(options) | _jail(options) | idle, toolchains)


def command_parameters(
    argv: Sequence[Path] | Script, *,
    cwd: Path | None = None,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    umask: int | None = None,
    input: str | bytes | None = None,
    open_input: bool = False,
    terminal: tuple[int, int] | None = None,
    merge_output: bool = False,
    timeout: float | None = None,
    cpu_time: float | None = None,
    grace: float | None = None,
    memory_bytes: int | None = None,
    memory_high_bytes: int | None = None,
    output_bytes: int | None = None,
    tasks: int | None = None,
    cpu_percent: int | None = None,
    cpu_weight: int | None = None,
) -> Parameters:
    options = locals()
    if isinstance(argv, Script):
        options = options | {"env": script_environment(argv, env, cwd is not None, bool(terminal))}
    return _common(options) | _command(SCRIPT_ARGV if isinstance(argv, Script) else argv, options)


def _for_script(build: Callable[Concatenate[Sequence[Path] | Script, P], Parameters]) -> Callable[
        Concatenate[str, P], Parameters]:
    @functools.wraps(build)
    def wrapper(script: str, /, *args: P.args, **kwargs: P.kwargs) -> Parameters:
        return build(Script(script), *args, **kwargs)
    return wrapper


script_parameters = _for_script(command_parameters)


def update_parameters(
    *,
    allow_hosts: Sequence[str] | None = None,
    allow_requests: Sequence[str] | None = None,
    secrets: Sequence[Secret | Mapping[str, Any]] | None = None,
    remove_hosts: Sequence[str] | None = None,
    remove_requests: Sequence[str] | None = None,
    remove_secrets: Sequence[str] | None = None,
) -> Parameters:
    return _network(locals()) | present({
        "removeHosts": _strings("remove_hosts", remove_hosts),
        "removeRequests": _strings("remove_requests", remove_requests),
        "removeSecrets": _strings("remove_secrets", remove_secrets),
    })


def commit_parameters(*, allow: Sequence[Path] | None = None,
                      overwrite: Sequence[Path] | None = None) -> Parameters:
    return {"allow": _strings("allow", allow), "overwrite": _strings("overwrite", overwrite)}


def _common(options: Mapping[str, Any]) -> Parameters:
    return present({
        "cwd": _optional(os.fspath, options["cwd"]),
        "id": _random_uuid() if options["id"] is None else options["id"],
        "labels": _optional(dict, options["labels"]),
        "env": _optional(dict, options["env"]),
        "umask": options["umask"],
        "limits": present({
            "timeoutUsec": _usec(options["timeout"]),
            "cpuTimeUsec": _usec(options["cpu_time"]),
            "graceUsec": _usec(options["grace"]),
            "memoryBytes": options["memory_bytes"],
            "memoryHighBytes": options["memory_high_bytes"],
            "outputBytes": options["output_bytes"],
            "diskBytes": options.get("disk_bytes"),  # a session's command has none of its own
            "tasks": options["tasks"],
            "cpuPercent": options["cpu_percent"],
            "cpuWeight": options["cpu_weight"],
        }),
    })


def _network(options: Mapping[str, Any]) -> Parameters:
    return present({
        "allowHosts": _strings("allow_hosts", options["allow_hosts"]),
        "allowRequests": _strings("allow_requests", options["allow_requests"]),
        "secrets": secret_list(options["secrets"]),
    })


def without_secrets(variables: Mapping[str, str], parameters: Parameters) -> dict[str, str]:
    names = {secret.name for secret in parameters.get("secrets", [])}
    return {name: value for name, value in variables.items() if name not in names}


def _jail(options: Mapping[str, Any]) -> Parameters:
    network = _network(options)
    return network | present({
        "env": _optional(lambda env: without_secrets(dict(env), network), options["env"]),
        "workspace": _absolute(options["workspace"]),
        "workspaceAt": _optional(os.fspath, options["workspace_at"]),
        "home": _absolute(options["home"]),
        "rootfs": _absolute(options["rootfs"]),
        "callerHome": _place("HOME"),
        "callerConfigHome": _place("XDG_CONFIG_HOME"),
        "callerGitConfig": _place("GIT_CONFIG_GLOBAL"),
        "policy": options["policy"],
        "tenant": options["tenant"],
        "read": _strings("read", options["read"]),
        "write": _strings("write", options["write"]),
        "hide": _strings("hide", options["hide"]),
        "cache": _strings("cache", options["cache"]),
        "stage": options["stage"],
        "discard": options["discard"] or None,  # an older supervisor refuses the field
    })


def _command(argv: Sequence[Path], options: Mapping[str, Any]) -> Parameters:
    input, terminal, words = options["input"], options["terminal"], _strings("argv", argv)
    if options["open_input"] and input is not None:
        raise ValueError("give input or open_input, not both")
    return present({
        "argv": MERGE_ARGV + words if words and options["merge_output"] else words,
        "stdin": {"stream": True} if options["open_input"] else _optional(_encode, input),
        "terminal": None if terminal is None else {"rows": terminal[0], "columns": terminal[1]},
    })


def closed_input(parameters: Parameters) -> Parameters:
    if parameters.get("stdin", {}).get("stream"):
        raise ValueError("open_input needs stream(); run() takes input")
    return parameters


def input_pieces(data: str | bytes) -> Iterator[Parameters]:
    whole = data.encode() if isinstance(data, str) else data
    for start in range(0, len(whole), INPUT_PIECE_BYTES):
        yield _encode(whole[start:start + INPUT_PIECE_BYTES])


def arguments_of(build: Callable[P, Parameters]) -> Callable[
        [Callable[[S, Parameters], R]], Callable[Concatenate[S, P], R]]:
    """Gives a method the arguments of `build`, so that they are spelt, and typed, only once."""
    def decorate(method: Callable[[S, Parameters], R]) -> Callable[Concatenate[S, P], R]:
        def wrapper(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return method(self, build(*args, **kwargs))

        own = inspect.signature(method)
        arguments = [own.parameters["self"], *inspect.signature(build).parameters.values()]
        setattr(wrapper, "__signature__", own.replace(parameters=arguments))
        wrapper.__name__, wrapper.__doc__ = method.__name__, method.__doc__
        return wrapper
    return decorate
