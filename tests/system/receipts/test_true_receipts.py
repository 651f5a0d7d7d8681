"""A receipt names what really happened, and says what could not be held."""

import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

import harness
from harness import MIB, SECOND, USER, output, wait_until
from tenants_support import SLEEP, TRUE, read_log, refused, states, submit  # noqa: F401

without_controllers = pytest.mark.skipif(
    harness.has_controllers(), reason="needs a host without the cgroup v2 controllers")


def test_setup_failed_means_that_nothing_ran(start_supervisor, workspace):
    """The launch timeout is swept across the moment at which the tool starts."""
    supervisor = start_supervisor()
    outcomes, timeout = {}, 1000.0
    for number in range(150):
        reloads = supervisor.log().count("reloaded")
        if number % 3 == 0:
            supervisor.write_config({"launchTimeout": f"{timeout:.0f}us", "standby": 0, "pool": 0})
            supervisor.reload()
            wait_until(lambda: supervisor.log().count("reloaded") > reloads, "the reload")
        outcome = supervisor.run(["mkdir", str(number)], workspace=workspace)["outcome"]
        outcomes[str(number)] = outcome
        timeout = timeout * 1.15 if outcome == "setup_failed" else max(timeout / 1.15, 1000)
    supervisor.stop()
    assert {"setup_failed", "exited"} <= set(outcomes.values())
    assert [name for name in os.listdir(workspace) if outcomes[name] == "setup_failed"] == []


def test_jail_that_dies_during_exec_is_not_said_to_have_run_nothing(start_supervisor, workspace):
    """A lease on the program holds the tool's process inside exec."""
    supervisor = start_supervisor({"pool": 0, "standby": 0})
    program = shutil.copy("/bin/true", workspace)
    with open(program) as file, supervisor.connect() as connection:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        connection.send("Run", {"argv": [program], "workspace": workspace})
        wait_until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        [worker] = supervisor.children()
        os.kill(worker, signal.SIGKILL)
        assert connection.reply()["outcome"] == "interrupted"


