"""No tenant and no disk can hold the server's loop. tests/bench/bench_tenants.py has the times."""

import contextlib
import ctypes
import os
import resource
import select

import harness
from harness import MIB, USER, output, wait_until
from tenants_support import SLEEP, TRUE, logged, printed, refused, states

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WALL = 17, 0x4206, 0x4207, 0x40000000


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


@contextlib.contextmanager
def stalled_log(supervisor):
    """Stops the thread that writes the log, as a disk that hangs would."""
    def ptrace(request):
        assert ctypes.CDLL(None).ptrace(request, thread, None, None) == 0

    thread = int(os.listdir(f"/proc/{supervisor.server()}/task")[1])
    ptrace(PTRACE_SEIZE)
    ptrace(PTRACE_INTERRUPT)
    os.waitpid(thread, WALL)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH)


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
