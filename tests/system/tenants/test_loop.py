"""No tenant and no disk can hold the server's loop. tests/bench/bench_loop.py has the times."""

import array
import contextlib
import os
import resource
import select
import socket

import pytest

import harness
import tenants_support
from harness import MIB, USER, output, wait_until
from tenants_support import SLEEP, TRUE, logged, printed, refused, stalled_log, states

submit = tenants_support.submit


def test_unread_captures_are_charged_to_their_tenant_as_encoded(start_supervisor):
    supervisor = start_supervisor()
    before = supervisor.memory()
    request = {"argv": ["head", "-c", "2M", "/dev/zero"], "tenant": "greedy",
               "limits": {"outputBytes": 2 * MIB}}
    with contextlib.ExitStack() as stack:
        unread = [stack.enter_context(supervisor.connect()) for _ in range(30)]
        for connection in unread:
            connection.send("Run", request)
        for connection in unread:
            wait_until(lambda: select.select([connection.socket], [], [], 0)[0])
        assert supervisor.memory() - before < 256 * MIB or supervisor.is_sanitized()
        assert len(output(supervisor.sh("yes | head -c 1M", tenant="quiet"))) == MIB

        sizes = []
        for connection in unread:
            with contextlib.suppress(harness.Refused):
                sizes.append(len(harness.decode(connection.reply()["stdout"])))
        assert 64 * MIB < 6 * sum(sizes) < 140 * MIB  # a NUL takes six bytes in JSON
    assert not supervisor.run(**request)["stdout"]["truncated"]


def test_a_caller_with_all_its_connections_can_list_and_end_its_calls(start_supervisor):
    supervisor = start_supervisor()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as stack:
        call = stack.enter_context(supervisor.start(SLEEP))
        for _ in range(2047 + 40):
            stack.enter_context(supervisor.connect())
        with refused("Busy", "2048 connections", retry=True):
            supervisor.run(TRUE)
        assert call.id in printed(supervisor, "ps")
        printed(supervisor, "kill", call.id)
        assert call.finish()["outcome"] == "canceled"
        output(supervisor.run(TRUE, uid=USER))


def test_a_stalled_log_stops_no_timer_and_lets_no_tool_run_unlogged(start_supervisor, workspace):
    supervisor = start_supervisor({"launchTimeout": f"{round(2 * harness.SLOW)}s"})
    timed = supervisor.start(SLEEP, limits={"timeoutUsec": round(harness.SLOW * harness.SECOND)})
    [tool] = supervisor.processes()
    with stalled_log(supervisor):
        with refused("Unavailable", "the receipt log's disk did not answer", retry=True):
            supervisor.run(["touch", "ran"], workspace=workspace, id="late")
        wait_until(lambda: not harness.is_running(tool), "the timeout")
        assert timed.id in states(supervisor) and not (workspace / "ran").exists()
    assert timed.finish()["outcome"] == "timeout"
    output(supervisor.run(["touch", "ran"], workspace=workspace, id="late"))
    assert logged(supervisor) == [timed.id, "late"]


def test_a_refusal_waits_until_the_log_has_taken_the_call_back(start_supervisor, submit):
    supervisor = start_supervisor({"queueTimeout": f"{harness.SLOW:.0f}s"}, ["--max-running", 1])
    submit(supervisor, "running")
    waiting = submit(supervisor, "queued", TRUE)
    logged(supervisor)  # its beginning is written by now
    with stalled_log(supervisor):
        wait_until(lambda: states(supervisor)[waiting.id] == "stopping")
        assert not select.select([waiting.socket], [], [], 0)[0]
    with refused("Busy", retry=True):
        waiting.reply()


@pytest.mark.parametrize("method, field", [("GetReceipt", "id"), ("ReadReceipts", "cursor"),
                                           ("GetUsage", "tenant")])
def test_no_large_request_waits_for_the_log(start_supervisor, method, field):
    supervisor = start_supervisor()
    with stalled_log(supervisor), refused("InvalidRequest", "larger than 16 KiB"):
        supervisor.call(method, **{field: "x" * MIB})


def test_no_descriptor_is_dropped_with_an_out_of_band_byte(supervisor):
    """The kernel would close it inside the loop's read, and closing can block."""
    with supervisor.connect() as connection, open(os.devnull) as file:
        connection.socket.sendmsg([b" "], [(socket.SOL_SOCKET, socket.SCM_RIGHTS,
                                            array.array("i", [file.fileno()]))], socket.MSG_OOB)
        with refused("InvalidRequest", "not an anonymous pipe"):
            connection.call("List")


def test_no_callers_mounts_are_left_for_the_supervisor_to_take_down(supervisor):
    with supervisor.connect(USER, mounts="true") as connection:
        mounts = os.readlink(f"/proc/{connection.caller.pid}/ns/mnt")
        assert connection.start(SLEEP).id and mounts not in supervisor.descriptors()
        assert any(target.startswith("mnt:") for target in supervisor.descriptors())  # the view