def test_cpu_time_holds_through_a_long_grace(supervisor):
    limits = {"cpuTimeUsec": SECOND // 5, "graceUsec": 30 * SECOND}
    deaf = supervisor.sh("trap '' TERM; while :; do :; done", limits=limits)
    assert (deaf["outcome"], deaf["signal"]) == ("cpu_time", 9)
    assert SECOND // 5 <= deaf["usage"]["cpuUsec"] < 3 * SECOND  # far from the grace's end
    polite = supervisor.sh("trap 'echo ended; exit' TERM; while :; do :; done", limits=limits)
    assert (polite["outcome"], polite["stdout"]["text"]) == ("cpu_time", "ended\n")


def test_cpu_time_holds_after_a_cancel(supervisor):
    argv = ["sh", "-c", "trap 'while :; do :; done' TERM; echo ready; sleep 600 & wait"]
    limits = {"cpuTimeUsec": SECOND // 5, "graceUsec": 30 * SECOND}
    with supervisor.start(argv, limits=limits) as call:
        call.expect(b"ready")
        supervisor.call("Cancel", id=call.id)
        receipt = call.finish()
    assert receipt["outcome"] == "canceled" and receipt["usage"]["cpuUsec"] < 3 * SECOND


def test_own_policy_is_told_from_the_installed_one(start_supervisor):
    supervisor = start_supervisor()
    supervisor.run(TRUE, policy="strict")
    for name in "strict", "mine":
        supervisor.run(TRUE, policyFiles=[{"name": name, "text": "{}"}])
    assert [(receipt["policy"], receipt["ownPolicy"]) for receipt in read_log(supervisor)[0]] == [
        ("strict", False), ("./strict", True), ("mine", True)]


def test_policy_that_extends_nothing_has_the_default_limits(supervisor):
    empty = supervisor.run(TRUE, policyFiles=[{"name": "empty", "text": "{}"}])
    assert empty["limits"] == supervisor.run(TRUE)["limits"]
    assert empty["limits"]["cpuWeight"] == 100


def test_queue_cannot_push_the_receipts_out_of_the_log(start_supervisor, submit):  # noqa: F811
    supervisor = start_supervisor({"logSize": "64K"}, args=["--max-running", 1])
    supervisor.run(TRUE, id="early")
    submit(supervisor, "running")
    labels = {str(number): "x" * 256 for number in range(32)}
    for _ in range(2):
        submit(supervisor, "queued", labels=labels)
    with refused("Busy", "logSize", retry=True):
        supervisor.run(TRUE, labels=labels)
    assert supervisor.call("GetReceipt", id="early")["receipt"]["outcome"] == "exited"


def test_cancel_names_its_cause(start_supervisor):
    supervisor = start_supervisor()
    with supervisor.start(SLEEP, uid=USER) as call:
        supervisor.call("Cancel", id=call.id, callerUid=USER)
        assert "by a Cancel from uid 0" in call.finish()["message"]
    supervisor.start(SLEEP).connection.close()
    receipt, = wait_until(lambda: read_log(supervisor)[0][1:])
    assert "its caller hung up" in receipt["message"]


def test_call_that_was_queued_at_a_crash_gets_a_receipt(start_supervisor, scratch,
                                                        submit):  # noqa: F811
    options = {"state_dir": scratch / "state", "args": ["--max-running", 1]}
    first = start_supervisor(**options)
    submit(first, "running", id="blocker")
    submit(first, "queued", id="had-its-turn")
    submit(first, "queued", id="waiting")
    first.call("Cancel", id="blocker")
    wait_until(lambda: states(first)["had-its-turn"] == "running")
    first.kill()

    second = start_supervisor(**options)
    receipts = read_log(second)[0]
    assert sorted((r["id"], r["outcome"], "the queue" in r["message"]) for r in receipts) == [
        ("blocker", "canceled", False), ("had-its-turn", "interrupted", False),
        ("waiting", "interrupted", True)]
    with refused("DuplicateId"):
        second.run(TRUE, id="waiting")


def refusals_for_lack(supervisor, pid, **fields):
    """Makes a call with each number of descriptors to spare in the process `pid`."""
    refusals = []
    for spare in range(1, 40):
        wait_until(lambda: f"/proc/{os.getpid()}" not in supervisor.descriptors()
                   and not supervisor.leaves() and not supervisor.children())
        free = sorted(set(range(1024)) - set(map(int, os.listdir(f"/proc/{pid}/fd"))))
        harness.limit_descriptors(pid, free[spare])
        try:
            receipt = supervisor.run(TRUE, **fields)
            assert re.search("exited with|out of descriptors|Too many open", receipt["message"])
        except harness.Refused as refusal:
            refusals.append(refusal)
        except ConnectionError:
            pass
    harness.limit_descriptors(pid, 1024)
    output(receipt)
    return refusals


@pytest.mark.parametrize("more", [{}, {"terminal": {"rows": 1, "columns": 1}},
                                  {"allowHosts": ["a.example.test"]}], ids=str)
def test_lack_of_descriptors_is_never_the_callers_fault(start_supervisor, workspace, more):
    supervisor = start_supervisor({"pool": 0, "standby": 0,
                                   "callers": [{"user": 0, "write": [workspace], "hosts": ["*"]}]})
    refusals = [refusal for pid in (supervisor.pid, supervisor.server())
                for refusal in refusals_for_lack(supervisor, pid, workspace=workspace, **more)]
    assert any("identify the caller" in refusal.message for refusal in refusals)
    assert {(refusal.name, refusal.retry) for refusal in refusals} <= {("Unavailable", True),
                                                                       ("Busy", True)}


def test_multipath_tcp_is_no_denial_and_other_sockets_name_their_family(supervisor):
    script = """if 1:
        import errno, socket, sys
        for arguments in sys.argv[1:]:
            try:
                socket.socket(*map(int, arguments.split()))
            except OSError as error:
                print(errno.errorcode[error.errno])"""
    multipath = supervisor.run(["python3", "-c", script, "2 1 262", "10 1 262"])
    assert (output(multipath), multipath["denials"]) == ("EPROTONOSUPPORT\n" * 2, [])
    vsock, packet = f"{socket.AF_VSOCK:d} 1 0", f"{socket.AF_PACKET:d} 3 0"
    others = supervisor.run(["python3", "-c", script, vsock, packet, vsock, "45 2 0"])
    assert [(d["target"], d["family"], d["count"]) for d in others["denials"]] == [
        ("socket", "AF_VSOCK", 2), ("socket", "AF_PACKET", 1), ("socket", "45", 1)]


def test_terminal_comes_with_a_term(supervisor):
    size, echo = {"rows": 24, "columns": 80}, ["sh", "-c", "printf %s $TERM ''"]
    assert output(supervisor.run(echo, terminal=size)) == "xterm-256color"
    assert output(supervisor.run(echo, terminal=size, env={"TERM": "dumb"})) == "dumb"
    assert output(supervisor.run(echo)) == ""


@without_controllers
def test_budget_that_is_not_held_is_named(start_supervisor, workspace):
    entry = {"user": 0, "tenantBudgets": {"small": {"memory": "256M"}, "few": {"running": 1}}}
    supervisor = start_supervisor({"callers": [entry]})
    assert supervisor.run(TRUE, tenant="few")["warnings"] == []
    warning, = supervisor.run(TRUE, tenant="small")["warnings"]
    assert warning.startswith("The tenant's budget is not held for memory")
    doctor = harness.cli("doctor", "--socket", supervisor.socket, "--tenant", "small",
                         cwd=workspace)
    assert warning in doctor.stdout

    check = subprocess.run([harness.TOOLJAILD, "--check", "--config", supervisor.config],
                           capture_output=True, text=True)
    assert check.returncode == 0
    for text in check.stderr, supervisor.log():
        assert 'budget of "small" in the entry for user 0 is not held for memory' in text

    host = start_supervisor({"budget": {"tasks": 500}})
    assert "host's budget is not held for tasks" in host.run(TRUE)["warnings"][0]


FILL_MEMFD = """
import ctypes, os, sys, time
assert ctypes.CDLL(None).prctl(4, 0, 0, 0, 0) == 0  # PR_SET_DUMPABLE
fd = os.memfd_create("hoard")
for _ in range(int(sys.argv[1])):
    os.write(fd, bytes(1 << 20))
time.sleep(float(sys.argv[2]))
"""


@pytest.mark.guest
def test_memfd_of_a_process_that_asks_to_be_undumpable_counts(supervisor):
    argv, limits = ["/usr/bin/python3", "-ISc", FILL_MEMFD], {"memoryBytes": 64 * MIB}
    output(supervisor.run([*argv, "8", "0.2"], limits=limits))
    assert supervisor.run([*argv, "128", "20"], limits=limits)["outcome"] == "memory"


@pytest.mark.guest
def test_asking_to_be_undumpable_is_ignored_only_under_the_watchdog(supervisor):
    script = "import ctypes; p = ctypes.CDLL(None).prctl; print(p(4, 0, 0, 0, 0), p(3, 0, 0, 0, 0))"
    receipt = supervisor.run(["/usr/bin/python3", "-ISc", script])
    expected = {"cgroup": "0 0\n", "watchdog": "0 1\n"}
    assert output(receipt) == expected[receipt["enforced"]["memory"]]


@without_controllers
def test_program_that_the_watchdog_cannot_look_into_ends_the_call(supervisor, workspace):
    program = shutil.copy("/bin/sleep", workspace)
    output(supervisor.run([program, "0.2"], workspace=workspace))
    os.chmod(program, 0o111)
    receipt = supervisor.run([program, "20"], workspace=workspace)
    assert receipt["outcome"] == "interrupted" and "readable" in receipt["message"]
