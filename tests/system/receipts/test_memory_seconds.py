"""Memory integrated over time, under the memory controller or the watchdog.

A lower bound is the time for which the test has seen memory held, and an upper one the time for
which it can have been, so a slow host fails neither.
"""

import os
import signal
import time

import pytest

import harness
from harness import MIB, SECOND, output, wait_until
from sessions_support import Session, crash_server, init_of, receipt_of

HELD = 64 * MIB
SLACK = 8 * MIB  # programs, stacks and page tables
STORE = f"head -c {HELD} /dev/zero > /tmp/held"


def used(described):
    return described["usage"]["memoryByteSeconds"]


def at_most(receipt, level):
    return level * (receipt["usage"]["wallUsec"] / SECOND + 0.1 * harness.SLOW)


def test_a_call_has_what_it_held_for_as_long_as_it_did(supervisor, probes):
    receipt = supervisor.run([probes / "hog", "memory", "64", "2"], read=[probes])
    assert 1.5 * HELD < used(receipt) < at_most(receipt, HELD + SLACK)
    assert supervisor.call("GetReceipt", id=receipt["id"])["receipt"]["usage"] == receipt["usage"]


def test_it_is_neither_the_peak_nor_the_page_cache(supervisor, workspace):
    script = f"{STORE}; cp /tmp/held cached; rm /tmp/held; date +%s.%N; sleep 1; date +%s.%N"
    receipt = supervisor.sh(script, workspace=workspace)
    freed, end = map(float, output(receipt).split())
    assert 0 < used(receipt) < at_most(receipt, HELD + SLACK) - HELD * (end - freed) / 2


def test_a_short_call_has_a_figure_and_one_that_never_ran_has_none(supervisor):
    receipt = supervisor.run(["true"])
    assert 0 <= used(receipt) < at_most(receipt, SLACK)
    assert used(supervisor.run(["/no/such/program"])) is None


@pytest.mark.guest
def test_a_call_that_overruns_its_memory_keeps_its_figure(supervisor):
    receipt = supervisor.sh(f"{STORE}; sleep 2; exec tail /dev/zero",
                            limits={"memoryBytes": 2 * HELD})
    assert receipt["outcome"] == "memory"
    assert HELD < used(receipt) < at_most(receipt, 16 * HELD)


def test_a_call_whose_pid_1_is_killed_keeps_its_figure(start_supervisor):
    supervisor = start_supervisor({"standby": 0, "pool": 0})
    with supervisor.start(["sh", "-c", f"{STORE}; sleep 2; exec sleep 600"], id="held"):
        wait_until(lambda: ["sleep", "600"] in (harness.command_line(pid)[:2]
                                                for pid in supervisor.processes()))
        os.kill(init_of(supervisor), signal.SIGKILL)
        receipt = receipt_of(supervisor, "held")
    assert HELD < used(receipt) < at_most(receipt, HELD + SLACK)


def test_a_session_and_its_commands_count_it_once(start_supervisor, probes):
    supervisor = start_supervisor()
    began = time.monotonic()
    session = Session(supervisor, read=[probes])
    call = session.detach(f"exec {probes}/hog memory 64 600")
    wait_until(lambda: used(session.listed()) > HELD)
    crash_server(supervisor)
    wait_until(lambda: (used(session.listed()) or 0) > 1.5 * HELD)
    supervisor.call("Cancel", id=call)
    command = receipt_of(supervisor, call)
    whole = used(session.listed())
    own = session.close()
    lifetime = time.monotonic() - began
    assert HELD < used(command) < (HELD + SLACK) * lifetime and used(own) < SLACK * lifetime
    assert whole - MIB <= used(command) + used(own) < whole + SLACK * lifetime
    [row] = supervisor.call("GetUsage")["tenants"]
    assert row["memoryByteSeconds"] == used(command) + used(own)
    series = [line for line in supervisor.call("GetMetrics")["text"].splitlines()
              if line.startswith("tooljail_tenant_memory_byte_seconds_total")]
    assert [int(line.split()[1]) for line in series] == [row["memoryByteSeconds"]]


def test_what_a_command_leaves_running_is_the_sessions(supervisor, probes):
    with Session(supervisor, read=[probes]) as session:
        command = session.sh(f"{probes}/hog memory 64 600 &")
        wait_until(lambda: used(session.listed()) > used(command) + HELD / 2)
        assert used(session.close()) > HELD / 4


def test_a_session_at_rest_counts_its_files_and_is_not_woken(start_supervisor):
    supervisor = start_supervisor({"standby": 0, "pool": 0})
    began = time.monotonic()
    session = Session(supervisor)
    session.call("WriteFile", path="/tmp/held", text="x" * (4 * MIB))
    init = init_of(supervisor)

    def rests():
        before = harness.status(init)["voluntary_ctxt_switches"], used(session.listed())
        time.sleep(0.5)
        return (harness.status(init)["voluntary_ctxt_switches"] == before[0]
                and used(session.listed()) >= before[1] + 1.8 * MIB)

    wait_until(rests, "pid 1 to rest while the figure grows")
    assert 1.8 * MIB < used(session.close()) < (4 * MIB + SLACK) * (time.monotonic() - began)
