"""Many idle calls or sessions at once: their memory, and what they do to the next launch."""

import contextlib
import itertools
import os
import resource
import statistics
import subprocess
import time
from pathlib import Path

from measure import (TRUE, Driver, at_most, call, harness, interleave, latency, main, p50,
                     verdict)

from sessions_support import Session

SLEEP = ["sleep", "3600"]
CROWD = 5000
CONFIG = {"budget": {"running": CROWD + 100, "sessions": CROWD + 100}}
TENANTS = 50
CALLS_A_UID = 2000  # each has a connection, and a uid may have 2,048
SPARE_DESCRIPTORS = 400
LAUNCH_PAUSE_USEC = 10_000
# The whole host's, because most of a jail is kernel memory that no process is charged for.
COUNTERS = ["AnonPages", "Shmem", "Slab", "PageTables", "Percpu", "KernelStack"]
SETTLE_SECONDS = 1
STANDBY_SECONDS = 5  # until a session has given up the process that it forked ahead


def used_kib():
    time.sleep(SETTLE_SECONDS)
    lines = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(lines[counter].split()[0]) for counter in COUNTERS)


def bare_kib(count):
    with contextlib.ExitStack() as stack:
        before = used_kib()
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen(SLEEP)).kill)
        return (used_kib() - before) / count


