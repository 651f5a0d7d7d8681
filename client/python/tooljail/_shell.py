"""Commands that go through a shell in the jail. No text of the caller's is pasted into its code."""
from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

MERGE_ARGV = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh"]

# One line, so that the shell's messages give the script's own line numbers. It saves after the
# script as well as in shell.sh's trap, which the script may have replaced.
_RUN = ('eval "$_tj_main"; eval " $_tj_script"; { _tj_status=$?; set +aeuvx; } 2>/dev/null; '
        "_tj_finish; exit $_tj_status")
_CHOOSE = '[ -x /bin/bash ] && exec /bin/bash -c "$1" bash; exec /bin/sh -c "$1" sh'
SCRIPT_ARGV = ["/bin/sh", "-c", _CHOOSE, "sh", _RUN]


@dataclass(frozen=True)
class Script:
    """In place of argv in a session's `stream` or `spawn`: a script, run as by `Session.sh`."""

    text: str


@functools.cache
def _main() -> str:
    return resources.files(__package__).joinpath("shell.sh").read_text("utf-8")


def script_environment(script: Script, env: Mapping[str, str] | None, has_cwd: bool,
                       has_terminal: bool) -> dict[str, str]:
    given = [*(env or {}), "PWD" if has_cwd else "", "TERM" if has_terminal else ""]
    return {**(env or {}), "_tj_main": _main(), "_tj_script": script.text,
            "_tj_given": " ".join(given)}
