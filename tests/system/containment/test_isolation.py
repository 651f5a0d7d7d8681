"""A call cannot see, signal or reach another call, the supervisor or a service of the host."""

import errno
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from harness import USER, Refused, give, output, status, wait_until

NAMESPACES = ["mnt", "pid", "net", "ipc", "uts", "cgroup"]


def namespaces(pid):
    return {os.readlink(f"/proc/{pid}/ns/{name}") for name in NAMESPACES}


@pytest.mark.guest
def test_calls_share_no_namespace_with_each_other_or_the_host(supervisor):
    with supervisor.start(["sleep", "600"], tenant="twins"):
        with supervisor.start(["sleep", "600"], tenant="twins"):
            pids = [*supervisor.processes("twins"), supervisor.pid]
            assert len(set().union(*map(namespaces, pids))) == 3 * len(NAMESPACES)


def test_call_sees_only_its_own_processes(supervisor):
    with supervisor.start(["sleep", "600"]):
        seen = output(supervisor.sh("cd /proc; echo $$ [0-9]*")).split()
    assert set(seen) - {"1"} == {seen[0]}


def test_other_calls_and_the_supervisor_cannot_be_signalled(supervisor, attempt, attempt_bare):
    with supervisor.start(["sleep", "600"], tenant="target"):
        for pid in [*supervisor.processes("target"), supervisor.pid]:
            assert attempt("signal", pid) == "ESRCH"
            assert attempt_bare("signal", pid) == "ok"


@pytest.mark.parametrize("action", [("trace", 1), ("read", "/proc/1/mem"),
                                    ("read", "/proc/1/environ"), ("read", "/proc/1/exe"),
                                    ("read", "/proc/1/fd"), ("read", "/proc/1/root")], ids=str)
def test_init_cannot_be_traced_or_read(attempt, action):
    assert attempt(*action) in ("EPERM", "EACCES", "ENOENT")
    if action[0] == "read":
        assert attempt("read", action[1].replace("/1/", "/self/")) == "ok"


def test_signals_to_init_change_nothing(supervisor):
    script = "for s in TERM INT HUP USR1 USR2 CHLD STOP KILL; do kill -$s 1; done; sleep 0.1"
    assert output(supervisor.sh(f"{script}; echo alive")) == "alive\n"


def test_supervisors_environment_and_descriptors_stay_out(start_supervisor, scratch):
    supervisor = start_supervisor(env={**os.environ, "TOKEN": "hunter2"},
                                  wrapper=["sh", "-c", f'exec "$@" 9<{scratch}', "sh"])
    text = supervisor.sh("cat /proc/*/environ /proc/*/cmdline; ls -l /proc/$$/fd")["stdout"]["text"]
    assert "PATH=" in text and "pipe:" in text
    assert "hunter2" not in text and str(scratch) not in text


def test_requests_environment_reaches_only_the_tool(supervisor):
    receipt = supervisor.run(["true"], env={"LD_PRELOAD": "/missing.so"})
    assert receipt["stderr"]["text"].count("/missing.so") == 1
    assert "/missing.so" not in supervisor.log()


@pytest.mark.parametrize("policy", [pytest.param("workspace", marks=pytest.mark.guest), "readonly"])
def test_hosts_loopback_is_out_of_reach(attempt, attempt_bare, listener, policy):
    port = listener.getsockname()[1]
    assert attempt("tcp", port, policy=policy) == "ECONNREFUSED"
    assert attempt_bare("tcp", port) == "ok"


@pytest.mark.parametrize("policy", ["workspace", "strict"])
def test_no_interface_but_loopback_is_up(supervisor, policy):
    routes = output(supervisor.run(["cat", "/proc/net/route"], policy=policy)).splitlines()
    assert routes[1:] == []


@pytest.mark.guest
@pytest.mark.parametrize("kind", ["abstract", "path"])
def test_hosts_unix_socket_is_out_of_reach(attempt, attempt_bare, scratch, workspace, kind):
    name = f"@{scratch}" if kind == "abstract" else f"{scratch}/service"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name.replace("@", "\0"))
        server.listen()
        if kind == "path":
            os.chmod(name, 0o666)
        assert attempt("unix", name, workspace=workspace) in ("ECONNREFUSED", "ENOENT")
        assert attempt_bare("unix", name, uid=USER) == "ok"


def test_hosts_socket_inside_a_grant_is_reachable_only_below_landlock_9(supervisor, attempt,
                                                                        workspace):
    abi = supervisor.run(["true"])["enforced"]["landlockAbi"]
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{workspace}/service")
        server.listen()
        assert attempt("unix", "service", workspace=workspace) == ("EACCES" if abi >= 9 else "ok")


@pytest.mark.guest
@pytest.mark.needs_root
def test_jail_that_is_given_the_control_socket_is_not_served(supervisor, workspace):
    os.link(supervisor.socket, workspace / "control")
    script = """
import contextlib, socket, sys
s = socket.socket(socket.AF_UNIX)
if error := s.connect_ex("control"):
    sys.exit(error)
with contextlib.suppress(BrokenPipeError):  # a refusal can come before the request
    s.send(b'{"method": "io.tooljail.Supervisor.List"}\\0')
print(s.recv(9999).decode().rstrip("\\0"))
"""
    argv = ["/usr/bin/python3", "-ISc", script]
    receipt = supervisor.run(argv, workspace=workspace)
    if receipt["enforced"]["landlockAbi"] >= 9:
        assert receipt["exitCode"] == errno.EACCES
    else:
        reply = json.loads(output(receipt))
        assert "error" in reply and "inside a jail cannot make calls" in str(reply["parameters"])
    assert "calls" in json.loads(subprocess.check_output(argv, cwd=workspace))["parameters"]


