"""Work that starts on the host goes on in a jail, or tooljail says what stood in its way.

A case's `setup` runs unjailed in $TOP/ws. Its `script` then runs under `tooljail run FLAGS` in
`workspace`, and must print `stdout`; tooljail's own lines must contain `hint`, and there are none
otherwise. `after` runs unjailed and must print `afterStdout`. Only a `guard` differs unjailed.
"""

import json
import string
import subprocess
from pathlib import Path

import pytest

import cli_support
from harness import TIMEOUT, give

caller = cli_support.caller
CASES = [json.loads(line)
         for line in Path(__file__).with_name("everyday-work.jsonl").read_text().splitlines()]


def play(caller, case, jail):
    """Gives the script's end, and what `after` has printed."""
    top = caller.scratch / ("jailed" if jail else "bare")
    (top / "ws").mkdir(parents=True)
    (top / "home").mkdir()
    env = {**caller.env, "TOP": str(top), "HOME": str(top / "home")}
    env |= {name: string.Template(value).substitute(env)
            for name, value in case.get("env", {}).items()}
    workspace = top / "ws" / case.get("workspace", ".")

    give(top, caller.identity.get("user", 0))

    def run(argv, folder):
        return subprocess.run(argv, cwd=folder, env=env, text=True, capture_output=True,
                              stdin=subprocess.DEVNULL, timeout=TIMEOUT, **caller.identity)

    setup = run(["sh", "-ec", case.get("setup", "")], top / "ws")
    assert setup.returncode == 0, setup.stderr
    prefix = [caller.program, "run", *case.get("flags", []), "--"] if jail else []
    done = run([*prefix, "sh", "-c", case["script"]], workspace)
    return done, run(["sh", "-c", case.get("after", "")], workspace).stdout


def marked(case):
    is_peer = case["name"] == "chromium-launcher"
    return pytest.param(case, id=case["name"], marks=[pytest.mark.peers] if is_peer else [])


@pytest.mark.parametrize("case", [marked(case) for case in CASES])
def test_case(caller, case):
    done, after = play(caller, case, jail=True)
    expected = (case.get("stdout", done.stdout), case.get("afterStdout", ""))
    assert (done.stdout, after) == expected, done.stderr

    said = "".join(line for line in done.stderr.splitlines(True) if line.startswith("tooljail: "))
    assert case.get("hint", "") in said, done.stderr
    assert case.keys() & {"hint", "guard"} or not said
    if case.get("guard"):
        control, after = play(caller, case, jail=False)
        assert (control.stdout, after) != expected
