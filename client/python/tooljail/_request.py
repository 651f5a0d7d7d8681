"""From keyword arguments to the parameters of Run and Input."""
from __future__ import annotations

import base64
import inspect
import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar, Union

MAX = -1
"""As a limit: the most that the caller's ceiling allows."""

INPUT_PIECE_BYTES = 1 << 20

Path = Union[str, "os.PathLike[str]"]
Parameters = dict[str, Any]
P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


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


def _usec(seconds: float | None) -> int | None:
    if seconds is None:
        return None
    return MAX if seconds == MAX else math.ceil(round(seconds * 1e6, 3))


def _encode(data: str | bytes) -> Parameters:
    return {"base64": base64.b64encode(data.encode() if isinstance(data, str) else data).decode()}


def present(fields: Parameters) -> Parameters:
    return {key: value for key, value in fields.items() if value is not None}


def run_parameters(
    argv: Sequence[Path], *,
    workspace: Path | None = None,
    cwd: Path | None = None,
    home: Path | None = None,
    policy: str | None = None,
    tenant: str | None = None,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    umask: int | None = None,
    input: str | bytes | None = None,
    open_input: bool = False,
    terminal: tuple[int, int] | None = None,
    read: Sequence[Path] | None = None,
    write: Sequence[Path] | None = None,
    hide: Sequence[Path] | None = None,
    allow_hosts: Sequence[str] | None = None,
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
    """Times are in seconds; `terminal` is (rows, columns). The supervisor checks the values."""
    if open_input and input is not None:
        raise ValueError("give input or open_input, not both")
    caller_home = os.environ.get("HOME", "")
    return present({
        "argv": _strings("argv", argv),
        "workspace": _absolute(workspace),
        "cwd": None if cwd is None else os.fspath(cwd),
        "home": _absolute(home),
        "callerHome": caller_home if os.path.isabs(caller_home) else None,
        "policy": policy,
        "tenant": tenant,
        "id": str(uuid.uuid4()) if id is None else id,
        "labels": None if labels is None else dict(labels),
        "env": None if env is None else dict(env),
        "umask": umask,
        "stdin": {"stream": True} if open_input else None if input is None else _encode(input),
        "terminal": None if terminal is None else {"rows": terminal[0], "columns": terminal[1]},
        "read": _strings("read", read),
        "write": _strings("write", write),
        "hide": _strings("hide", hide),
        "allowHosts": _strings("allow_hosts", allow_hosts),
        "limits": present({
            "timeoutUsec": _usec(timeout),
            "cpuTimeUsec": _usec(cpu_time),
            "graceUsec": _usec(grace),
            "memoryBytes": memory_bytes,
            "memoryHighBytes": memory_high_bytes,
            "outputBytes": output_bytes,
            "tasks": tasks,
            "cpuPercent": cpu_percent,
            "cpuWeight": cpu_weight,
        }),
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
