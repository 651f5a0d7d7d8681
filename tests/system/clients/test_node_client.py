"""Drives client/node/test against a real supervisor."""

import os
import subprocess

import pytest

import harness

TESTS = harness.SOURCE / "client/node/test"


@pytest.mark.parametrize("name", ["client", "session"])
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
        print(line, file=node.stdin, flush=True)

    supervisor = start()
    with subprocess.Popen(["timeout", str(harness.TIMEOUT), "node", TESTS / "each-line.js", socket,
                           workspace], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as node:
        send("echo before >> runs")
        assert node.stdout.readline() == "exited\n"
        supervisor.stop()
        send("echo while-away >> runs")
        supervisor = start()
        assert node.stdout.readline() == "exited\n"
        send("echo lost >> runs; sleep 600")
        harness.wait_until(lambda: "lost" in (workspace / "runs").read_text())
        supervisor.kill()
        start()
        assert node.stdout.readline() == "ConnectionLost\n"
        send("echo after >> runs")
        assert node.stdout.readline() == "exited\n"
    assert node.returncode == 0  # an idle connection did not keep it alive
    assert (workspace / "runs").read_text().split() == ["before", "while-away", "lost", "after"]
