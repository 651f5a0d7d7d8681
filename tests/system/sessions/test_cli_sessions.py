"""`tooljail session`, `run --session` and `logs`."""

import json
import os
import re
import signal
import subprocess

import pytest

import cli_support
import harness
from cli_support import Caller, printed, refusal, script
from harness import MIB, SECOND, USER, wait_until

caller, session = cli_support.caller, cli_support.session


def listed(caller, *flags):
    lines = printed(caller.command("session", "list", "--json", *flags)).splitlines()
    return {entry["id"]: entry for entry in map(json.loads, lines)}


def detach(caller, session, text, *flags):
    return printed(caller.sh(text, "--session", session, "--detach", *flags)).strip()


def test_a_session_lasts_from_open_to_close(caller, uid):
    caller.become(uid)
    with caller.session("--tenant", "lasting") as session:
        printed(caller.sh("echo kept >/tmp/note", "--session", session))
        assert caller.output("--session", session, "cat", "/tmp/note") == "kept\n"
        assert list(listed(caller, "--tenant", "lasting")) == [session]
        table = printed(caller.command("session", "list", "--tenant", "lasting"))
        assert re.fullmatch(rf"ID .*\n{session} +{uid or 0} +lasting +idle .* workspace\n", table)
        bill = printed(caller.command("session", "close", session))
        assert re.match(rf"session +{session} .*\noutcome +closed\ntime .* CPU", bill)
        assert session in refusal(caller.run("--session", session, "true"))


def test_open_takes_the_options_and_surroundings_of_run(caller, workspace):
    script(caller.home / ".cargo/bin/mine", '#!/bin/sh\necho "$PWD $A $(umask)"')
    (workspace / "sub").mkdir()
    (workspace / "own.json").write_text('{"extends": "workspace", "env": {"A": "policy"}}')
    env = {**caller.env, "PATH": f"{caller.home}/.cargo/bin:{caller.env['PATH']}"}
    done = caller.command("session", "open", "--json", "--id", "chosen", "--policy", "own.json",
                          "--workspace-at", "/workspace", "--cwd", "sub", "--timeout", "1h",
                          "--idle-timeout", "5min", env=env, umask=0o027)
    assert json.loads(printed(done)) == {"session": "chosen"}
    entry = listed(caller)["chosen"]
    assert (entry["limits"]["timeoutUsec"], entry["idleTimeoutUsec"]) == (3600 * SECOND,
                                                                          300 * SECOND)
    # From another folder, with another PATH and umask.
    assert caller.output("--session", "chosen", "mine", cwd="/", umask=0o077) == (
        "/workspace/sub policy 0027\n")
    assert caller.output("--session", "chosen", "--cwd", "/tmp", "--env", "A=flag", "mine") == (
        "/tmp flag 0027\n")
    assert caller.sh(": >>../own.json", "--session", "chosen").returncode != 0
    receipt = json.loads(printed(caller.command("session", "close", "--json", "chosen")))
    assert (receipt["id"], receipt["outcome"]) == ("chosen", "closed")


def test_pause_and_resume(caller, session):
    assert printed(caller.command("session", "pause", session)) == ""
    assert listed(caller)[session]["state"] == "paused"
    assert "paused" in refusal(caller.run("--session", session, "true"))
    assert printed(caller.command("session", "resume", session)) == ""
    caller.output("--session", session, "true")


def test_root_names_anothers_session_and_goes_on_after_a_missing_one(caller, cli):
    caller.become(USER)
    with caller.session("--id", "theirs") as session:
        call = detach(caller, session, "echo theirs")
        assert printed(cli("logs", "--follow", "--uid", USER, call)) == "theirs\n"
        refusal(cli("session", "close", session))
        refusal(cli("forward", session, "0:1"))
        done = cli("session", "close", "--uid", USER, "missing", session)
        assert done.returncode == 125 and "missing" in done.stderr and session in done.stdout
        assert session not in listed(caller)


@pytest.mark.parametrize("named, uid_flag", [([], []), (["--id", "chosen"], ["--uid", USER])])
def test_roots_signals_reach_its_command_in_anothers_session(caller, named, uid_flag):
    caller.become(USER)
    with caller.session(*named) as session, caller.start(
            "--session", session, *uid_flag, "sh", "-c", "echo ready; exec sleep 600",
            user=0, group=0) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.wait(harness.TIMEOUT) == 128 + signal.SIGUSR1


@pytest.mark.parametrize("args", [["session", "open"], ["run", "--session", "s", "true"],
                                  ["run", "--session", "s", "--detach", "true"]])
def test_a_session_is_never_embedded(scratch, workspace, args):
    message = refusal(Caller("", scratch, workspace).command(*args))
    assert "outlasts this command" in message and "systemctl enable" in message


@pytest.mark.parametrize("line, words", [
    ("session", "open, list"),
    ("session opne", "open, list"),
    ("session open name", "--id names a session"),
    ("session open --stats", "session close"),
    ("session open --idle-timeout soon", "--idle-timeout: "),
    ("session open --session s", "see `tooljail session open --help`"),
    ("session open --read /no/such", "/no/such"),
    ("session close", "name a session"),
    ("session close --uid me s", "--uid takes a number"),
    ("run --detach true", "needs --session"),
    ("run --uid 1 true", "needs --session"),
    ("run --json true", "--receipt"),
    ("run --session s --detach --stats true", "logs --follow --json"),
    ("logs", "name one call"),
    ("logs missing", "missing"),
    *[(f"run {flag} --session s true", f"{flag.split()[0]} describes a jail") for flag in [
        "--policy strict", "--workspace .", "--workspace-at /w", "--home .", "--tenant t",
        "--read /", "--write /", "--hide /", "--allow-host a.example", "--no-toolchains"]],
])
def test_mistakes_are_named(caller, line, words):
    assert words in refusal(caller.command(*line.split()))


