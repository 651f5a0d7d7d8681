"""Toolchains in the caller's home, on made-up homes and on the real ones that this host has."""

import shutil
from pathlib import Path

import pytest

import cli_support
import harness
from cli_support import SYSTEM_PATH, script
from surroundings import HOST_ENV

caller = cli_support.caller

# The folder on PATH, a file that its programs need, and a credential that lies nearby.
LAYOUTS = {
    "pyenv": (".pyenv/shims", ".pyenv/versions/3/lib/data", ".pypirc"),
    "nvm": (".nvm/versions/node/v1/bin", ".nvm/versions/node/v1/lib/data",
            ".nvm/versions/node/v1/etc/npmrc"),
    "rustup": (".cargo/bin", ".rustup/toolchains/stable/data", ".cargo/credentials.toml"),
    "uv": (".local/bin", ".local/share/uv/python/cpython-3/data",
           ".local/share/uv/credentials/all.toml"),
    "gopath": ("go/bin", "go/bin/data", "go/src/private/.env"),
    "go": ("sdk/go1/bin", "sdk/go1/src/runtime/go_tls.h", ".config/go/env"),
    "sdkman": (".sdkman/candidates/java/21/bin", ".sdkman/candidates/java/21/lib/data",
               ".sdkman/etc/config"),
}


def install(caller, name):
    """Makes a program `name` that prints its data, and returns the credential's path."""
    programs, data, credential = (caller.home / path for path in LAYOUTS[name])
    script(data, "works")
    script(credential, "secret")
    script(programs / name, f"#!/bin/sh\ncat {data}")
    caller.env["PATH"] = f"{programs}:{SYSTEM_PATH}"
    return credential


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_toolchain_is_readable_and_its_credentials_are_not(caller, name):
    credential = install(caller, name)
    assert caller.output(name) == "works\n"
    assert caller.run("cat", credential).returncode == 1
    assert caller.output("--read", credential, "cat", credential) == "secret\n"

    program = caller.home / LAYOUTS[name][0] / name
    assert caller.run("touch", program).returncode == 1
    assert caller.run("--write", program.parent, "touch", program).returncode == 0
    assert caller.run("--no-toolchains", program).returncode == 127
    assert "works" not in caller.run("--no-toolchains", name).stdout  # the host may have its own


def test_a_toolchain_that_is_not_on_path_is_not_granted(caller):
    install(caller, "pyenv")
    test = ["test", "-e", caller.home / ".pyenv"]
    assert caller.run(*test).returncode == 0
    caller.env["PATH"] = SYSTEM_PATH
    assert caller.run(*test).returncode == 1


def test_variables_move_a_toolchain_and_choose_its_version(caller, scratch):
    script(scratch / "moved/shims/tool", "#!/bin/sh\necho $PYENV_ROOT $PYENV_VERSION")
    caller.env.update(PATH=f"{scratch}/moved/shims/", PYENV_ROOT=f"{scratch}/moved/",
                      PYENV_VERSION="3")
    assert caller.output("tool") == f"{scratch}/moved 3\n"
    assert caller.output("--env", "PYENV_VERSION=2", "tool") == f"{scratch}/moved 2\n"


def test_no_variable_grants_the_whole_home(caller):
    credential = install(caller, "gopath")
    caller.env["PYENV_ROOT"] = str(caller.home)
    assert caller.output("gopath") == "works\n"
    assert caller.run("cat", credential).returncode == 1


@pytest.mark.parametrize("name, variable, folder", [
    ("rustup", "RUSTUP_HOME", ".cargo"), ("rustup", "PYENV_ROOT", ".cargo"),
    ("rustup", "SDKMAN_CANDIDATES_DIR", ".cargo"), ("uv", "UV_TOOL_DIR", ".local/share/uv"),
    ("uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv")])
def test_a_shared_root_keeps_its_credentials(caller, name, variable, folder):
    credential = install(caller, name)
    (caller.home / LAYOUTS[name][0] / "link").symlink_to(credential)
    caller.env[variable] = str(caller.home / folder)
    assert caller.sh(f"command -v {name}").stdout == f"{caller.home / LAYOUTS[name][0] / name}\n"
    assert caller.run("cat", credential).returncode == 1


