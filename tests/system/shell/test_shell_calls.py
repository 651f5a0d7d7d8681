"""tooljail-shell by hand: one session a folder, and calls that behave like `tooljail run`."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import threading

import pytest

import harness
import manual
import sessions_support
from cli_support import printed, refusal
from harness import wait_until


def test_the_folder_variables_jobs_and_tmp_last(shell, uid):
    shell.become(uid)
    job = shell.out("mkdir sub; cd sub; export A='1 2'; echo kept >/tmp/x; sleep 600 & echo $!")
    assert shell.out(f'kill -0 {job} && echo "$PWD $A $(cat /tmp/x)"') == (
        f"{shell.workspace}/sub 1 2 kept")
    [session] = shell.sessions()
    assert (shell.out("--id"), session["callerUid"]) == (session["id"], uid or 0)
    assert os.listdir(shell.workspace) == ["sub"]


def test_streams_and_the_exit_status(shell):
    done = shell.command("tr a-z A-Z; echo warn >&2; exit 3", input="text")
    assert (done.returncode, done.stdout, done.stderr) == (3, "TEXT", "warn\n")
    assert shell.out("") == ""


def test_a_hint_is_on_stderr(shell):
    outside = shell.scratch / "outside"
    outside.write_text("private")
    done = shell.command(f"cat {outside}")
    assert (done.returncode, done.stdout) == (1, "") and "--read" in done.stderr
    shell.configure(f"--read {outside}")
    assert shell.command(f"cat {outside}").stdout == "private"


def test_a_signal_is_passed_on(shell):
    with shell.start_command("trap 'exit 7' TERM; echo ready; sleep 600 & wait") as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(harness.TIMEOUT) == 7


def test_callers_that_start_at_once_share_one_session(shell):
    for _ in range(2):  # the second time, the first id is spent
        with contextlib.ExitStack() as stack:
            processes = [stack.enter_context(shell.start_command(f"touch /tmp/{n}"))
                         for n in range(8)]
            assert [(*one.communicate(), one.returncode) for one in processes] == [("", "", 0)] * 8
        assert shell.out("echo /tmp/[0-7]").count("/tmp/") == 8
        assert len(shell.sessions()) == 1
        shell.out("--close")


def test_it_opens_another_after_the_idle_timeout(shell):
    shell.configure("--idle-timeout 200ms")
    shell.out("touch /tmp/old")
    wait_until(lambda: not shell.sessions(), "the idle timeout")
    assert shell.out("test -e /tmp/old || echo fresh") == "fresh"


def test_a_session_that_ends_just_before_the_command_is_replaced(shell, scratch):
    """A relay closes the session when it sees the first Run."""
    def relay(listener):
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(str(shell.supervisor.socket))
                for ends in (near, far), (far, near):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    def copy(source, sink):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if b"Supervisor.Run" in data and not closed:
                    closed.extend(shell.sessions())
                    shell.close()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    closed = []
    with socket.create_server(str(scratch / "relay"), family=socket.AF_UNIX) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        env = {**shell.env, "TOOLJAIL_SOCKET": str(scratch / "relay")}
        assert shell.out("echo ran >>log; cat log", env=env) == "ran"
        listener.shutdown(socket.SHUT_RDWR)
    assert len(closed) == 1 and shell.sessions()[0]["id"] != closed[0]["id"]


def test_each_folder_and_each_caller_has_its_own(shell):
    shell.out("mkdir sub; touch /tmp/top")
    probe = "test -e /tmp/top && echo shared || echo own"
    assert shell.out(probe) == "shared"
    assert shell.out(probe, cwd=shell.workspace / "sub") == "own"
    shell.close()
    roots = shell.program
    shell.become(harness.USER)
    shell.out("touch /tmp/top")
    shell.program, shell.identity = roots, {}
    assert shell.out(probe) == "own"


def test_a_folder_that_was_made_anew_gets_a_new_session(shell):
    shell.out("touch old")
    shutil.rmtree(shell.workspace)
    shell.workspace.mkdir()
    (shell.workspace / "new").touch()
    done = shell.command("ls")
    assert done.stdout == "new\n" and "was closed" in done.stderr


def test_a_long_folder_name_still_makes_a_label(shell):
    folder = shell.workspace / ("é" * 100) / ("é" * 100 + "\n")
    folder.mkdir(parents=True)
    shell.out("true", cwd=folder)
    session = shell.out("--id", cwd=folder)
    receipt = shell.supervisor.call("CloseSession", session=session)["receipt"]
    assert receipt["labels"]["shell"].endswith("éé\\x0a")


def test_closing_ends_the_jobs(shell):
    shell.out("sleep 617 &")
    wait_until(lambda: sessions_support.pids(shell.supervisor, "sleep", "617"))
    session = shell.out("--id")
    assert "CPU" in shell.out("--close").upper()
    assert not sessions_support.pids(shell.supervisor, "sleep", "617")
    assert [receipt["session"] for receipt in shell.receipts()] == [session] * 2
    for word in "--id", "--close":
        done = shell.command(word)
        assert (done.returncode, done.stdout) == (1, "") and "has no session" in done.stderr


def test_the_manuals_lines(shell):
    by_hand, bill = manual.examples("Claude Code", "sh")[:2]
    shell.configure(manual.examples("Claude Code", "text")[0])
    shell.env["PATH"] = f"{harness.BUILD}/bin:{shell.env['PATH']}"
    assert printed(shell.shell(f"set -e\n{by_hand}")).startswith("hello world from sub\nshell-")
    receipts = shell.receipts()
    assert {receipt["tenant"] for receipt in receipts} == {"claude"}
    assert int(printed(shell.shell(bill))) == sum(one["usage"]["cpuUsec"] for one in receipts)


@pytest.mark.parametrize("args, cause", [
    ([], "one string"), (["ls", "-l"], "one string"), (["--memory=1G"], "unknown option"),
    (["#" * (127 * 1024 + 1)], "127 KiB"), (["\udcff"], "UTF-8")], ids=range(5))
def test_bad_arguments(shell, args, cause):
    assert cause in refusal(shell.command(*args))
    assert not shell.sessions()


def test_without_a_supervisor_nothing_runs(shell):
    shell.env["TOOLJAIL_SOCKET"] = str(shell.scratch / "none")
    assert str(shell.scratch / "none") in refusal(shell.command("touch ran"))
    assert not os.listdir(shell.workspace)


def test_it_is_linked_like_tooljail(shell):
    def is_static(program):
        return b"NEEDED" not in subprocess.check_output(["readelf", "-d", program])
    assert is_static(shell.program) == is_static(harness.TOOLJAIL)
