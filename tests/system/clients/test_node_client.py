"""Drives client/node/test against a real supervisor."""

import os
import subprocess

import pytest

import harness
from clients_support import node

TESTS = harness.SOURCE / "client/node/test"


@pytest.mark.parametrize("name", ["client", "session", "stage"])
def test_suite(name, supervisor, workspace):
    env = {**os.environ, "TOOLJAIL_SOCKET": str(supervisor.socket),
           "TOOLJAIL_TEST_WORKSPACE": str(workspace)}
    result = subprocess.run(["node", TESTS / f"{name}.test.js"], env=env, text=True,
                            capture_output=True, timeout=2 * harness.TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "fail 0" in result.stdout and "pass 0" not in result.stdout


def test_restarts_never_run_a_call_twice(start_supervisor, scratch, workspace):
    socket = scratch / "socket"

    def start():
        socket.unlink(missing_ok=True)
        started = start_supervisor()
        socket.symlink_to(started.socket)
        return started

    def send(line):
        print(line, file=host.stdin, flush=True)

    supervisor = start()
    with subprocess.Popen(["timeout", str(harness.TIMEOUT), "node", TESTS / "each-line.js", socket,
                           workspace], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as host:
        send("echo before >> runs")
        assert host.stdout.readline() == "exited\n"
        supervisor.stop()
        send("echo while-away >> runs")
        supervisor = start()
        assert host.stdout.readline() == "exited\n"
        send("echo lost >> runs; sleep 600")
        harness.wait_until(lambda: "lost" in (workspace / "runs").read_text())
        supervisor.kill()
        start()
        assert host.stdout.readline() == "ConnectionLost\n"
        send("echo after >> runs")
        assert host.stdout.readline() == "exited\n"
    assert host.returncode == 0  # an idle connection did not keep it alive
    assert (workspace / "runs").read_text().split() == ["before", "while-away", "lost", "after"]


def test_a_session_is_used_across_a_crash(start_supervisor):
    supervisor = start_supervisor()
    assert node(supervisor.socket, """
        const session = await client.session();
        await session.sh("cd /tmp; mkfifo go; echo before >> runs");
        const call = await session.stream({ script: "echo lost >> runs; echo up; cat go" });
        await call.read();
        await session.run(["true"]); // which leaves an idle connection
        process.kill(Number(args[0]), "SIGKILL");
        const lost = await call.wait().catch((error) => error);
        await session.sh("echo after >> runs; echo on > go");
        console.log(lost.name, (await session.attach(lost.id).wait()).ok);
        console.log(await session.files.readText("/tmp/runs"));
        await session.close();""", str(supervisor.server())).split() == [
            "ConnectionLost", "true", "before", "lost", "after"]
