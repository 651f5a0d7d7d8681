"""`tooljail run`: options, exit statuses, messages and the receipt file."""

import grp
import json
import os
import re
import subprocess

import pytest

import cli_support
import harness
from cli_support import script

caller = cli_support.caller

COMMANDS = """run session stage logs forward cp why policy mcp mcp-shell ps kill receipts usage
              metrics doctor""".split()


def one_line(done, status):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert re.fullmatch(r"tooljail: [^\n\x1b]+\n", done.stderr), done.stderr
    return done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_help_with_an_example(command):
    assert f"\n  {command} " in harness.cli("--help").stdout
    done = harness.cli(command, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert "example" in done.stdout.lower()
    assert harness.cli("help", command).stdout == done.stdout


def test_version():
    assert re.fullmatch(r"tooljail \d+\.\d+\.\d+\n", harness.cli("--version").stdout)


def test_the_manual_names_every_option_of_run():
    manual = (harness.SOURCE / "docs/cli.md").read_text()
    flags = set(re.findall(r"--[a-z-]+", harness.cli("run", "--help").stdout))
    assert len(flags) > 20
    assert [flag for flag in flags if not re.search(f"`{flag}[ `]", manual)] == []


@pytest.mark.parametrize("args, words", [
    (["rnu"], 'did you mean "run"'),
    (["run"], "no command"),
    (["run", "--memroy", "1G", "true"], "did you mean --memory"),
    (["run", "--memory", "lots", "true"], '--memory: '),
    (["run", "--memory", "--", "true"], "--memory needs a value"),
    (["run", "--timeout"], "--timeout needs a value"),
    (["run", "--stats=yes", "true"], "takes no value"),
    (["run", "--label", "key", "true"], "NAME=VALUE"),
    (["run", "--read", "", "true"], "empty"),
    (["run", "--read", "/no/such", "true"], "/no/such"),
    (["run", "--policy", "strcit", "true"], "strict"),
    (["run", "--policy", "missing.json", "true"], "missing.json"),
    (["run", "--socket", "/no/such", "true"], "no supervisor answers at /no/such"),
    (["run", "--socket", "/" + "x" * 200, "true"], "at most 107 bytes"),
    (["run", "echo", "\udcff"], r'"\xff" is not UTF-8'),
    (["run", "--\x1b[2J", "true"], r"\x1b[2J"),
])
def test_bad_input_is_refused_in_one_line(cli, workspace, args, words):
    assert words in one_line(cli(*args, cwd=workspace), 125)


def test_options_end_at_the_command(caller):
    assert caller.output("echo", "--stats", "--", "--help") == "--stats -- --help\n"


@pytest.mark.parametrize("text, status", [
    ("exit 0", 0), ("exit 7", 7), ("exit 127", 127), ("kill -TERM $$", 143), ("kill -KILL $$", 137),
])
def test_the_status_is_the_tools_and_nothing_is_added(caller, text, status):
    done = caller.sh(text)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", "")


@pytest.mark.parametrize("args, status, words", [
    (["--timeout", "100ms", "sleep", "60"], 124, "(100ms); raise it with --timeout"),
    (["--cpu-time", "100ms", "sh", "-c", "while :; do :; done"], 124, "with --cpu-time"),
    (["--memory", "32M", "python3", "-c", "x = b'x' * (256 << 20); __import__('time').sleep(60)"],
     137, "(32M); raise it with --memory"),
    (["--policy", "strict", "python3", "-c", "import socket; socket.socket()"], 159,
     "socket, which the policy strict forbids; choose another with --policy"),
    (["no-such-command"], 127, "no-such-command"),
    (["/etc/passwd"], 126, "/etc/passwd"),
])
def test_what_ended_the_call_is_named(caller, args, status, words):
    assert words in one_line(caller.run(*args), status)


def test_a_failure_at_the_limit_on_tasks_names_the_flag(caller):
    text = "for i in 1 2 3 4 5 6 7 8; do sleep 60 & done"
    assert caller.sh(text, "--tasks", "64").returncode == 0
    done = caller.sh(text, "--tasks", "4")
    assert done.returncode != 0
    assert done.stderr.endswith("limit on tasks (4); raise it with --tasks\n")


def test_options_reach_the_receipt(caller):
    receipt = caller.receipt(
        "--id=mine", "--tenant", "a", "--label", "k=v=w", "--label", "empty=", "--memory", "0.5G",
        "--memory-high", "256 MB", "--tasks", "33", "--cpu", "150%", "--cpu-weight", "50",
        "--cpu-time", "10s", "--timeout", "2min", "--grace", "1s", "--policy", "readonly", "true")
    assert [receipt[key] for key in ("id", "tenant", "policy")] == ["mine", "a", "readonly"]
    assert receipt["labels"] == {"k": "v=w", "empty": ""}
    assert receipt["limits"].items() >= {
        "memoryBytes": 512 * harness.MIB, "memoryHighBytes": 256 * harness.MIB, "tasks": 33,
        "cpuPercent": 150, "cpuWeight": 50, "cpuTimeUsec": 10 * harness.SECOND,
        "timeoutUsec": 120 * harness.SECOND, "graceUsec": harness.SECOND}.items()


def test_only_named_variables_are_passed(caller):
    caller.env.update(SECRET="s", WANTED="w")
    lines = caller.output("--env", "WANTED", "--env", "SET=a=b", "--env", "UNSET", "env")
    found = dict(line.split("=", 1) for line in lines.splitlines())
    assert found.keys() == {"PATH", "HOME", "TMPDIR", "USER", "LANG", "WANTED", "SET"}
    assert (found["WANTED"], found["SET"]) == ("w", "a=b")


def test_paths_are_relative_to_the_current_folder(caller, scratch, workspace):
    (workspace / "sub").mkdir()
    (scratch / "beside").write_text("beside\n")
    (caller.home / "note").write_text("note\n")
    files = ["cat", scratch / "beside", caller.home / "note"]
    assert caller.run(*files).stdout == ""
    assert caller.output("--read", "../beside", "--read=~/note", *files) == "beside\nnote\n"
    assert caller.output("--workspace", "workspace", "--cwd", "sub", "pwd",
                         cwd=scratch) == f"{workspace}/sub\n"


def test_the_umask_is_the_callers(caller):
    assert caller.sh("umask", umask=0o027).stdout == "0027\n"


def test_policy_files_extend_their_neighbours(caller, scratch):
    (scratch / "base.json").write_text('{"extends": "readonly", "env": {"A": "1"}}')
    (scratch / "own.json").write_text('{"extends": "base.json", "env": {"B": "2"}}')
    (scratch / "loop.json").write_text('{"extends": "loop.json"}')
    assert caller.sh("echo $A$B", "--policy", "../own.json").stdout == "12\n"
    assert "loops" in one_line(caller.run("--policy", "../loop.json", "true"), 125)


def test_a_command_outside_the_view_comes_with_the_flag_that_helps(caller, scratch):
    tool = script(scratch / "tools/greet", "#!/bin/sh\necho hello")
    caller.env["PATH"] += f":{tool.parent}"
    without = ["--no-toolchains", "--env", "PATH"]
    for name in tool, "greet":
        line = one_line(caller.run(*without, name), 127)
        assert line.endswith(f"{tool} exists, but lies outside the jail's view; "
                             f"add --read {tool.parent}\n")
        assert caller.output(*without, "--read", tool.parent, name) == "hello\n"


@pytest.mark.parametrize("first_line", ["#!{}/other-sh -e", "#!/usr/bin/env other-sh"])
def test_so_does_a_scripts_interpreter(caller, scratch, workspace, first_line):
    tools = scratch / "tools"
    tools.mkdir()
    subprocess.run(["cp", "/bin/sh", tools / "other-sh"], check=True)
    script(workspace / "job", first_line.format(tools) + "\necho hello")
    caller.env["PATH"] += f":{tools}"
    without = ["--no-toolchains", "--env", "PATH"]
    done = caller.run(*without, "./job")
    assert done.returncode == 127
    assert f"interpreter {tools}/other-sh exists" in done.stderr
    assert done.stderr.endswith(f"add --read {tools}\n")
    assert caller.output(*without, "--read", tools, "./job") == "hello\n"


def test_warnings_are_printed(caller):
    done = caller.sh("echo {} > .mcp.json")
    assert done.returncode == 0
    assert re.fullmatch(r"tooljail: warning: .*\.mcp\.json.*\n", done.stderr)


def test_stats_go_to_stderr_without_colour(caller):
    done = caller.sh("echo out; exit 3", "--stats", "--id", "one", "--memory", "64M")
    assert (done.returncode, done.stdout) == (3, "out\n")
    rows = dict(line.split(None, 1) for line in done.stderr.splitlines())
    assert rows["call"] == "one (tenant default, policy workspace)"
    assert rows["outcome"] == "exited, status 3"
    assert re.fullmatch(r"[\d.]+\w+ wall, [\d.]+\w+ CPU, [\d.]+\w* queued", rows["time"])
    assert " of 64M" in rows["peak"] and "Landlock ABI" in rows["enforced"]


def test_a_commands_name_cannot_carry_control_sequences(caller):
    assert r"\x1b]0;title\x07" in one_line(caller.run("\x1b]0;title\x07"), 127)


@pytest.mark.parametrize("mischief", [
    "yes forged | head -c 100000 > r.json",
    "rm r.json",
    "ln -sf ../victim r.json",
    "rm r.json; ln kept r.json",
    "rm r.json; mkdir -p r.json/deep",
    "rm r.json; mkfifo r.json",
    "echo forged > r.json; chmod 0 r.json",
])
def test_the_receipt_file_ends_up_true(caller, scratch, workspace, uid, mischief):
    for path in scratch / "victim", workspace / "kept":
        path.write_text("untouched")
        harness.give(path, uid or 0)
    caller.become(uid)
    done = caller.sh(f"set -e; {mischief}; exit 9", "--receipt", "r.json")
    assert (done.returncode, done.stderr) == (9, "")
    assert not (workspace / "r.json").is_symlink()
    assert json.loads((workspace / "r.json").read_text())["exitCode"] == 9
    assert (scratch / "victim").read_text() == (workspace / "kept").read_text() == "untouched"


def test_a_link_from_an_earlier_call_is_not_followed(caller, scratch, workspace):
    victim = scratch / "victim"
    victim.write_text("untouched")
    caller.sh("ln -s ../victim r.json; ln -s .. out")
    assert caller.run("--receipt", "r.json", "true").returncode == 0
    assert "link" in one_line(caller.run("--receipt", "out/victim", "touch", "ran"), 125)
    (scratch / "own").symlink_to(victim)
    assert "link" in one_line(caller.run("--receipt", "../own", "touch", "ran"), 125)
    assert victim.read_text() == "untouched" and not (workspace / "ran").exists()


@pytest.mark.parametrize("swap", ["mkdir out", "ln -s .. out"])
def test_the_receipts_folder_must_stay_in_place(caller, scratch, workspace, swap):
    (workspace / "out").mkdir()
    assert caller.sh("mv out a; mv a out", "--receipt", "out/r").returncode == 0
    assert "moved" in one_line(caller.sh(f"mv out a; {swap}", "--receipt", "out/r"), 125)
    assert not (workspace / "out/r").exists()


def test_a_workspace_behind_a_link_takes_a_receipt(caller, scratch, workspace):
    (scratch / "way").symlink_to(workspace)
    caller.output("--workspace", scratch / "way", "--receipt", scratch / "way/r", "true")
    assert json.loads((workspace / "r").read_text())["exitCode"] == 0


def test_no_stale_receipt_outlives_a_refusal(caller, workspace):
    (workspace / "r").write_text("old")
    one_line(caller.run("--receipt", "r", "--policy", "unknown", "true"), 125)
    assert not (workspace / "r").exists()


def test_the_receipt_can_go_to_a_descriptor_or_a_device(caller):
    text = caller.output("--receipt", "/dev/stdout", "echo", "first")
    assert text.startswith("first\n") and json.loads(text[6:])["outcome"] == "exited"
    assert "receipt" in one_line(caller.run("--receipt", "/dev/full", "true"), 125)


@pytest.mark.parametrize("gate, mode", [("socket", 0o660), (".", 0o750)])
def test_a_stranger_is_told_which_group_to_join(caller, start_supervisor, gate, mode):
    own = start_supervisor()
    group = next(entry for entry in grp.getgrall() if entry.gr_gid != 0)
    os.chown(own.folder / gate, 0, group.gr_gid)
    os.chmod(own.folder / gate, mode)
    caller.become(harness.USER)
    line = one_line(caller.run("--socket", own.socket, "true"), 125)
    assert f"join the group {group.gr_name} " in line
    caller.output("--socket", own.socket, "true", extra_groups=[group.gr_gid])
