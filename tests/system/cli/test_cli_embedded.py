"""With no supervisor to ask, root's command starts one for its own lifetime."""

import os
import signal
import socket
from pathlib import Path

import pytest

import harness
from cli_support import Caller
from mcp_client import Client


@pytest.fixture
def alone(scratch, workspace):
    return Caller("", scratch, workspace)


def supervisor_of(process):
    child, = [pid for pid in os.listdir("/proc") if pid.isdigit()
              and harness.status(pid).get("PPid") == str(process.pid)]
    return int(child)


@pytest.mark.guest
def test_the_call_is_jailed(alone, scratch):
    key = scratch / "key"
    key.write_text("secret")
    assert alone.output("--read", key, "cat", key) == "secret"
    done = alone.run("cat", key)
    assert (done.returncode, done.stdout) == (1, "")
    assert alone.receipt("true")["enforced"]["landlockAbi"] >= 2


def test_ctrl_c_reaches_the_tool_and_spares_the_supervisor(alone):
    text = "trap 'echo caught; exit 5' INT; echo ready; while :; do sleep 0.05; done"
    with alone.start("sh", "-c", text, start_new_session=True) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=harness.TIMEOUT) == ("caught\n", "")
        assert process.returncode == 5


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_command(alone, number):
    with alone.start("sh", "-c", "echo ready; exec sleep 600") as process:
        process.stdout.readline()
        pid = supervisor_of(process)
        own = harness.cgroup_of(pid)
        cgroup = own.parent if own.name == "supervisor" else own / f"tooljail-{pid}"
        assert (cgroup / "calls").is_dir()
        process.send_signal(number)
        process.communicate(timeout=harness.TIMEOUT)
    harness.wait_until(lambda: not harness.is_running(pid) and not cgroup.exists())


def test_a_named_socket_is_never_replaced_by_an_embedded_run(alone, scratch, workspace):
    alone.env["TOOLJAIL_SOCKET"] = str(scratch / "missing")
    assert alone.run("touch", "ran").returncode == 125
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize("owner", [0, harness.USER])
def test_only_root_can_answer_at_the_embedded_socket(alone, owner):
    with Client([alone.program, "mcp-shell"], cwd=alone.workspace, env=alone.env) as client, \
            socket.socket(socket.AF_UNIX) as successor:
        client.initialize()
        parent = client.process.pid
        pid = int(Path(f"/proc/{parent}/task/{parent}/children").read_text().split()[0])
        held = {os.path.realpath(fd).split("/")[-1] for fd in Path(f"/proc/{pid}/fd").iterdir()}
        rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
        name, = {row[7] for row in rows if len(row) == 8 and f"socket:[{row[6]}]" in held
                 and row[7].startswith("@")}
        os.kill(pid, signal.SIGTERM)
        harness.wait_until(lambda: harness.status(pid)["State"].startswith("Z"))

        successor.bind("\0" + name[1:])
        os.seteuid(owner)
        try:
            successor.listen()
        finally:
            os.seteuid(0)
        successor.settimeout(harness.TIMEOUT)
        client.start_call("run", command="true")
        with successor.accept()[0] as connection:
            assert bool(connection.recv(1)) == (owner == 0)
