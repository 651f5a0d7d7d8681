"""A server that lasts looks at the caller's toolchains again for each jail."""

import shutil

import pytest

import cli_support
import mcp_client
from cli_support import SYSTEM_PATH, script

caller = cli_support.caller

# Answers every request with the text of the file that its argument names.
SERVER = """
import json, os, sys
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        text = open(sys.argv[1]).read() if os.path.exists(sys.argv[1]) else "missing"
        result = {"content": [{"type": "text", "text": text}], "capabilities": {},
                  "protocolVersion": "2025-06-18", "serverInfo": {"name": "a", "version": "1"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def start(caller, *words):
    return mcp_client.Client([caller.program, *words], cwd=caller.workspace, env=caller.env)


def run(client, command):
    return mcp_client.text(client.call("run", command=command))


@pytest.mark.parametrize("change", ["linked", "removed"])
@pytest.mark.parametrize("command", ["mcp-shell", "mcp"])
def test_a_folder_on_path_may_change_between_calls(caller, command, change):
    file = script(caller.home / "project/bin/file", "own")
    private = script(caller.home / "private/file", "secret")
    caller.env["PATH"] = f"{file.parent}:{SYSTEM_PATH}"
    server = ["--per-call", "--spares", "0", "/usr/bin/python3", "-c", SERVER, file]
    read = f"cat {file} 2>/dev/null || echo missing"
    with start(caller, command, *(server if command == "mcp" else [])) as client:
        client.initialize()
        assert run(client, read).startswith("own\n")
        shutil.rmtree(file.parent)
        if change == "linked":
            file.parent.symlink_to(private.parent)
        assert run(client, read).startswith("missing")


def test_a_cache_is_as_it_is_at_each_call(caller):
    cache = script(caller.home / ".cache/pre-commit/db", "cached").parent
    read = "cat ~/.cache/pre-commit/* 2>/dev/null; echo ran"
    with start(caller, "mcp-shell") as client:
        client.initialize()
        assert run(client, f"touch .pre-commit-config.yaml; {read}").startswith("ran\n")
        script(cache / "patch1", "secret")
        script(cache / "repo", "later")
        assert run(client, read).startswith("cached\nlater\nran\n")
        shutil.rmtree(cache)
        assert run(client, read).startswith("ran\n")


def test_the_model_is_told_of_another_program_once_and_when_a_command_fails(caller):
    programs = script(caller.home / "bin/tool", "").parent
    caller.env["PATH"] = f"{programs}:{SYSTEM_PATH}"
    notice = "Warning: uname is /usr/bin/uname in the jail"
    with start(caller, "mcp-shell") as client:
        client.initialize()
        assert notice not in run(client, "false")
        (programs / "uname").symlink_to(script(caller.home / "dotfiles/uname", ""))
        told = [notice in run(client, command) for command in ("uname", "uname", "false")]
        assert told == [True, False, True]