def live_call(supervisor, workspace, number):
    os.seteuid(0 if number < CALLS_A_UID else harness.USER + number // CALLS_A_UID)
    try:
        return supervisor.start(SLEEP, workspace=workspace, tenant=f"t{number % TENANTS}",
                                limits={"timeoutUsec": -1})
    finally:
        os.seteuid(0)


def used_session(supervisor, workspace, number):
    session = Session(supervisor, workspace=workspace, tenant=f"t{number % TENANTS}")
    session.out("true")
    return session


def idle(supervisor, workspaces, quick):
    count, rounds, same = 50 if quick else 1000, 10 if quick else 60, next(workspaces)
    contenders = {"repeat call": lambda: call(supervisor, TRUE, workspace=same),
                  "first call": lambda: call(supervisor, TRUE, workspace=next(workspaces))}
    empty = interleave(contenders, rounds // 2)
    folders = [next(workspaces) for _ in range(count)]
    with contextlib.ExitStack() as stack:
        before = used_kib()
        for number, folder in enumerate(folders):
            stack.enter_context(live_call(supervisor, folder, number))
        each = (used_kib() - before) / count
        crowded = interleave(contenders, rounds)
        assert len(supervisor.call("List")["calls"]) == count
    harness.wait_until(lambda: not supervisor.call("List")["calls"])
    time.sleep(3 * SETTLE_SECONDS)
    for name, samples in interleave(contenders, rounds // 2).items():
        empty[name] += samples
    yield ["memory of a bare `sleep`", f"{bare_kib(count):.0f} KiB"]
    yield [f"memory of each of {count:,} jailed ones", f"{each:.0f} KiB", "", "under 1 MiB",
           verdict(each < 1024, f"{each / 1024:.2f} MiB")]
    for name in contenders:
        yield latency(f"{name}, empty host", empty[name])
        yield latency(f"{name}, beside {count:,}", crowded[name]) + at_most(
            1.5, p50(crowded[name]) / p50(empty[name]), "empty")


@contextlib.contextmanager
def metered_supervisor():
    """A supervisor in a cgroup of its own, which also counts a worker's time before it has a leaf.
    Gives that cgroup too."""
    cgroup = harness.cgroup_of() / f"bench-{os.getpid()}"
    cgroup.mkdir()
    try:
        with harness.Supervisor(CONFIG, wrapper=[
                "sh", "-ec", 'echo $$ >"$0"; exec "$@"', cgroup / "cgroup.procs"]) as supervisor:
            yield supervisor, cgroup
    finally:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


def cgroup_usec(cgroup):
    return int((cgroup / "cpu.stat").read_text().split()[1])


def kernel_usec():
    """How long each kernel thread has run."""
    times = {}
    for pid in Path("/proc/2/task/2/children").read_text().split():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            times[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) // 1000
    return times


def spent(cgroup, work):
    """The CPU time of the cgroup and of kernel threads during `work`, and its seconds. Those are
    whole ones, because without the memory controller each idle jail wakes once a second."""
    kernel, ours, start = kernel_usec(), cgroup_usec(cgroup), time.monotonic()
    work()
    time.sleep(SETTLE_SECONDS / 2)  # the kernel frees a jail after its receipt
    time.sleep(-(time.monotonic() - start) % 1)
    seconds, ours = time.monotonic() - start, cgroup_usec(cgroup) - ours
    return ours + sum(usec - kernel.get(pid, 0) for pid, usec in kernel_usec().items()), seconds


def launch_cpu(supervisor, cgroup, workspaces, rounds, quick):
    """The CPU milliseconds of a launch in each round, from preparation to teardown, less what is
    used at rest in the same time."""
    count, same = 20 if quick else 80, next(workspaces)
    folders = {"repeat call": [[same] * count] * rounds,
               "first call": [[next(workspaces) for _ in range(count)] for _ in range(rounds)]}
    subprocess.run(["sync", "-f", same], check=True)  # or kernel threads would write them out
    samples = {name: [] for name in folders}
    with Driver() as driver:
        def launch(some):
            for folder in some:
                driver.start(call(supervisor, TRUE, workspace=folder), LAUNCH_PAUSE_USEC)
                driver.finish()

        for number in range(rounds):
            launch([same] * 3)  # leaves a standby, as each batch does
            time.sleep(SETTLE_SECONDS / 2)
            resting, rested = spent(cgroup, lambda: None)
            for name, batches in folders.items():
                usec, seconds = spent(cgroup, lambda: launch(batches[number]))
                samples[name].append((usec - resting * seconds / rested) / count / 1000)
    return samples


@contextlib.contextmanager
def crowd(supervisor, member, folders):
    """A member for each of `folders`, or as many as descriptors allow. Gives their number."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1] - SPARE_DESCRIPTORS
    pids, count = [supervisor.pid, supervisor.server()], 0
    with contextlib.ExitStack() as stack:
        for folder in folders:
            if count % 10 == 0 and any(len(os.listdir(f"/proc/{pid}/fd")) > limit for pid in pids):
                break
            stack.enter_context(member(supervisor, folder, count))
            count += 1
        yield count
        assert count in (len(supervisor.call("List")["calls"]),
                         len(supervisor.call("ListSessions")["sessions"]))
    harness.wait_until(lambda: len(supervisor.leaves()) < 10, timeout=10 * harness.TIMEOUT)
    time.sleep(3 * SETTLE_SECONDS)


def cpu(_, workspaces, quick):
    """The empty host is measured before and after each crowd."""
    size = 50 if quick else CROWD
    shared = [next(workspaces) for _ in range(size // 10)]  # one each would take minutes to copy
    folders = list(itertools.islice(itertools.cycle(shared), size))
    crowded_rounds, empty_rounds = (1, 1) if quick else (5, 2)
    with metered_supervisor() as (supervisor, cgroup):
        def measure(rounds):
            return launch_cpu(supervisor, cgroup, workspaces, rounds, quick)

        empty, crowded = measure(empty_rounds), {}
        for kind, member in [("live calls", live_call), ("sessions", used_session)]:
            with crowd(supervisor, member, folders) as count:
                time.sleep(STANDBY_SECONDS + SETTLE_SECONDS)
                crowded[f"{count:,} {kind}"] = measure(crowded_rounds)
            for name, samples in measure(empty_rounds).items():
                empty[name] += samples
    for name in empty:
        alone = statistics.median(empty[name])
        yield [f"CPU of a {name}, empty host", f"{alone:.2f} ms"]
        for others, samples in crowded.items():
            beside = statistics.median(samples[name])
            yield [f"CPU of a {name}, beside {others}", f"{beside:.2f} ms", "",
                   *at_most(1.2, beside / alone, "empty")]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    main(__doc__, ["measure", "p50, or mean memory", "p99", "target", "verdict"], [idle, cpu],
         CONFIG)
