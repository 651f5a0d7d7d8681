"""With no service, an ordinary user's commands start the supervisor that they need."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import harness
from cli_support import printed, refusal
from harness import OTHER_USER, USER
from laptop import hold_while_leaving, release_on_arrival
from mcp_client import Client, text

NO_RUN = "mount -t tmpfs -o mode=755 none /run; mkdir /run/tooljail"


def lines(done):
    return [json.loads(line) for line in printed(done).splitlines()]


def test_calls_and_stages_need_no_lasting_supervisor(laptop, workspace):
    assert laptop.receipt("true")["enforced"]["identity"] == "caller"
    assert laptop.command("why", workspace).returncode == 0
    printed(laptop.command("policy", "list"))
    laptop.sh("echo new >file", "--stage", "try")
    assert not (workspace / "file").exists()
    assert [row["path"] for row in lines(laptop.command("stage", "diff", "try", "--json"))] == [
        "file"]
    assert laptop.command("stage", "commit", "try").returncode == 0
    assert (workspace / "file").read_text() == "new\n"
    assert (laptop.supervisors(), list(laptop.runtime.iterdir())) == ([], [])


def test_every_command_finds_the_session(laptop, workspace):
    with laptop.session("--id", "one"):
        call = laptop.output("--session", "one", "--detach", "sh", "-c", "echo hi | tee /tmp/a")
        assert printed(laptop.command("logs", "--follow", call.strip())) == "hi\n"
        printed(laptop.command("cp", "one:/tmp/a", "copy"))
        assert (workspace / "copy").read_text() == "hi\n"
        assert [row["id"] for row in lines(laptop.command("session", "list", "--json"))] == ["one"]
        with laptop.start_command("forward", "one", "0:80") as forward:
            assert "127.0.0.1" in forward.stdout.readline()
    path, = laptop.runtime.glob("tooljail/*")
    assert printed(laptop.command("supervisor", "status")) == f"{path}\n"
    assert (path.is_socket(), path.parent.stat().st_mode & 0o777) == (True, 0o700)

    printed(laptop.command("supervisor", "stop"))
    assert (laptop.supervisors(), laptop.command("supervisor", "status").returncode) == ([], 1)
    assert [row["id"] for row in lines(laptop.command("receipts", "--json"))] == [
        call.strip(), "one"]
    assert lines(laptop.command("usage", "--json"))


def test_a_plain_call_uses_it_and_both_kinds_share_the_stages(laptop):
    laptop.sh("touch first", "--stage", "try", "--id", "embedded")
    laptop.start_supervisor()
    assert laptop.sh("ls; touch second", "--stage", "try", "--id", "own").stdout == "first\n"
    assert [row["id"] for row in lines(laptop.command("receipts", "--json"))] == ["own"]
    printed(laptop.command("supervisor", "stop"))
    assert len(lines(laptop.command("stage", "diff", "try", "--json"))) == 2


def test_the_shell_keeps_its_session(laptop):
    printed(laptop.execute("tooljail-shell", "export WORD=kept"))
    assert printed(laptop.execute("tooljail-shell", "echo $WORD")) == "kept\n"


@pytest.mark.parametrize("flags", [[], ["--session"]])
def test_the_mcp_shell(laptop, flags):
    with Client([laptop.program, "mcp-shell", *flags], cwd=laptop.workspace, env=laptop.env,
                **laptop.identity) as client:
        client.initialize()
        assert "hello" in text(client.call("run", command="echo hello"))
        assert len(laptop.supervisors()) == len(flags)


def test_a_gateway_outlasts_the_supervisor_that_it_found(laptop):
    laptop.start_supervisor()
    with Client([laptop.program, "mcp-shell"], cwd=laptop.workspace, env=laptop.env,
                **laptop.identity) as client:
        client.initialize()
        printed(laptop.command("supervisor", "stop"))
        assert "hello" in text(client.call("run", command="echo hello"))


def test_it_leaves_when_idle_but_not_while_a_session_lives(laptop):
    laptop.env["TOOLJAIL_IDLE_TIMEOUT"] = "1s"
    with laptop.session() as session:
        pid, path = laptop.start_supervisor()
        # Another one, which was used later, shows that the time has run out.
        other, _ = laptop.start_supervisor(
            env={**laptop.env, "XDG_STATE_HOME": str(laptop.home), "TOOLJAIL_IDLE_TIMEOUT": "3s"})
        harness.wait_until(lambda: not harness.is_running(other))
        assert laptop.supervisors() == [pid]
        assert laptop.output("--session", session, "echo", "alive") == "alive\n"
    harness.wait_until(lambda: not harness.is_running(pid))
    assert not path.exists()
    assert "status" not in (laptop.state / "supervisor.log").read_text()


def test_clients_that_start_at_once_get_one_supervisor(laptop):
    with contextlib.ExitStack() as stack:
        starts = [stack.enter_context(laptop.start_command("supervisor", "start", "--json"))
                  for _ in range(16)]
        answers = {process.communicate(timeout=harness.TIMEOUT) for process in starts}
    (output, errors), = answers
    assert (laptop.supervisors(), errors) == ([json.loads(output)["pid"]], "")


def test_a_client_that_arrives_as_it_leaves_gets_the_next(laptop):
    laptop.env["TOOLJAIL_IDLE_TIMEOUT"] = "1s"
    pid, path = laptop.start_supervisor()
    hold_while_leaving(pid, path)
    with laptop.start_command("session", "open", "--id", "late") as process:
        release_on_arrival(pid, path)
        assert process.communicate(timeout=harness.TIMEOUT) == ("late\n", "")
    assert not harness.is_running(pid)
    assert laptop.output("--session", "late", "echo", "served") == "served\n"


def test_a_stale_socket_is_replaced(laptop):
    pid, path = laptop.start_supervisor()
    os.kill(pid, signal.SIGKILL)
    harness.wait_until(lambda: not harness.is_running(pid))
    assert path.is_socket()
    successor, same = laptop.start_supervisor()
    assert (same, laptop.supervisors()) == (path, [successor])


def test_it_holds_nothing_of_its_starter(laptop):
    main, terminal = os.openpty()
    with open(main), open(terminal), open(laptop.workspace / "held", "w") as held:
        pid, _ = laptop.start_supervisor(stdin=terminal, pass_fds=[held.fileno()],
                                         env={**laptop.env, "API_KEY": "hunter2",
                                              "LISTEN_FDS": "1"})
    process = Path(f"/proc/{pid}")
    files = []
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it is filling its pool
            files.append(os.readlink(link))
    assert files[:3] == ["/dev/null", "/dev/null", str(laptop.state / "supervisor.log")]
    assert not [file for file in files if file.startswith("/dev/pts") or
                file.endswith(("/held", ".lock"))]
    assert (os.readlink(process / "cwd"), os.getsid(pid)) == ("/", pid)
    assert b"hunter2" not in (process / "environ").read_bytes()


def test_its_failure_to_start_reaches_the_user(laptop):
    laptop.start_supervisor()
    printed(laptop.command("supervisor", "stop"))
    (laptop.state / "receipts").chmod(0o777)
    message = refusal(laptop.command("session", "open"))
    assert "did not start" in message and f"others can write to {laptop.state}/receipts" in message


@pytest.mark.parametrize("value", ["soon", "0", "25h"])
def test_a_wrong_idle_time_is_named(laptop, value):
    laptop.env["TOOLJAIL_IDLE_TIMEOUT"] = value
    assert "TOOLJAIL_IDLE_TIMEOUT takes" in refusal(laptop.command("supervisor", "start"))


@pytest.mark.parametrize("spoil, place", [
    ("true", "{runtime}/tooljail"),
    ("unset XDG_RUNTIME_DIR", f"/tmp/tooljail-{USER}"),
    ("XDG_RUNTIME_DIR=runtime", f"/tmp/tooljail-{USER}"),
    ("chown 0 $XDG_RUNTIME_DIR", f"/tmp/tooljail-{USER}"),
    ("chmod 770 $XDG_RUNTIME_DIR", f"/tmp/tooljail-{USER}"),
    ("ln -s /tmp $XDG_RUNTIME_DIR/tooljail", f"/tmp/tooljail-{USER}"),
    (f"unset XDG_RUNTIME_DIR; install -d -m 777 -o {OTHER_USER} /tmp/tooljail-{USER}",
     "{state}/run"),
    ("unset XDG_RUNTIME_DIR; chmod 777 /tmp", "{state}/run"),
])
def test_the_socket_is_in_a_folder_that_is_the_users_alone(laptop, spoil, place):
    if laptop.scratch.is_relative_to("/tmp"):
        pytest.skip("covers /tmp, where TOOLJAIL_TEST_DIR has put its own files")
    mounts = harness.with_mounts(f"mount -t tmpfs none /tmp; {spoil}")
    path = printed(laptop.execute("tooljail", "supervisor", "start", prefix=mounts))
    assert os.path.dirname(path) == os.path.normpath(
        place.format(runtime=laptop.runtime, state=laptop.state))


def test_cron_finds_the_supervisor_of_a_login(laptop):
    first = laptop.start_supervisor()
    del laptop.env["XDG_RUNTIME_DIR"]
    assert laptop.start_supervisor() == first


def test_a_lost_link_is_made_anew(laptop):
    first = laptop.start_supervisor()
    (laptop.state / "supervisor.link").unlink()
    assert laptop.start_supervisor() == first


def test_another_uid_at_the_socket_is_told_nothing(laptop):
    _, path = laptop.start_supervisor()
    printed(laptop.command("supervisor", "stop"))
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.bind(str(path))
        path.chmod(0o666)
        stranger.listen()
        assert "uid 0 listens at" in refusal(laptop.command("session", "open"))
        with stranger.accept()[0] as connection:
            assert connection.recv(1) == b""


def test_a_jailed_tool_at_the_socket_is_told_nothing(laptop):
    _, path = laptop.start_supervisor()
    printed(laptop.command("supervisor", "stop"))
    listen = ("import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]);"
              "s.listen(); print(flush=True); print(s.accept()[0].recv(1))")
    with laptop.start("--write", path.parent, "python3", "-c", listen, path) as tool:
        assert tool.stdout.readline() == "\n", tool.stderr.read()
        assert "a process in a jail" in refusal(laptop.command("session", "open"))
        assert tool.stdout.readline() == "b''\n"


def test_a_process_that_it_cannot_serve_still_makes_calls(laptop):
    laptop.start_supervisor()
    apart = harness.with_mounts("true")
    message = refusal(laptop.execute("tooljail", "session", "open", prefix=apart))
    assert "another mount namespace" in message and "XDG_STATE_HOME" in message
    assert printed(laptop.execute("tooljail", "run", "echo", "ran", prefix=apart)) == "ran\n"
    laptop.env["XDG_STATE_HOME"] = str(laptop.home)
    printed(laptop.execute("tooljail", "session", "open", prefix=apart))


@pytest.mark.parametrize("args", [["run", "touch", "ran"], ["session", "open"]])
@pytest.mark.parametrize("variable, mounts, reason", [
    ("missing", "true", "no supervisor answers at missing"),
    ("", f"{NO_RUN}; install -m 600 /dev/null /run/tooljail/socket", "no permission"),
    ("", f"{NO_RUN}; chmod 700 /run/tooljail", "no permission"),
])
def test_it_never_stands_in_for_one_that_is_named_or_installed(laptop, args, variable, mounts,
                                                               reason):
    laptop.env["TOOLJAIL_SOCKET"] = variable
    assert reason in refusal(laptop.execute("tooljail", *args, prefix=harness.with_mounts(mounts)))
    assert (laptop.supervisors(), list(laptop.workspace.iterdir())) == ([], [])


def test_root_has_none_of_its_own():
    assert "systemctl enable" in refusal(harness.cli("supervisor", "start"))


@pytest.mark.parametrize("running", [False, True])
def test_doctor_tries_a_jail_and_says_what_is_weaker(laptop, running):
    if running:
        laptop.start_supervisor()
    result = json.loads(printed(laptop.command("doctor", "--json")))
    checks = {check["name"]: check for check in result["checks"]}
    assert (result["ok"], checks["jail"]["status"]) == (True, "ok")
    assert ("your own" in checks["socket"]["detail"]) == running
    assert checks["id-mapping"]["status"] == "weaker" and "service" in checks["id-mapping"]["mend"]


@pytest.mark.parametrize("value", ["", "0", "1m", "86401"])
def test_a_wrong_idle_exit_is_named(value):
    done = subprocess.run([harness.TOOLJAILD, "--check", f"--idle-exit={value}"], text=True,
                          capture_output=True)
    assert done.returncode == 1 and "--idle-exit takes 1 to 86400" in done.stderr