def test_go_unpacked_among_other_things(caller):
    local = caller.home / ".local"
    script(local / "bin/go", f"#!/bin/sh\ncat {script(local / 'src/runtime/go_tls.h', 'works')}")
    caller.env["PATH"] = f"{local}/bin:{SYSTEM_PATH}"
    assert caller.output("go") == "works\n"
    assert caller.run("cat", script(local / "share/keyrings/login", "secret")).returncode == 1


@pytest.mark.parametrize("name", ["bin/uv", "bin/uvx", "pkg", "VERSION"])
def test_a_planted_link_is_no_grant(caller, name):
    venv = caller.home / "other/.venv"
    secret = script(caller.home / "private/key", "secret")
    script(venv / "src/runtime/go_tls.h", "")
    script(venv / "bin/uv", "")
    caller.env["PATH"] = f"{venv}/bin:{SYSTEM_PATH}"
    script(venv / name, "own")
    assert caller.output("cat", venv / name) == "own\n"
    for target in secret, secret.parent:
        (venv / name).unlink()
        (venv / name).symlink_to(target)
        assert caller.run("cat", secret).returncode == 1


def test_uv_brings_its_tools_but_not_their_neighbours(caller):
    install(caller, "uv")
    programs = caller.home / ".local/bin"
    tool = script(caller.home / ".local/share/uv/tools/lint/bin/lint", "#!/bin/sh\necho linted")
    (programs / "lint").symlink_to(tool)
    script(programs / "private", "#!/bin/sh")
    assert caller.output("lint") == "linted\n"
    assert caller.run(programs / "private").returncode == 127


def test_sdkman_works_through_its_current_link(caller):
    install(caller, "sdkman")
    current = caller.home / ".sdkman/candidates/java/current"
    current.symlink_to(current.with_name("21"))
    caller.env.update(PATH=f"{current}/bin", JAVA_HOME=str(current))
    assert caller.sh("sdkman; echo $JAVA_HOME").stdout == f"works\n{current}\n"


def test_path_keeps_what_the_jail_can_see_in_order(caller, scratch, workspace):
    (scratch / "granted").mkdir()
    kept = f"{workspace}/.venv/bin:/usr/games:{scratch}/granted/bin"
    caller.env["PATH"] = f"{scratch}/unseen:.::{kept}:{SYSTEM_PATH}:/usr/games"
    show = ["--read", scratch / "granted", "/usr/bin/printenv", "PATH"]
    assert caller.output(*show) == f"{kept}:{SYSTEM_PATH}\n"
    assert caller.output("--no-toolchains", *show) == f"{SYSTEM_PATH}\n"
    assert caller.output("--env", "PATH=/mine", *show) == "/mine\n"
    (scratch / "own.json").write_text('{"extends": "workspace", "env": {"PATH": "/own"}}')
    assert caller.output("--policy", scratch / "own.json", *show) == "/own\n"


def test_a_ceiling_that_refuses_the_grants_does_not_refuse_the_call(
        caller, start_supervisor, scratch, workspace):
    own = start_supervisor({"callers": [{"user": harness.USER, "write": [workspace]}]})
    install(caller, "pyenv")
    script(workspace / "bin/local", "#!/bin/sh\ncat")
    script(scratch / "input", "once")
    caller.env["PATH"] += f":{workspace}/bin"
    caller.become(harness.USER)
    assert caller.output("pyenv") == "works\n"

    caller.env["TOOLJAIL_SOCKET"] = str(own.socket)
    with open(scratch / "input") as source:
        assert caller.output("local", stdin=source) == "once\n"
    assert caller.run(caller.home / ".pyenv/shims/pyenv").returncode == 127
    assert caller.run("--read", caller.home / ".pyenv", "true").returncode == 125


def use_real(caller, program, folder):
    if folder not in Path(shutil.which(program, path=HOST_ENV.get("PATH")) or "/").parts:
        pytest.skip(f"no {program} from {folder} is on PATH")
    caller.env = {**HOST_ENV, "TOOLJAIL_SOCKET": caller.env["TOOLJAIL_SOCKET"]}


def test_real_pyenv(caller):
    use_real(caller, "python3", ".pyenv")
    command = "python3 -c 'import sqlite3, ssl, sys; print(sys.executable)'"
    done = caller.sh(command)
    assert (done.returncode, done.stdout, done.stderr) == (0, caller.shell(command).stdout, "")


def test_real_cargo(caller):
    use_real(caller, "cargo", ".cargo")
    done = caller.sh("cargo new -q --vcs none hello && cd hello && cargo run -q")
    assert (done.stdout, done.stderr) == ("Hello, world!\n", "")