@pytest.mark.parametrize("args, status", [
    (["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill $$"], 143), (["missing"], 127),
    (["--timeout", "50ms", "sleep", "600"], 124)])
def test_exit_statuses(caller, session, args, status):
    assert caller.run("--session", session, *args).returncode == status


def test_any_bytes_pass_through_all_three_streams(caller, session, scratch):
    data = os.urandom(MIB) + "é\0".encode() * 100_000
    (scratch / "in").write_bytes(data)
    with open(scratch / "in", "rb") as file:
        for source in {"input": data}, {"stdin": file}:
            done = caller.sh("cat; printf err >&2", "--session", session, text=False, **source)
            assert (done.returncode, done.stdout == data, done.stderr) == (0, True, b"err")


def test_the_receipt_names_the_session(caller, session):
    receipt = caller.receipt("--session", session, "--label", "a=b", "true")
    assert (receipt["session"], receipt["labels"]) == (session, {"a": "b"})


def test_it_returns_though_a_background_process_holds_its_output(caller, session, workspace):
    later = ("until [ -e go ]; do echo waiting; sleep 0.01; done; "
             "head -c 2M /dev/zero && head -c 2M /dev/zero >&2 && touch survived")
    assert "started\n" in printed(caller.sh(f"({later}) & echo started", "--session", session))
    (workspace / "go").touch()
    wait_until((workspace / "survived").exists)


@pytest.mark.parametrize("text, status", [
    ("exec yes", 141), ("trap '' PIPE; while :; do echo y; sleep 0.01; done", 143)])
def test_a_reader_that_goes_away_ends_the_command(caller, session, text, status):
    with caller.start("--session", session, "sh", "-c", text) as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert process.wait(harness.TIMEOUT) == status


def test_output_that_cannot_be_written_is_a_failure(caller, session):
    with open("/dev/full", "w") as full:
        done = caller.run("--session", session, "echo", "lost", stdout=full)
    assert done.returncode == 125 and "cannot write to stdout" in done.stderr


def test_signals_reach_the_command_while_nobody_reads(caller, session, workspace):
    text = "trap 'touch caught; exit 5' USR1; head -c 1M /dev/zero & echo ready >&2; wait"
    with caller.start("--session", session, "sh", "-c", text + "; sleep 600 & wait") as process:
        assert process.stdout.read(1) == "\0"
        process.send_signal(signal.SIGUSR1)
        wait_until((workspace / "caught").exists)
        process.communicate(timeout=harness.TIMEOUT)
        assert process.returncode == 5


def test_a_restart_of_the_supervisor_leaves_the_command_to_logs(start_supervisor, scratch,
                                                                workspace):
    supervisor = start_supervisor()
    caller = Caller(supervisor.socket, scratch, workspace)
    text = "echo early; until [ -e go ]; do sleep 0.01; done; echo late; exit 3"
    with caller.session() as session, caller.start("--session", session, "--id", "long", "sh", "-c",
                                                   text) as process:
        assert process.stdout.readline() == "early\n"
        os.kill(supervisor.server(), signal.SIGKILL)
        assert process.wait(harness.TIMEOUT) == 125
        assert "the call long goes on" in process.stderr.read()
        (workspace / "go").touch()
        done = caller.command("logs", "--follow", "long")
        assert (done.returncode, done.stdout) == (3, "late\n")


def test_logs_print_what_a_detached_command_has_printed(caller, session, workspace):
    call = detach(caller, session, "echo out; echo err >&2; until [ -e go ]; do sleep 0.01; done; "
                                   "echo late; exit 3")
    wait_until(lambda: caller.command("logs", call).stderr == "err\n")
    done = caller.command("logs", call)
    assert (done.returncode, done.stdout) == (0, "out\n")
    assert re.search(rf"SESSION +COMMAND\n(.*\n)*{call} .* {session} +sh",
                     printed(caller.command("ps")))
    with caller.start_command("logs", "--follow", call, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == "out\n"
        (workspace / "go").touch()
        assert (process.stdout.read(), process.wait(harness.TIMEOUT)) == ("late\n", 3)
    first, *pieces, last = map(json.loads, printed(caller.command("logs", "--json", call))
                               .splitlines())
    assert first == {"started": True, "id": call} and last["exitCode"] == 3
    assert {"stderr": {"text": "err\n"}} in pieces


def test_logs_say_where_output_was_dropped(caller, session):
    call = detach(caller, session, "head -c 3M /dev/zero; echo end")
    caller.command("logs", "--follow", call)
    done = caller.command("logs", call)
    dropped = int(re.fullmatch(r"tooljail: (\d+) bytes of output were dropped.*\n", done.stderr)[1])
    assert done.stdout.endswith("end\n") and dropped + len(done.stdout) == 3 * MIB + 4


def test_a_detached_command_can_be_named_and_killed(caller, session):
    reply = caller.output("--session", session, "--detach", "--json", "--id", "named", "sleep", 600)
    assert json.loads(reply) == {"started": True, "id": "named"}
    printed(caller.command("kill", "named"))
    assert caller.command("logs", "--follow", "named").returncode == 143


def test_a_detached_command_that_cannot_start_says_so(caller, session):
    done = caller.run("--session", session, "--detach", "missing")
    assert (done.returncode, done.stdout) == (127, "") and "missing" in done.stderr
