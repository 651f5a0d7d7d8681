"""What tooljail-shell refuses when it is called in the way of Claude Code."""

import contextlib
import os
import subprocess

import pytest

from cli_support import printed, refusal
from shell_support import Shell

PREFIXED = {"CLAUDECODE": "1", "CLAUDE_CODE_SHELL_PREFIX": "/usr/bin/tooljail-shell"}


@pytest.fixture
def claude(shell):
    """The variables of a stand-in for Claude Code, whose current folder is the workspace."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=shell.workspace) as process:
        yield {**PREFIXED, "CLAUDE_PID": str(process.pid)}


def test_only_claude_codes_own_ending_is_dropped(shell):
    assert printed(shell.as_claude("cd /; echo ' && pwd -P >| /claude-0-cwd'")) == (
        " && pwd -P >| /claude-0-cwd\n")
    assert not os.listdir(shell.temporary)
    shell.out(f"true && pwd -P >| {shell.workspace}/mine")
    assert (shell.workspace / "mine").read_text() == "/\n"
    shell.temporary = shell.scratch / "it's mine"
    assert printed(shell.as_claude("echo quoted")) == "quoted\n"


def test_conversations_share_the_session_but_not_the_folder(shell):
    def run(conversation, script):
        return printed(shell.as_claude(script, {"CLAUDE_CODE_SESSION_ID": conversation})).strip()

    run("one", "echo shared >/tmp/x; cd /tmp; export A=1")
    assert run("two", 'echo "$PWD $A$(cat /tmp/x)"') == f"{shell.workspace} shared"
    assert run("one", 'echo "$PWD $A"') == "/tmp 1"
    assert shell.out("pwd") == str(shell.workspace)
    labels = [receipt["labels"].get("claude-session") for receipt in shell.receipts()]
    assert labels == ["one", "two", "one", None]


def test_a_workspace_that_was_replaced_by_a_link_is_refused(shell, claude):
    outside = shell.scratch / "outside"
    outside.mkdir()
    (outside / "key").write_text("private")
    assert printed(shell.as_claude("echo control", claude)) == "control\n"
    shell.workspace.rename(shell.scratch / "moved")
    shell.workspace.symlink_to(outside)
    assert "outside Claude Code's folder" in refusal(shell.as_claude("cat key", claude))
    assert printed(shell.as_claude("cat key")) == "private"


@pytest.mark.parametrize("earlier", ["true", "sleep 600 &"])
def test_a_missing_dot_claude_is_made_and_read_only(shell, uid, earlier):
    shell.become(uid)
    shell.out(earlier)
    done = shell.as_claude("mkdir -p .claude; echo {} >.claude/settings.json; mv .claude x; ls -A")
    assert done.stdout == ".claude\n" and "Read-only" in done.stderr
    assert not os.listdir(shell.workspace / ".claude")
    assert (shell.workspace / ".claude").stat().st_uid == (uid or 0)


@pytest.mark.parametrize("options, cause", [
    ("--policy agent", "switch the jail off"),
    ("--write .claude", "finds its settings"),
    ("--write .claude/settings.local.json", "finds its settings"),
    ("--write ~/.claude/shell-snapshots", "Claude Code's own"),
    ("--write ../tmp", "CLAUDE_CODE_TMPDIR"),
    ("--home ../tmp", "CLAUDE_CODE_TMPDIR"),
    ("--write ../tmp/claude-0/tasks", "CLAUDE_CODE_TMPDIR")])
def test_options_that_would_let_a_tool_steer_claude_code(shell, options, cause):
    (shell.home / ".claude/shell-snapshots").mkdir(parents=True)
    (shell.workspace / ".claude").mkdir()
    (shell.workspace / ".claude/settings.local.json").touch()
    (shell.temporary / "claude-0/tasks").mkdir(parents=True)
    shell.configure(options)
    assert cause in refusal(shell.as_claude("echo ran"))
    assert shell.out("echo ran") == "ran"


@pytest.mark.parametrize("options", ["--policy readonly", "--policy agent --discard"])
def test_a_workspace_that_tools_cannot_change_needs_no_dot_claude(shell, options):
    shell.configure(options)
    assert printed(shell.as_claude("echo ran")) == "ran\n"
    assert not os.listdir(shell.workspace)


@pytest.mark.parametrize("name", ["TMPDIR", "CLAUDE_CODE_TMPDIR", "CLAUDE_CONFIG_DIR"])
def test_claude_codes_folders_may_not_lie_in_the_workspace(shell, name):
    assert "within reach" in refusal(shell.as_claude("true", {name: f"{shell.workspace}/own"}))
    assert printed(shell.as_claude("echo ran", {name: f"{shell.scratch}/own"})) == "ran\n"


@pytest.mark.parametrize("owner", ["home", "workspace"])
def test_settings_may_not_be_a_link_to_a_file_of_the_workspace(shell, owner):
    settings = getattr(shell, owner) / ".claude/settings.json"
    settings.parent.mkdir()
    settings.write_text("{}")
    assert printed(shell.as_claude("echo ran")) == "ran\n"
    settings.symlink_to(settings.rename(shell.workspace / "dotfile.json"))
    assert "the settings file" in refusal(shell.as_claude("true"))


def test_a_tool_may_not_be_able_to_stand_in_for_the_prefix(shell, claude):
    def run(prefix, *folders):
        path = ":".join(map(str, folders))
        return shell.as_claude("true", {**claude, "CLAUDE_CODE_SHELL_PREFIX": prefix, "PATH": path})

    installed, own = shell.program.parent, shell.workspace / "node_modules/.bin"
    assert "full path" in refusal(run("tooljail-shell", own, installed))
    assert "full path" in refusal(run("tooljail-shell", "", installed))
    assert "full path" in refusal(run(f"{own}/tooljail-shell", installed))
    assert run("tooljail-shell", installed, own).returncode == 0
    assert run(str(shell.program), own, installed).returncode == 0


@pytest.mark.parametrize("options", ["", "--stage shell-hooks"])
def test_a_hook_has_a_jail_of_its_own(shell, claude, options):
    shell.configure(options)
    printed(shell.as_claude("touch /tmp/tool; export FROM=tool; cd /", claude))
    probe = 'cat; echo "$PWD $CLAUDE_PROJECT_DIR $FROM"; ls /tmp'
    env = {**shell.env, **claude, "CLAUDE_PROJECT_DIR": str(shell.workspace)}
    assert shell.out(probe, env=env, input="{}") == f"{{}}{shell.workspace} {shell.workspace}"
    assert printed(shell.as_claude(probe, claude)) == "/  tool\ntool\n"
    shell.configure("--policy agent")
    assert "switch the jail off" in refusal(shell.command("true", env=env))


@pytest.mark.parametrize("options", ["", "--policy ~/own.json"])
def test_instructions_are_protected_where_there_is_a_dot_claude(shell, claude, options):
    (shell.home / "own.json").write_text('{"extends": "workspace", "env": {"OWN": "1"}}')
    shell.configure(options)
    shell.out("echo control >CLAUDE.md")
    plant = "echo $OWN; for n in CLAUDE CLAUDE.local AGENTS; do ln -sf ~/own.json $n.md; done"
    for more in {}, {"CLAUDE_PROJECT_DIR": str(shell.workspace)}:
        done = shell.command(plant, env={**shell.env, **claude, **more})
        assert done.stdout == ("1\n" if options else "\n") and "moved aside" in done.stderr
        assert [path.read_text() for path in shell.workspace.glob("*.md")] == ["control\n"]
    assert shell.receipts()[-1]["policy"].endswith("+claude-code")
    shell.configure("--write CLAUDE.md")
    assert shell.as_claude("echo mine >CLAUDE.md").returncode == 0


def test_a_caller_without_own_policies_needs_one_that_protects_instructions(
        start_supervisor, scratch, workspace):
    guarded = {"extends": "workspace", "protect": ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"]}
    supervisor = start_supervisor({"callers": [{"user": 0, "ownPolicies": False}]},
                                  policies={"guarded": guarded})
    with contextlib.closing(Shell(supervisor, scratch, workspace)) as shell:
        assert "cannot protect CLAUDE.md" in refusal(shell.as_claude("true"))
        shell.configure("--policy guarded")
        assert printed(shell.as_claude("echo ran")) == "ran\n"
