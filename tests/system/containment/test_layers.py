"""Each layer holds alone, and a layer that cannot be applied refuses the call."""

import os
import socket
import subprocess

import pytest

import harness
from harness import Refused, output, wait_until

# Takes a folder's descriptor from a socket, and tries the file "key" in it.
THROUGH_DESCRIPTOR = """
import errno, os, socket
server = socket.socket(socket.AF_UNIX)
server.bind("door")
server.listen()
open("ready", "w")
folder, = socket.recv_fds(server.accept()[0], 1, 1)[1]
for name, flags in ("key", os.O_RDONLY), ("key", os.O_WRONLY), ("new", os.O_CREAT | os.O_WRONLY):
    try:
        os.open(name, flags, dir_fd=folder)
        print("ok")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


@pytest.mark.parametrize("grant, results", [
    pytest.param(None, b"EACCES EACCES EACCES", marks=pytest.mark.guest),
    ("read", b"ok EACCES EACCES"), ("write", b"ok ok ok"),
])
def test_landlock_alone_keeps_a_key_outside_the_workspace(supervisor, scratch, workspace, grant,
                                                          results):
    """The tool is handed a descriptor from the host's own mounts, and permissions allow it all."""
    outside = scratch / "outside"
    outside.mkdir()
    (outside / "key").touch()
    subprocess.run(["chmod", "-R", "a+rwX", outside], check=True)
    with supervisor.start(["python3", "-ISc", THROUGH_DESCRIPTOR], workspace=workspace,
                          **({grant: [outside]} if grant else {})) as call:
        wait_until((workspace / "ready").exists)
        with socket.socket(socket.AF_UNIX) as door:
            door.connect(f"{workspace}/door")
            folder = os.open(outside, os.O_PATH)
            socket.send_fds(door, [b"x"], [folder])
            os.close(folder)
        call.finish()
    assert call.stdout.split() == results.split(), call.stderr


@pytest.mark.guest
def test_strict_ends_curl_with_159_and_names_socket(cli, supervisor, workspace, listener):
    curl = ["curl", "-sm1", "--noproxy", "*", "http://127.0.0.1:%d" % listener.getsockname()[1]]
    receipt = supervisor.run(curl, policy="strict")
    assert receipt["outcome"] == "syscall" and "socket" in receipt["message"]
    assert [(each["kind"], each["target"]) for each in receipt["denials"]] == [
        ("syscall", "socket")]
    assert cli("run", "--policy", "strict", "--", *curl, cwd=workspace).returncode == 159
    with pytest.raises(BlockingIOError):
        listener.accept()
    subprocess.run(curl)
    listener.accept()[0].close()


def test_forbidden_call_in_a_descendant_ends_the_whole_call(supervisor, probes):
    receipt = supervisor.sh('("$1" socket 2 1 0 &); sleep 600', probes / "attempt", read=[probes],
                            policy="strict")
    assert receipt["outcome"] == "syscall"


@pytest.mark.guest
def test_forbidden_call_fails_and_is_counted_under_the_default_policy(supervisor, probes,
                                                                      attempt_bare):
    receipt = supervisor.sh('for n in 1 2 3; do "$1" user-namespace; done', probes / "attempt",
                            read=[probes])
    assert output(receipt) == "EPERM\n" * 3
    assert receipt["denials"] == [{"kind": "syscall", "target": "unshare", "count": 3}]
    assert attempt_bare("user-namespace") == "ok"


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET | 1 << 32])
def test_high_bits_in_an_argument_do_not_slip_past_the_filter(supervisor, probes, attempt_bare,
                                                              family):
    number = {"x86_64": 41, "aarch64": 198}[os.uname().machine]
    action = ["syscall", str(number), str(family), "1", "0"]
    receipt = supervisor.run([probes / "attempt", *action], read=[probes], policy="strict")
    assert receipt["stdout"]["text"] != "ok\n"
    assert attempt_bare(*action) == "ok"


@pytest.mark.parametrize("number", [425, 435, 437], ids=["io_uring_setup", "clone3", "openat2"])
def test_calls_that_hide_their_arguments_seem_not_to_exist(attempt, attempt_bare, number):
    assert attempt("syscall", number, 0, 0, 0) == "ENOSYS"
    if attempt_bare("syscall", number, 0, 0, 0) == "ENOSYS":
        pytest.skip("this kernel lacks the call")


def test_tool_cannot_type_into_its_terminal(supervisor):
    script = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b'x')"
    receipt = supervisor.run(["python3", "-c", script], terminal={"rows": 24, "columns": 80})
    assert receipt["exitCode"] == 1
    assert receipt["denials"] == [{"kind": "syscall", "target": "ioctl", "count": 1}]


def test_flood_of_forbidden_calls_ends_with_a_small_receipt(supervisor):
    script = ("import ctypes; libc = ctypes.CDLL(None)\n"
              "print(sum(libc.unshare(0x10000000) == 0 for _ in range(50000)))")
    with supervisor.start(["python3", "-c", script]) as flood:
        assert output(supervisor.run(["echo", "served"])) == "served\n"
        denial, = flood.finish()["denials"]
    assert (denial["target"], flood.stdout) == ("unshare", b"0\n")


def runs_without(probes, workspace, name):
    try:
        supervisor = harness.Supervisor(wrapper=[probes / "without", name])
    except AssertionError as error:
        assert "tooljaild did not start:\n" in str(error) and "tooljaild: " in str(error)
        return False
    with supervisor:
        try:
            receipt = supervisor.run(["touch", "ran"], workspace=workspace)
            assert receipt["outcome"] in ("exited", "setup_failed")
        except Refused as refusal:
            assert refusal.name == "Unavailable"
    return (workspace / "ran").exists()


@pytest.mark.parametrize("name", [
    "landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self", "seccomp",
    "mount_setattr", "move_mount", "pivot_root", "setns", "setsid",
    *(pytest.param(name, marks=pytest.mark.needs_root)
      for name in ["clone3", "setgroups", "setresuid"]),
])
def test_no_tool_runs_when_a_layer_cannot_be_applied(probes, workspace, name):
    assert not runs_without(probes, workspace, name)


def test_tool_runs_when_an_unneeded_system_call_is_missing(probes, workspace):
    assert runs_without(probes, workspace, "acct")
