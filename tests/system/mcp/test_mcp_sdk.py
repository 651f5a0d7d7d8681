"""The official TypeScript SDK as the client of real servers. The checks are in mcp/scenarios.js."""

import json
import subprocess

import pytest

import harness
from mcp_client import FOLDER, PACKAGES


def peer(*values):
    return pytest.param(*values, marks=pytest.mark.peers)


@pytest.mark.parametrize("scenario, mode", [
    ("filesystem", []),
    peer("roots", ["--per-call", "--spares", "1"]),
    ("rights", ["--per-call", "--spares", "0"]),
    peer("everything", []),
    peer("everything", ["--per-call", "--spares", "1"]),
    peer("stateless", ["--per-call", "--spares", "1"]),
    peer("shell", []),
    peer("session", []),
    peer("npx", []),
], ids=lambda value: value if isinstance(value, str) else "".join(value[:1]))
def test_scenario(supervisor, workspace, scenario, mode):
    assert PACKAGES.is_dir(), f"run `npm ci` in {FOLDER}"
    setting = {"tooljail": str(harness.TOOLJAIL), "workspace": str(workspace), "options": [
        "--socket", str(supervisor.socket), "--workspace", str(workspace), "--read", str(FOLDER),
        *mode]}
    done = subprocess.run(["node", FOLDER / "scenarios.js", scenario, json.dumps(setting)],
                          capture_output=True, text=True, timeout=2 * harness.TIMEOUT)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr
