"""Limits that the cgroup v2 controllers hold, checked against the kernel's own counters."""

import os
import subprocess

import pytest

import harness
from harness import GIB, MIB, SECOND

pytestmark = pytest.mark.guest_only

# Takes argv[1] MiB, says so, and keeps them until its input ends.
HOLD = """
import sys
kept = [bytearray(1 << 20) for _ in range(int(sys.argv[1]))]
print("held", flush=True)
sys.stdin.read()
"""
SPIN = ["sh", "-c", "while :; do :; done"]
ONE_CPU = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
STREAM = {"stream": True}


def hold(mebibytes):
    return ["/usr/bin/python3", "-ISc", HOLD, str(mebibytes)]


def number(cgroup, name, key=None):
    words = (cgroup / name).read_text().split()
    return int(words[words.index(key) + 1] if key else words[0])


def cpu_used(cgroup):
    return number(cgroup, "cpu.stat", "usage_usec")


def leaf_of(supervisor, tenant):
    """The leaf of a tenant's only call."""
    leaf, = supervisor.leaves(tenant)
    return leaf


def finish(supervisor, call):
    supervisor.call("Input", id=call.id, close=True)
    return call.finish()


def cpu_ratio(first, second):
    """How the two cgroups share the next two seconds of CPU time that they get."""
    start = cpu_used(first), cpu_used(second)
    harness.wait_until(lambda: cpu_used(first) + cpu_used(second) - sum(start) > 2 * SECOND)
    return (cpu_used(first) - start[0]) / (cpu_used(second) - start[1])


@pytest.fixture
def swap():
    if "GUEST_SWAP" not in os.environ:
        pytest.skip("needs the swap device of a test guest")
    subprocess.run(["swapon", os.environ["GUEST_SWAP"]], check=True)
    yield
    subprocess.run(["swapoff", os.environ["GUEST_SWAP"]], check=True)


def test_strict_limits_are_written_to_the_leaf(supervisor):
    with supervisor.start(["cat"], policy="strict", tenant="written", stdin=STREAM) as call:
        leaf = leaf_of(supervisor, "written")
        expected = {"memory.max": GIB, "memory.high": 512 * MIB, "memory.swap.max": 0,
                    "memory.oom.group": 1, "pids.max": 64, "cpu.weight": 100}
        assert {name: number(leaf, name) for name in expected} == expected
        quota, period = map(int, (leaf / "cpu.max").read_text().split())
        assert quota / period == 1.5
        enforced = finish(supervisor, call)["enforced"]
    assert [enforced[key] for key in ("memory", "tasks", "cpu")] == ["cgroup"] * 3


def test_the_receipt_agrees_with_the_leaf(supervisor):
    argv = ["sh", "-c", 'for i in 1 2 3 4; do sleep 600 & done; exec "$@"', "sh", *hold(48)]
    with supervisor.start(argv, tenant="counted", stdin=STREAM) as call:
        call.expect(b"held")
        leaf = leaf_of(supervisor, "counted")
        memory, tasks, cpu = number(leaf, "memory.peak"), number(leaf, "pids.peak"), cpu_used(leaf)
        tenant = leaf.parent
        with supervisor.start(["cat"], tenant="counted", stdin=STREAM):  # keeps `tenant` there
            usage = finish(supervisor, call)["usage"]
            assert cpu <= usage["cpuUsec"] <= cpu_used(tenant)
    assert 48 * MIB < memory <= usage["memoryPeakBytes"] < memory + 4 * MIB
    assert usage["tasksPeak"] == tasks == 5
    assert usage["userUsec"] + usage["systemUsec"] == pytest.approx(usage["cpuUsec"], rel=0.01)


def test_memory_max_ends_the_whole_call(supervisor):
    argv = ["sh", "-c", '"$@"; echo survived', "sh", *hold(96)]
    control = supervisor.run(argv, limits={"memoryBytes": 192 * MIB})
    assert harness.output(control) == "held\nsurvived\n"

    receipt = supervisor.run(argv, limits={"memoryBytes": 64 * MIB})
    assert (receipt["outcome"], receipt["stdout"]["text"]) == ("memory", "")
    assert 60 * MIB < receipt["usage"]["memoryPeakBytes"] <= 65 * MIB


