"""Single calls of a rootless supervisor that has no cgroup: pid 1 stands in for one."""

import os
import re
import signal
import subprocess
import time

import pytest

import harness
import network
import no_cgroup
import rootless
from harness import MIB, SECOND, USER, output, wait_until
from mcp_client import Rig
from no_cgroup import SPIN, burn, cpu_seconds, named
from sessions_support import Session
from stages_support import CLEAN, Stage

jails = no_cgroup.jails
DEAF = "trap '' TERM; setsid sleep 601 & (sleep 601 &); echo up; sleep 601"


def test_the_receipt_says_what_holds_the_limits(jails):
    receipt = jails.sh("grep ^0:: /proc/self/cgroup")
    assert output(receipt) == "0::/\n"
    assert receipt["enforced"].items() >= {
        "memory": "watchdog", "tasks": "rlimit", "cpu": "none", "identity": "caller"}.items()
    assert 0 < cpu_seconds(receipt["usage"]) < 1
    assert not jails.cgroup.exists()


def test_the_cgroups_below_the_supervisors_are_covered(jails):
    other = harness.cgroup_of() / f"test-other-{os.getpid()}"
    other.mkdir()
    try:
        subprocess.run([*rootless.AS_USER, "cat", other / "cpu.stat"], check=True)
        script = 'cd /sys/fs/cgroup; ls cpu.stat "$1"/cpu.stat'
        assert jails.sh(script, other.name, tenant="covered")["stdout"]["text"] == "cpu.stat\n"
    finally:
        other.rmdir()


def test_root_still_needs_a_cgroup_tree_and_a_user_does_not(workspace):
    hidden = harness.with_mounts("mount -t tmpfs none /sys/fs/cgroup")
    with pytest.raises(AssertionError, match="no cgroup v2 tree is mounted"):
        harness.RootSupervisor(wrapper=hidden)
    command = [*hidden, *rootless.AS_USER, rootless.prefix() / "bin/tooljail", "run", "echo", "ran"]
    assert subprocess.check_output(command, cwd=harness.give(workspace, USER), text=True,
                                   env={"HOME": str(workspace.parent / "home")}) == "ran\n"


def test_a_cgroup_that_the_user_may_write_to_is_used():
    own = harness.cgroup_of() / f"test-{os.getpid()}"
    own.mkdir()
    try:
        enter = ["sh", "-ec", 'echo $$ >"$0"/cgroup.procs; exec "$@"', harness.give(own, USER)]
        with rootless.Supervisor(wrapper=enter) as supervisor:
            assert supervisor.run(["true"])["outcome"] == "exited" and supervisor.cgroup.exists()
            with Session(supervisor) as session:
                assert session.out("grep ^0:: /proc/self/cgroup").startswith("0::/job-")
    finally:
        own.rmdir()  # which fails if the supervisor has left anything there


@pytest.mark.parametrize("outcome", ["timeout", "canceled"])
def test_all_that_ignores_sigterm_is_killed_after_the_grace(jails, outcome):
    limits = {"graceUsec": 1000, "timeoutUsec": SECOND * (1 if outcome == "timeout" else 600)}
    with jails.start(["sh", "-c", DEAF], limits=limits) as call:
        call.expect(b"up")
        if outcome == "canceled":
            wait_until(lambda: len(named(jails, "sleep", "601")) == 3, "all three")
            jails.call("Cancel", id=call.id)
        receipt = call.finish()
    assert (receipt["outcome"], receipt["signal"]) == (outcome, signal.SIGKILL)
    assert cpu_seconds(receipt["usage"]) > 0
    assert not named(jails, "sleep", "601")


def test_a_fatal_system_call_ends_the_call(jails):
    receipt = jails.run([*no_cgroup.PYTHON, "import _socket; _socket.socket()"], policy="strict")
    assert (receipt["outcome"], receipt["signal"]) == ("syscall", signal.SIGKILL)


def test_memory_and_tasks_are_held(jails, probes):
    def hog(*args, **limits):
        return jails.run([probes / "hog", *map(str, args)], read=[probes], limits=limits)

    assert output(hog("memory", 64, 0)) == "64\n"
    assert hog("memory", 64, 600, memoryBytes=32 * MIB)["outcome"] == "memory"
    assert output(hog("processes", 20, 0)) == "20\n"
    assert output(hog("processes", 20, 0, tasks=10)) == "9\n"