@pytest.mark.needs_root
def test_process_in_a_calls_cgroup_is_not_served_even_as_root(supervisor):
    """The supervisor's own check, with no Landlock in the way."""
    with supervisor.start(["sleep", "600"], tenant="inside"):
        leaf, = supervisor.leaves("inside")
        with supervisor.connect(mounts=f"echo $$ >{leaf}/cgroup.procs") as connection:
            with pytest.raises((Refused, ConnectionError)):
                connection.call("List")
    with supervisor.connect(mounts="true") as connection:
        assert "calls" in connection.call("List")


def test_another_calls_servers_are_out_of_reach(supervisor, probes):
    serve = ("import socket as S, subprocess, sys, time; t = S.create_server(('127.0.0.1', 8080));"
             "u = S.socket(S.AF_UNIX); u.bind('\\0own'); u.listen();"
             "subprocess.run(sys.argv[1:]); time.sleep(600)")
    reach = ["sh", "-c", '"$0" tcp 8080; "$0" unix @own', probes / "attempt"]
    with supervisor.start(["python3", "-c", serve, *reach], read=[probes]) as server:
        server.expect(b"ok\nok\n")
        assert output(supervisor.run(reach, read=[probes])).split() == ["ECONNREFUSED"] * 2


def test_nothing_left_in_a_jail_is_seen_by_another_then_or_later(supervisor):
    look = "find /tmp /var/tmp /dev/shm ~ -name left; tail -qn+2 /proc/sysvipc/*; ls /dev/pts"
    leave = "for d in /tmp /var/tmp /dev/shm ~; do touch $d/left; done; ipcmk -Q >/dev/null"
    with supervisor.start(["sh", "-c", f"{leave}; exec 3</dev/ptmx; {look}; sleep 600"]) as call:
        call.expect(b"ptmx")
        assert len(call.stdout.splitlines()) == 7
        assert output(supervisor.sh(look)) == "ptmx\n"
    for _ in range(3):
        assert output(supervisor.sh(f"{look}; {leave}")) == "ptmx\n"


@pytest.mark.needs_root
def test_own_cgroup_is_the_only_one_seen_and_is_read_only(supervisor, attempt):
    script = "grep ^0:: /proc/self/cgroup; find /sys/fs/cgroup -type d"
    assert output(supervisor.sh(script)) == "0::/\n/sys/fs/cgroup\n"
    assert attempt("read", "/sys/fs/cgroup/cgroup.procs") == "ok"
    assert attempt("open", "/sys/fs/cgroup/cgroup.procs", os.O_WRONLY, 0) in ("EROFS", "EACCES")


@pytest.mark.guest
@pytest.mark.needs_root
def test_tool_does_not_inherit_protection_from_the_oom_killer(start_supervisor):
    if not int(status("self")["CapEff"], 16) >> 24 & 1:
        pytest.skip("needs CAP_SYS_RESOURCE")
    supervisor = start_supervisor(wrapper=["choom", "-n", "-1000", "--"])
    script = "echo -1000 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj"
    assert int(output(supervisor.sh(script))) >= 0


def test_crash_leaves_no_core_file(supervisor, workspace):
    receipt = supervisor.sh("ulimit -c unlimited; kill -SEGV $$", workspace=workspace)
    assert (receipt["signal"], os.listdir(workspace)) == (11, [])


@pytest.mark.skipif("TOOLJAIL_GUEST" not in os.environ, reason="changes kernel.core_pattern")
@pytest.mark.guest_only
@pytest.mark.parametrize("limit", ["unlimited", "0"])
@pytest.mark.needs_root
def test_crash_never_starts_the_core_helper_of_the_host(start_supervisor, tmp_path, limit):
    supervisor = start_supervisor(wrapper=["prlimit", f"--core={limit}", "--"])
    pattern = Path("/proc/sys/kernel/core_pattern")
    before = pattern.read_text()
    pattern.write_text(f"|/usr/bin/touch {tmp_path}/signal-%s")
    try:
        assert supervisor.sh("ulimit -c 0 && kill -ABRT $$")["signal"] == 6
        subprocess.run(["sh", "-c", "ulimit -c 0 && kill -SEGV $$"])
        wait_until((tmp_path / "signal-11").exists)
        assert not (tmp_path / "signal-6").exists()
    finally:
        pattern.write_text(before)


def test_workspace_is_shared_with_the_host_as_it_changes(supervisor, workspace):
    script = "touch ping; until [ -e pong ]; do sleep 0.01; done"
    with supervisor.start(["sh", "-c", script], workspace=give(workspace, USER), uid=USER) as call:
        wait_until((workspace / "ping").exists)
        (workspace / "pong").touch()
        assert call.finish()["exitCode"] == 0


QUEUE = """if True:
    import ctypes, os, sys
    libc, text = ctypes.CDLL(None), ctypes.create_string_buffer(8192)
    queue = libc.mq_open(b"/q", os.O_RDWR | os.O_NONBLOCK | os.O_CREAT, 0o600, None)
    libc.mq_receive(queue, text, 8192, None)
    print(text.value, libc.mq_send(queue, b"kept", 4, 0), *os.listdir("/dev/mqueue"))"""


@pytest.mark.guest
def test_message_queues_work_and_are_the_jails_own(supervisor):
    twice = output(supervisor.sh('python3 -c "$1"; python3 -c "$1"', QUEUE))
    assert twice == "b'' 0 q\nb'kept' 0 q\n"
    assert output(supervisor.run(["python3", "-c", QUEUE])) == "b'' 0 q\n"
