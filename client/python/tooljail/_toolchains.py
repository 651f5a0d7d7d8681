"""The `toolchains` option. The command line finds them, so that both give the same result."""
from __future__ import annotations

import json
import os
import shutil
import warnings
from collections.abc import Iterator

from ._errors import InvalidRequest, NotPermitted, Unavailable
from ._request import Parameters, Path, without_secrets

FIELDS = ("argv", "workspace", "workspaceAt", "home", "callerHome", "policy", "tenant", "read",
          "write", "hide", "cache", "env", "rootfs", "limits", "allowHosts", "allowRequests")
SYSTEM_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin")
HOME_FOLDERS = ("bin", ".local/bin")
TRY_FEWER = (InvalidRequest, NotPermitted)


class ToolchainWarning(UserWarning):
    """A program or a setting in the jail is not the one that this process would get."""


def writable(parameters: Parameters) -> list[str]:
    named = [parameters.get("workspace"), parameters.get("home"), *parameters.get("write", [])]
    base = parameters.get("workspace", "/")
    return [os.path.realpath(os.path.join(base, os.path.expanduser(path)))
            for path in named if path]


def _installed(parameters: Parameters) -> Iterator[str]:
    """The command runs outside any jail, and a tool may have left one in any project on PATH."""
    home = parameters.get("callerHome")
    own = [*SYSTEM_FOLDERS,
           *(os.path.normpath(os.path.join(home, name)) for name in HOME_FOLDERS if home)]
    tops = writable(parameters)
    for entry in os.get_exec_path():
        folder = os.path.normpath(entry)
        program = os.path.join(folder, "tooljail")
        if folder in own and shutil.which(program):
            places = [folder, os.path.realpath(folder), os.path.realpath(program)]
            if not any(os.path.commonpath([place, top]) == top
                       for place in places for top in tops):
                yield program


def named_program() -> str | None:
    named = os.environ.get("TOOLJAIL_COMMAND")
    if named and not (os.path.isabs(named) and shutil.which(named)):
        raise Unavailable(f"TOOLJAIL_COMMAND is not the absolute path of a program: {named!r}")
    return named


def _program(parameters: Parameters) -> str:
    program = named_program() or next(_installed(parameters), None)
    if not program:
        raise Unavailable("toolchains needs the command `tooljail` on PATH, in /usr/bin, "
                          "/usr/local/bin, ~/.local/bin or ~/bin, where the call cannot write; or "
                          "set TOOLJAIL_COMMAND to its path")
    return program


def question(parameters: Parameters, socket: Path | None) -> tuple[list[str], bytes]:
    """The command to run, and its input."""
    program = _program(parameters)
    where = [] if socket is None else ["--socket", os.fspath(socket)]
    fields = {name: parameters[name] for name in FIELDS if name in parameters}
    if "secrets" in parameters:  # without their values
        fields["secrets"] = [{"name": one.name, "hosts": one.hosts}
                             for one in parameters["secrets"]]
    return ([program, "toolchains", "--json", "--stdin", "--no-toolchains", "--workspace=/",
             *where], json.dumps(fields).encode())


def environment(parameters: Parameters) -> dict[str, str]:
    return without_secrets(os.environ, parameters)


def attempts(parameters: Parameters, status: int | None, output: bytes,
             errors: bytes) -> list[tuple[Parameters, str | None]]:
    """The requests to try in turn, each with what to say if it is accepted."""
    if status != 0:
        reason = errors.decode(errors="replace").strip()
        raise Unavailable(f"`tooljail toolchains` failed: {reason}")
    try:
        lines = [json.loads(line) for line in output.splitlines()]
    except ValueError:
        lines = []
    if not lines or not all(isinstance(line, dict) for line in lines):
        raise Unavailable("`tooljail toolchains` did not print JSON objects")
    notices = [line.pop("notice", None) for line in lines]
    return [(parameters | line, notice) for line, notice in zip(lines, notices)]


def tell(notice: str | None) -> None:
    if notice:
        warnings.warn(notice, ToolchainWarning)