def test_swap_is_no_way_past_the_limit(supervisor, swap):
    control = subprocess.run(["systemd-run", "--quiet", "--scope", "-pMemoryMax=64M", *hold(96)],
                             stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert control.stdout == "held\n", control
    assert supervisor.run(hold(96), limits={"memoryBytes": 64 * MIB})["outcome"] == "memory"


def test_a_hog_under_strict_ends_as_memory_not_as_a_timeout(supervisor):
    receipt = supervisor.run(hold(2048), policy="strict", limits={"timeoutUsec": 60 * SECOND})
    assert receipt["outcome"] == "memory", receipt
    assert 1000 * MIB < receipt["usage"]["memoryPeakBytes"] <= GIB + MIB


def test_honest_work_above_memory_high_finishes(supervisor):
    receipt = supervisor.run(hold(700), policy="strict", limits={"timeoutUsec": 60 * SECOND})
    assert harness.output(receipt) == "held\n"
    assert receipt["usage"]["memoryPeakBytes"] > 700 * MIB


def test_page_cache_is_shown_apart(supervisor, workspace):
    writer = supervisor.sh("dd if=/dev/zero of=file bs=1M count=64", workspace=workspace)
    assert writer["exitCode"] == 0
    assert writer["usage"]["memoryPeakBytes"] > 64 * MIB
    assert writer["usage"]["pageCacheBytes"] > 60 * MIB
    assert writer["usage"]["residentPeakBytes"] < 16 * MIB

    holder = supervisor.run(hold(64))["usage"]
    assert holder["residentPeakBytes"] > 64 * MIB
    assert holder["pageCacheBytes"] < 16 * MIB


def test_a_file_larger_than_the_memory_limit_can_be_written(supervisor, workspace):
    receipt = supervisor.sh("dd if=/dev/zero of=file bs=1M count=96", workspace=workspace,
                            limits={"memoryBytes": 48 * MIB})
    assert (receipt["outcome"], receipt["exitCode"]) == ("exited", 0)


def test_pids_max_refuses_the_fork(supervisor):
    script = "for i in 1 2 3 4 5 6 7 8 9; do sleep 600 & done"
    control = supervisor.sh(script, limits={"tasks": 10})
    assert (control["exitCode"], control["usage"]["tasksPeak"], control["denials"]) == (0, 10, [])

    receipt = supervisor.sh(script, limits={"tasks": 9})
    assert "fork" in receipt["stderr"]["text"]
    assert receipt["usage"]["tasksPeak"] in (9, 10)  # Linux 6.1 counts the refused fork
    assert {"kind": "limit", "target": "tasks", "count": 1} in receipt["denials"]


def test_cpu_max_holds_the_rate(supervisor):
    receipt = supervisor.run(SPIN, limits={"cpuPercent": 10, "timeoutUsec": 2 * SECOND})
    usage = receipt["usage"]
    assert receipt["outcome"] == "timeout"
    assert usage["cpuUsec"] < 0.2 * usage["wallUsec"]
    assert usage["throttledUsec"] > 0

    control = supervisor.run(SPIN, limits={"timeoutUsec": SECOND // 2})
    assert control["usage"]["throttledUsec"] == 0


def test_cpu_weight_divides_a_processor(start_supervisor):
    supervisor = start_supervisor({"standby": "0s"}, wrapper=ONE_CPU)
    for weight in 25, 100:
        supervisor.start(SPIN, limits={"cpuWeight": weight})
    light, heavy = sorted(supervisor.leaves(), key=lambda leaf: number(leaf, "cpu.weight"))
    assert 3 < cpu_ratio(heavy, light) < 5


def test_a_cpu_hog_costs_only_its_own_tenant(start_supervisor):
    supervisor = start_supervisor(wrapper=ONE_CPU)
    for tenant in "quiet", "hog", "hog", "hog", "hog":
        supervisor.start(SPIN, tenant=tenant)
    quiet = leaf_of(supervisor, "quiet").parent
    assert 0.7 < cpu_ratio(quiet.with_name("tenant-hog"), quiet) < 1.4


def test_a_memory_hog_costs_only_its_own_tenant(start_supervisor):
    budget = {"memory": "128M"}
    supervisor = start_supervisor({"callers": [{"user": 0, "tenantBudget": budget}]})
    fields = {"stdin": STREAM, "limits": {"memoryBytes": 112 * MIB}}
    quiet = supervisor.start(hold(88), tenant="quiet", **fields)
    large = supervisor.start(hold(88), tenant="hog", **fields)
    quiet.expect(b"held")
    large.expect(b"held")

    # Within its own limit, but the tenant's two calls together are not.
    supervisor.run(hold(48), tenant="hog", limits=fields["limits"])
    assert large.finish()["outcome"] == "memory"
    receipt = finish(supervisor, quiet)
    assert (receipt["outcome"], receipt["exitCode"]) == ("exited", 0)


def test_tenant_budgets_are_written_to_the_tenants_cgroup(start_supervisor):
    budget = {"memory": "256M", "tasks": 40, "cpu": "50%", "weight": 300}
    supervisor = start_supervisor({"callers": [{"user": 0, "tenantBudget": budget}]})
    supervisor.start(["cat"], stdin=STREAM)
    tenant = leaf_of(supervisor, "default").parent
    assert [number(tenant, name) for name in ("memory.max", "pids.max", "cpu.weight")] == [
        256 * MIB, 40, 300]
    quota, period = map(int, (tenant / "cpu.max").read_text().split())
    assert quota / period == 0.5


def test_dying_memory_cgroups_stay_bounded(start_supervisor, workspace):
    """The page that each call writes pins its leaf and its tenant's cgroup."""
    supervisor = start_supervisor()
    script = "dd if=/dev/zero of=warm bs=1M count=64 conv=fsync && echo held && exec cat"
    supervisor.start(["sh", "-c", script], workspace=workspace, stdin=STREAM).expect(b"held")
    counts = []
    with supervisor.connect() as connection:
        for i in range(200):
            connection.run(["sh", "-c", f"echo >{i}"], workspace=workspace, tenant=f"t{i}")
            counts.append(number(supervisor.cgroup / "calls", "cgroup.stat",
                                 "nr_dying_descendants"))
    assert max(counts) > 200  # they do gather
    assert counts[-1] < 300
    assert number(leaf_of(supervisor, "default"), "memory.stat", "file") > 16 * MIB
