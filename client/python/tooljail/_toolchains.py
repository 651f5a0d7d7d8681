"""The `toolchains` option. The command line finds them, so that both give the same result."""
from __future__ import annotations

import json
import os
import shutil
import warnings
from collections.abc import Iterator

from ._errors import InvalidRequest, NotPermitted, Unavailable
from ._request import Parameters, Path

FIELDS = ("argv", "workspace", "workspaceAt", "home", "callerHome", "policy", "tenant", "read",
          "write", "hide", "cache", "env")
TRY_FEWER = (InvalidRequest, NotPermitted)


class ToolchainWarning(UserWarning):
    """A program or a setting in the jail is not the one that this process would get."""


def _writable(parameters: Parameters) -> list[str]:
    named = [parameters.get("workspace"), parameters.get("home"), *parameters.get("write", [])]
    base = parameters.get("workspace", "/")
    return [os.path.realpath(os.path.join(base, os.path.expanduser(path)))
            for path in named if path]


def _trusted_folders(parameters: Parameters) -> Iterator[str]:
    """The command runs outside any jail, so it must not be one that a tool has left on PATH."""
    writable = _writable(parameters)
    for folder in filter(os.path.isabs, os.get_exec_path()):
        places = [os.path.normpath(folder), os.path.realpath(folder)]
        if not any(os.path.commonpath([place, own]) == own for place in places for own in writable):
            yield folder


def question(parameters: Parameters, socket: Path | None) -> tuple[list[str], bytes]:
    """The command to run, and its input."""
    program = shutil.which("tooljail", path=os.pathsep.join(_trusted_folders(parameters)))
    if not program:
        raise Unavailable("toolchains needs the command `tooljail`, which is not on PATH outside "
                          "the folders that the call can write")
    where = [] if socket is None else ["--socket", os.fspath(socket)]
    fields = {name: parameters[name] for name in FIELDS if name in parameters}
    return ([program, "toolchains", "--json", "--stdin", "--no-toolchains", "--workspace=/",
             *where], json.dumps(fields).encode())


def attempts(parameters: Parameters, status: int | None, output: bytes,
             errors: bytes) -> list[tuple[Parameters, str | None]]:
    """The requests to try in turn, each with what to say if it is accepted."""
    if status != 0:
        reason = errors.decode(errors="replace").strip()
        raise Unavailable(f"`tooljail toolchains` failed: {reason}")
    lines = [json.loads(line) for line in output.splitlines()]
    notices = [line.pop("notice", None) for line in lines]
    return [(parameters | line, notice) for line, notice in zip(lines, notices)]


def tell(notice: str | None) -> None:
    if notice:
        warnings.warn(notice, ToolchainWarning)