@pytest.mark.parametrize("how, count, seconds, least", [
    ("waited", 2, 0.2, 0.4), ("waited", 80, 0.005, 0.4), ("orphans", 2, 0.2, 0.39),
    ("orphans", 80, 0.005, 0.39), ("ignored", 2, 0.2, 0.2)])
def test_cpu_time_is_counted_once(jails, how, count, seconds, least):
    receipt = jails.run(burn(how, count, seconds))
    output(receipt)
    assert least <= cpu_seconds(receipt["usage"]) < 0.7


@pytest.mark.parametrize("argv", [["sh", "-c", f"sleep 0.3; {SPIN}"], burn("waited", 9999, 0.005),
                                  burn("ignored", 9999, 0.1)], ids=["own", "waited", "ignored"])
def test_cpu_time_is_limited(jails, argv):
    receipt = jails.run(argv, limits={"cpuTimeUsec": SECOND // 4})
    assert receipt["outcome"] == "cpu_time"
    assert 0.25 <= cpu_seconds(receipt["usage"]) < 0.5


def test_a_helper_may_finish_under_a_limit_of_cpu_time(jails):
    receipt = jails.sh(f"(timeout 0.1 sh -c '{SPIN}'; echo late) & :",
                       limits={"cpuTimeUsec": SECOND // 5})
    assert output(receipt) == "late\n"


def test_a_standby_jail_is_held_too(jails):
    def standbys():
        return re.findall(r'launches_total.*source="standby".*', jails.call("GetMetrics")["text"])

    def spin_in_a_standby():
        limits = {"cpuTimeUsec": 50_000}
        jails.run(["true"], limits=limits)  # a call that was ended leaves no standby
        time.sleep(0.05)
        before = standbys()
        assert jails.sh(SPIN, limits=limits)["outcome"] == "cpu_time"
        return standbys() != before

    wait_until(spin_in_a_standby, "a call to get a standby")


@pytest.mark.parametrize("rest, outcome", [
    ("", "exited"), ("sleep 601 >/dev/null 2>&1 &", "exited"), ("sleep 601", "timeout"),
    (DEAF, "timeout")], ids=["alone", "leftover", "terminated", "killed"])
def test_a_stage_is_counted_however_its_call_ends(jails, workspace, rest, outcome):
    stage = Stage(jails, workspace, USER)
    limits = {"timeoutUsec": SECOND // 2, "graceUsec": 1000} if outcome == "timeout" else {}
    receipt = stage.sh(f"echo new >file; {rest}", limits=limits)
    assert (receipt["outcome"], receipt["stage"]["added"]) == (outcome, 1)
    assert stage.commit() == CLEAN
    assert (workspace / "file").read_text() == "new\n"


def test_a_granted_host_is_reached(jails, scratch):
    with network.serving(network.Web(scratch)) as web:
        receipt = jails.run(["curl", "-sS", web.url(name=network.ADDRESS)],
                            allowHosts=[web.target(network.ADDRESS)])
    assert output(receipt) == "hello"
    wait_until(lambda: not network.proxies(jails), "the proxy to go")


def test_the_mcp_gateway_runs_its_server(jails, workspace):
    with Rig(jails, workspace) as rig:
        rootless.give_fixtures()
        client = rig.shell(executable=rootless.prefix() / "bin/tooljail", user=USER, group=USER,
                           extra_groups=[], env={"HOME": str(workspace.parent / "home")})
        result = client.call("run", command="echo ran")
        assert result["structuredContent"]["stdout"]["text"] == "ran\n"


def test_budgets_of_calls_are_held_and_the_others_are_said_not_to_be():
    config = {"budget": {"running": 1, "memory": "1G"}, "queueTimeout": "50ms"}
    with no_cgroup.start(config) as supervisor:
        assert any("is not held for memory" in warning
                   for warning in supervisor.run(["true"])["warnings"])
        with supervisor.start(["sleep", "601"]), pytest.raises(harness.Refused, match="Busy"):
            supervisor.run(["true"])
