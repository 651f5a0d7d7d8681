"""Both clients install with no network, from a package, and then work.

manual/test_package.py installs them from a git URL.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import harness
from clients_support import documented

SESSION = "/workspace/src demo\n\nclosed\n"  # what the manual's example of one prints
STAGE = "added notes\n1 held back: .vscode/tasks.json\n"


def run(*argv, cwd, **env):
    return subprocess.run(argv, cwd=cwd, env={**os.environ, **env}, text=True, check=True,
                          stdout=subprocess.PIPE, timeout=harness.TIMEOUT).stdout


@pytest.fixture(scope="module")
def sources():
    """The clients as they are on disk, in a copy that building may change."""
    with harness.scratch() as folder:
        for part in ["client/python", "client/node"]:
            shutil.copytree(harness.SOURCE / part, folder / part, ignore=shutil.ignore_patterns(
                "node_modules", "build", "__pycache__", ".mypy_cache", "*.egg-info"))
        yield folder


@pytest.fixture
def supervisor(start_supervisor):
    """One for each test, since the manual's examples all give their stage the same name."""
    return start_supervisor()


@pytest.mark.peers
def test_python(sources, supervisor, scratch, workspace):
    pip = [sys.executable, "-m", "pip", "--quiet", "--no-cache-dir"]
    offline = ["--no-index", "--no-build-isolation"]
    run(*pip, "wheel", *offline, sources / "client/python", cwd=scratch)
    [package] = scratch.glob("tooljail-*.whl")
    run(*pip, "install", *offline, "--target", "site", package, cwd=scratch)
    assert (scratch / "site/tooljail/py.typed").exists()
    printed = run(sys.executable, "-Sc", documented("clients.md", "python"), cwd=workspace,
                  PYTHONPATH=str(scratch / "site"), TOOLJAIL_SOCKET=str(supervisor.socket))
    assert printed == "exited a\nb\n\nHELLO\n0\nhi\n\n" + SESSION + STAGE


@pytest.mark.peers
def test_node(sources, supervisor, scratch, workspace):
    npm = ["npm", "--offline", "--no-audit", "--no-fund", f"--cache={scratch}/cache"]
    package = scratch / run(*npm, "pack", "--silent", sources / "client/node",
                            cwd=scratch).strip()
    (workspace / "package.json").write_text("{}")
    run(*npm, "install", package, cwd=workspace)
    installed = workspace / "node_modules/tooljail"
    assert (installed / json.loads((installed / "package.json").read_text())["types"]).exists()
    printed = run("node", "--input-type=module", "--eval", documented("clients.md", "js"),
                  cwd=workspace, TOOLJAIL_SOCKET=str(supervisor.socket))
    assert printed == "exited a\nb\n\nHELLO\n0\n" + SESSION + STAGE


def test_versions_are_the_supervisors(supervisor):
    version = supervisor.call("org.varlink.service.GetInfo")["version"]
    for name in ["package.json", "client/node/package.json", "client/python/pyproject.toml"]:
        assert re.search(r'version"?\s*[:=] "(.*)"', (harness.SOURCE / name).read_text())[
            1] == version


def test_the_lock_file_names_no_registry():
    lock = json.loads((harness.SOURCE / "client/node/package-lock.json").read_text())
    assert [name for name, entry in lock["packages"].items() if "resolved" in entry] == []
