"""`tooljail run` in pipelines, and under signals."""

import json
import os
import random
import signal
import socket
import subprocess

import pytest

import cli_support
import harness

caller = cli_support.caller

DATA = random.Random(1).randbytes(3 * harness.MIB)
WAIT = "echo ready; while :; do sleep 0.05; done"


def test_own_pipes_are_passed_and_others_relayed(caller):
    caller.become(harness.USER)
    for owner, is_passed in (harness.USER, True), (0, False):
        reader, writer = harness.pipe(owner)
        with reader:
            with writer:
                caller.run("readlink", "/proc/self/fd/1", stdout=writer)
            seen = reader.read().decode()
            assert seen.startswith("pipe:")
            assert (seen == f"pipe:[{os.fstat(reader.fileno()).st_ino}]\n") == is_passed


def test_bytes_cross_pipes_unchanged(caller, uid):
    caller.become(uid)
    done = caller.run("tee", "/dev/stderr", input=DATA, text=False)
    assert done.stdout == DATA and done.stderr == DATA


def test_files_are_relayed_and_never_held_by_the_tool(caller, scratch):
    (scratch / "in").write_bytes(DATA)
    (scratch / "out").write_bytes(b"before")
    with open(scratch / "in") as source, open(scratch / "out", "a") as sink:
        done = caller.sh("test -p /dev/stdin && test -p /dev/stdout && cat", stdin=source,
                         stdout=sink)
    assert done.returncode == 0
    assert (scratch / "out").read_bytes() == b"before" + DATA


def test_a_socket_that_does_not_block_is_relayed(caller):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, caller.start("sh", "-c", "cat; head -c 3000000 /dev/zero", stdin=theirs,
                            stdout=theirs) as process:
        theirs.close()
        ours.sendall(b"hello")
        ours.shutdown(socket.SHUT_WR)
        assert ours.makefile("rb").read() == b"hello" + bytes(3000000)
        assert process.wait(harness.TIMEOUT) == 0


def test_fifos_are_relayed(caller):
    done = caller.shell("mkfifo ../a ../b; echo hi > ../a & run tr a-z A-Z < ../a > ../b & "
                        "cat ../b")
    assert done.stdout == "HI\n"


def test_stdout_and_stderr_in_one_file_keep_their_order(caller):
    done = caller.shell("run sh -c 'for i in $(seq 500); do echo o$i; echo e$i >&2; done' "
                        "> ../log 2>&1; cat ../log")
    assert done.stdout == "".join(f"o{i}\ne{i}\n" for i in range(1, 501))


@pytest.mark.parametrize("lines", [3, 200000])
def test_unread_input_is_given_back_to_a_file(caller, lines):
    done = caller.shell(f"seq {lines} > ../in; "
                        "{ run true; run sh -c 'read x; echo got $x'; cat; } < ../in")
    assert done.stdout == "got " + "".join(f"{i}\n" for i in range(1, lines + 1))


def test_a_tool_cannot_rewind_input_past_where_it_began(caller):
    done = caller.shell("seq 3 > ../in; "
                        "{ read x; run sh -c 'echo 123456789 > /dev/stdin'; cat; } < ../in")
    assert done.stdout == "2\n3\n"


@pytest.mark.parametrize("sent", [b"", b"x"], ids=["idle", "blocked in read"])
def test_input_that_never_ends_does_not_hold_the_call(caller, sent):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 100)
        ours.sendall(sent)
        assert caller.sh("sleep 0.1; echo done", stdin=theirs).stdout == "done\n"


@pytest.mark.parametrize("uid", [None, harness.USER], ids=["passed", "relayed"])
def test_a_closed_reader_gives_the_tool_sigpipe(caller, uid):
    caller.become(uid)
    with caller.start("yes") as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert process.wait(harness.TIMEOUT) == 128 + signal.SIGPIPE
        assert process.stderr.read() == ""


def test_the_other_side_notices_when_the_tool_closes_a_pipe(caller):
    with caller.start("sh", "-c", "exec <&- >&-; sleep 600", stdin=subprocess.PIPE) as process:
        assert process.stdout.read() == ""
        with pytest.raises(BrokenPipeError):
            while True:
                os.write(process.stdin.fileno(), DATA)
        assert process.poll() is None


def test_output_waits_for_a_reader_that_comes_late(caller, workspace):
    caller.become(harness.USER)
    receipt = workspace / "r"
    with caller.start("--receipt", receipt, "head", "-c", "100000", "/dev/zero") as process:
        harness.wait_until(lambda: receipt.exists() and receipt.read_text())
        assert process.stdout.read() == "\0" * 100000
        assert process.wait(harness.TIMEOUT) == 0


def test_lost_output_is_an_error(caller):
    with open("/dev/full", "w") as full:
        done = caller.run("echo", "hi", stdout=full)
    assert done.returncode == 125
    assert done.stderr == "tooljail: cannot write to stdout: No space left on device\n"


def test_closed_standard_descriptors(caller, workspace):
    done = caller.shell("run sh -c 'cat; echo a; echo b >&2; touch ran; exit 4' <&- >&- 2>&-")
    assert done.returncode == 4 and (workspace / "ran").exists()


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1"])
def test_signals_reach_the_tool(caller, name):
    with caller.start("sh", "-c", f"trap 'echo caught; exit 5' {name}; {WAIT}") as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.Signals["SIG" + name])
        assert process.stdout.read() == "caught\n"
        assert process.wait(harness.TIMEOUT) == 5


def test_it_dies_of_sigint_if_the_tool_did(caller, workspace):
    with caller.start("--receipt", "r", "sh", "-c", "echo ready; exec sleep 600") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(harness.TIMEOUT) == -signal.SIGINT
    assert json.loads((workspace / "r").read_text())["signal"] == signal.SIGINT
    assert caller.sh("kill -INT $$").returncode == 130


def test_an_ignored_signal_stays_ignored(caller):
    with caller.start("sh", "-c", f"trap 'exit 5' TERM; {WAIT}",
                      preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        process.terminate()
        assert process.wait(harness.TIMEOUT) == 5


def test_a_signal_before_the_start_hangs_up(caller, start_supervisor, workspace):
    own = start_supervisor(args=["--max-running", "1"])
    with own.start(["sleep", "600"]), caller.start("--socket", own.socket, "touch", "ran") as late:
        harness.wait_until(lambda: len(own.call("List")["calls"]) == 2)
        late.terminate()
        assert late.wait(harness.TIMEOUT) == -signal.SIGTERM
        harness.wait_until(lambda: len(own.call("List")["calls"]) == 1)
    assert not (workspace / "ran").exists()


def test_stopping_the_command_stops_the_tool(caller, supervisor):
    def states():
        pids = [process.pid, *supervisor.processes("stopped")]
        return [harness.status(pid)["State"][0] for pid in pids]

    with caller.start("--tenant", "stopped", "sh", "-c", "echo ready; exec sleep 600",
                      preexec_fn=os.setpgrp) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTSTP)
        harness.wait_until(lambda: states() == ["T", "T"])
        process.send_signal(signal.SIGCONT)
        harness.wait_until(lambda: states() == ["S", "S"])


def test_a_canceled_call_says_so(caller, supervisor):
    with caller.start("--id", "to-cancel", "sh", "-c", WAIT) as process:
        process.stdout.readline()
        supervisor.call("Cancel", id="to-cancel")
        assert process.wait(harness.TIMEOUT) == 128 + signal.SIGTERM
        assert "cancel" in process.stderr.read()
