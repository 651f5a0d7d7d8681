"""Finds the real clients that the network tests run, or skips the test."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from surroundings import HOST_ENV


def need(program):
    if not shutil.which(program, path="/usr/local/bin:/usr/bin:/bin"):
        pytest.skip(f"{program} is not installed")


def need_module(name):
    script = f"import importlib.util as u; exit(not u.find_spec({name!r}))"
    if subprocess.run(["/usr/bin/python3", "-Ic", script]).returncode:
        pytest.skip(f"Python's {name} is not installed")


def new_node():
    """A Node whose fetch uses a proxy, and the folders that a jail must read to run it."""
    need("node")
    node = Path(os.environ.get("TOOLJAIL_NEW_NODE") or shutil.which("node")).resolve()
    if "--use-env-proxy" not in subprocess.check_output([node, "--help"], text=True):
        pytest.skip("this Node's fetch knows no proxy; name a newer one in TOOLJAIL_NEW_NODE")
    return node, [] if node.is_relative_to("/usr") else [node.parents[1]]


def rust():
    """A PATH that has cargo, and the folders that a jail must read to run it."""
    if not all(shutil.which(name, path=HOST_ENV.get("PATH")) for name in ["rustc", "cargo"]):
        pytest.skip("cargo is not installed")
    root = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True,
                                        env=HOST_ENV).strip())
    return f"{root}/bin:/usr/bin", [] if root == Path("/usr") else [root]
