"""The official TypeScript SDK as the client of real servers. The checks are in mcp/scenarios.js."""

import json
import subprocess

import pytest

import harness
from mcp_client import FOLDER, PACKAGES


@pytest.mark.parametrize("scenario, mode", [
    ("filesystem", []),
    ("roots", ["--per-call", "--spares", "1"]),
    ("rights", ["--per-call", "--spares", "0"]),
    ("everything", []),
    ("everything", ["--per-call", "--spares", "1"]),
    ("stateless", ["--per-call", "--spares", "1"]),
    ("shell", []),
    ("session", []),
    ("npx", []),
], ids=lambda value: value if isinstance(value, str) else "".join(value[:1]))
def test_scenario(supervisor, workspace, scenario, mode):
    assert PACKAGES.is_dir(), f"run `npm ci` in {FOLDER}"
    setting = {"tooljail": str(harness.TOOLJAIL), "workspace": str(workspace), "options": [
        "--socket", str(supervisor.socket), "--workspace", str(workspace), "--read", str(FOLDER),
        *mode]}
    done = subprocess.run(["node", FOLDER / "scenarios.js", scenario, json.dumps(setting)],
                          capture_output=True, text=True, timeout=2 * harness.TIMEOUT)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr
