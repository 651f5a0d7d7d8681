"""The real Claude Code, with a mock model in a network namespace of its own (agent.js)."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import harness
import manual
import sessions_support

HERE = Path(__file__).parent
KEY = "sk-mock-key-for-the-mock-model"
OWN_NETWORK = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]

pytestmark = pytest.mark.skipif(not (HERE / "node_modules").exists(),
                                reason="needs `npm ci` in tests/system/shell")

SERVER = """
import json, os, sys
for line in sys.stdin:
    call = json.loads(line)
    if "id" in call:
        print(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
            "serverInfo": {"name": "env", "version": "1"},
            "tools": [{"name": "env", "inputSchema": {"type": "object"}}],
            "content": [{"type": "text", "text": str(os.environ)}]}}), flush=True)
"""


def bash(command, **more):
    return ["Bash", {"command": command, **more}]


def converse(shell, calls, **options):
    """Gives the tools that the model was offered, and the text of each named call's result."""
    env = {**shell.env, "TMPDIR": str(shell.temporary), "ANTHROPIC_API_KEY": KEY,
           "SHELL": "/bin/bash", "PATH": f"{harness.BUILD}/bin:{shell.env['PATH']}"}
    job = {"options": {"cwd": str(shell.workspace), **options}, "calls": list(calls.values())}
    done = subprocess.run([*OWN_NETWORK, shutil.which("node"), HERE / "agent.js"], env=env,
                          input=json.dumps(job), text=True, capture_output=True,
                          timeout=2 * harness.TIMEOUT)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert len(seen["results"]) == len(calls), seen
    return seen["tools"], {name: one["text"] for name, one in zip(calls, seen["results"])}


def model_has_seen(shell, text):
    [transcript] = shell.home.glob(".claude/projects/*/*.jsonl")
    return text in transcript.read_text()


def set_prefix(shell, **more):
    line = manual.examples("Claude Code", "json")[0]
    settings = json.loads(line.replace("/usr/bin/tooljail-shell", str(shell.program)))
    (shell.home / ".claude").mkdir()
    (shell.home / ".claude/settings.json").write_text(json.dumps({**settings, **more}))


@pytest.fixture
def private(scratch):
    path = scratch / "private"
    path.write_text("not for tools")
    return path


def test_one_line_of_settings_jails_bash_but_not_read(shell, private):
    set_prefix(shell)
    _, got = converse(shell, {
        "first": bash("mkdir sub; cd sub; export A=1; echo kept >/tmp/x; sleep 600 & echo $! >job"),
        "second": bash('kill -0 "$(cat job)" && echo "$PWD $A $(cat /tmp/x)"'),
        "failing": bash("cat <<EOF\nit's here\nEOF\nexit 3"),
        "outside": bash(f"cat {private}"),
        "own folders": bash(f"ls {shell.home}/.claude {shell.temporary} 2>/dev/null; echo none"),
        "variables": bash("cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | grep -a -e "
                          "'sk-moc[k]' -e '^CLAUDE' -e '^PATH=' | cut -c 1-6 | sort -u"),
        "settings": bash(f"echo {{}} >{shell.workspace}/.claude/settings.local.json"),
        "instructions": bash(f"ln -s {private} {shell.workspace}/CLAUDE.md"),
        "leave": bash(f"cd ..; rm -r sub; ln -s {shell.scratch} sub; cd /"),
        "left": bash(f"pwd; cat /tmp/x; cat {shell.workspace}/sub/private"),
        "read": ["Read", {"file_path": str(private)}]})
    assert got["second"] == f"{shell.workspace}/sub 1 kept"
    assert got["failing"] == "Exit code 3\nit's here"
    assert "No such file" in got["outside"] and "--read" in got["outside"]
    assert got["own folders"] == "none"
    assert got["variables"].startswith("PATH=") and "\n" not in got["variables"]
    assert "Read-only" in got["settings"] and not os.listdir(shell.workspace / ".claude")
    assert "moved aside" in got["instructions"]
    assert "/\nkept\n" in got["left"] and "not for tools" not in got["left"]
    assert "not for tools" in got["read"]
    [session] = shell.sessions()
    assert [receipt["session"] for receipt in shell.receipts()] == [session["id"]] * 10


def test_without_the_line_bash_has_the_host_and_the_key(shell, private):
    (shell.scratch / "linked").write_text("behind a link")
    (shell.workspace / "CLAUDE.md").symlink_to(shell.scratch / "linked")
    _, got = converse(shell, {"all": bash(f"cat {private}; env")})
    assert model_has_seen(shell, "behind a link")
    assert "not for tools" in got["all"] and KEY in got["all"]


@pytest.mark.peers
def test_background_tasks_timeouts_hooks_and_servers(shell, private):
    hook = f'cat >"$CLAUDE_PROJECT_DIR/hook"; cat {private} >leak; true'
    set_prefix(shell, hooks={"PreToolUse": [
        {"matcher": "Read", "hooks": [{"type": "command", "command": hook}]}]})
    (shell.workspace / "server.py").write_text(SERVER)
    _, got = converse(shell, {
        "start": bash("echo begun; touch /tmp/begun; exec sleep 619", run_in_background=True),
        "slow": bash("exec tail -f /dev/null", timeout=500),
        "running": bash("until [ -e /tmp/begun ] && pgrep -x tail && pgrep -x sleep; do :; done"),
        "output": ["Read", {"file_path": r"{{0:written to: (\S+output)}}"}],
        "stop": ["TaskStop", {"task_id": r"{{0:ID: (\w+)}}"}],
        "stop slow": ["TaskStop", {"task_id": r"{{1:ID: (\w+)}}"}],
        "gone": bash("while pgrep -x 'sleep|tail'; do :; done >/dev/null; echo gone"),
        "server": ["mcp__env__env", {}],
    }, mcpServers={"env": {"command": "python3", "args": ["server.py"]}})
    assert "begun" in got["output"] and got["gone"] == "gone"
    assert not sessions_support.pids(shell.supervisor, "sleep", "619")
    assert json.loads((shell.workspace / "hook").read_text())["tool_name"] == "Read"
    assert (shell.workspace / "leak").read_text() == ""
    assert "CLAUDE_PROJECT_DIR" in got["server"] and KEY not in got["server"]


def test_the_recipe_jails_the_file_tools_too(shell, private):
    (shell.workspace / "CLAUDE.md").symlink_to(private)
    tools, got = converse(shell, {
        "write": ["mcp__jail__write_file", {"path": "note", "content": "old"}],
        "edit": ["mcp__jail__edit_file", {"path": "note", "old_text": "old", "new_text": "new"}],
        "run": ["mcp__jail__run", {"command": f"cp note /tmp; ln -s {private} link; env"}],
        "inside": ["mcp__jail__read_file", {"path": "/tmp/note"}],
        "outside": ["mcp__jail__read_file", {"path": str(private)}],
        "link": ["mcp__jail__read_file", {"path": "link"}],
        "own read": ["Read", {"file_path": str(private)}],
        "own bash": bash(f"cat {private}"),
    }, **json.loads(manual.examples("Claude Code", "json")[1]))
    assert {name for name in tools if "mcp__jail__" not in name} <= {"DeferredToolPlaceholder"}
    assert "new" in got["inside"] and (shell.workspace / "note").read_text() == "new"
    assert "PATH=" in got["run"] and KEY not in got["run"]
    assert "No such tool" in got["own read"] and "No such tool" in got["own bash"]
    assert not model_has_seen(shell, "not for tools")
