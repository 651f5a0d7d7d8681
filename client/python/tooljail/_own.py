"""A user's own supervisor. The command line finds or starts it, and checks who listens there."""
from __future__ import annotations

import json
import os
import pathlib
import shutil
from collections.abc import Iterator

from ._errors import Unavailable
from ._request import Parameters
from ._toolchains import named_program, writable

STARTS = 8  # for one request


class Unknown(Exception):
    """The command has to be asked, and its answer given to Own.learn."""


class Own:
    """Remembers the socket that the command has named, for as long as it is the same file."""

    def __init__(self) -> None:
        self._known: tuple[str, object] | None = None

    def path(self) -> str:
        known = self._known
        if not known or _stamp(known[0]) != known[1]:
            raise Unknown
        return known[0]

    def forget(self) -> None:
        self._known = None

    def learn(self, status: int | None, output: bytes, errors: bytes) -> None:
        if status != 0:
            reason = errors.decode(errors="replace").strip().removeprefix("tooljail: ")
            raise Unavailable(reason or f"`tooljail supervisor start` ended with status {status}")
        try:
            path = os.fspath(json.loads(output)["socket"])
        except (ValueError, LookupError, TypeError):
            raise Unavailable("`tooljail supervisor start` did not name a socket") from None
        self._known = path, _stamp(path)


def _stamp(path: str) -> object:
    try:
        status = os.lstat(path)
    except OSError:
        return object()  # equal to no other
    return os.geteuid(), status.st_dev, status.st_ino, status.st_ctime_ns


def _beside_source() -> Iterator[str]:
    """Whoever could change this one could change the running library too."""
    here = pathlib.Path(__file__).resolve()
    if here.match("client/python/tooljail/*") and (here.parents[3] / "CMakeLists.txt").exists():
        yield str(here.parents[3] / "build/bin/tooljail")


def _is_project_folder(folder: pathlib.Path) -> bool:
    return "node_modules" in folder.parts or os.path.exists(folder.parent / "pyvenv.cfg")


def _on_path(parameters: Parameters) -> Iterator[str]:
    """The command runs outside any jail, so it must not be one that a tool may have left."""
    unsafe = writable(parameters)
    here = os.path.realpath("/proc/self/cwd")  # unlike ".", also if it has been removed
    if not pathlib.Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(here):
        unsafe.append(here)
    for entry in filter(os.path.isabs, os.get_exec_path()):
        program = os.path.join(entry, "tooljail")
        folders = [pathlib.Path(os.path.normpath(entry)), pathlib.Path(os.path.realpath(entry)),
                   pathlib.Path(os.path.realpath(program)).parent]
        if not any(_is_project_folder(folder) or any(map(folder.is_relative_to, unsafe))
                   for folder in folders):
            yield program


def command(parameters: Parameters, starts: int) -> list[str]:
    """What to run for a request that has run it `starts` times before."""
    if starts >= STARTS:
        raise Unavailable("your supervisor keeps closing its connections", True)
    program = named_program() or next(
        filter(shutil.which, [*_beside_source(), *_on_path(parameters)]), None)
    if not program:
        raise Unavailable("there is no supervisor at /run/tooljail/socket, and no command "
                          "`tooljail` to start your own: put it on PATH, outside the workspace and "
                          "the current folder, or set TOOLJAIL_COMMAND to its path", True)
    return [program, "supervisor", "start", "--json"]
