"""Many idle calls at once: their memory, and what they do to the next launch."""

import contextlib
import resource
import subprocess
import time
from pathlib import Path

from measure import TRUE, at_most, call, harness, interleave, main, p50, spread, verdict

SLEEP = ["sleep", "600"]
# The whole host's, because most of a jail is kernel memory that no process is charged for.
COUNTERS = ["AnonPages", "Shmem", "Slab", "PageTables", "Percpu", "KernelStack"]
SETTLE_SECONDS = 1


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


def idle(supervisor, workspaces, quick):
    count, rounds, same = 50 if quick else 1000, 10 if quick else 60, next(workspaces)
    contenders = {"repeat call": lambda: call(supervisor, TRUE, workspace=same),
                  "first call": lambda: call(supervisor, TRUE, workspace=next(workspaces))}
    empty = interleave(contenders, rounds // 2)
    folders = [next(workspaces) for _ in range(count)]
    with contextlib.ExitStack() as stack:
        before = used_kib()
        for number, folder in enumerate(folders):
            stack.enter_context(supervisor.start(SLEEP, workspace=folder, tenant=f"t{number % 50}",
                                                 limits={"timeoutUsec": -1}))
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
        yield [f"{name}, empty host", *(f"{ms} ms" for ms in spread(empty[name]))]
        yield [f"{name}, beside {count:,}", *(f"{ms} ms" for ms in spread(crowded[name])),
               *at_most(1.5, p50(crowded[name]) / p50(empty[name]), "empty")]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    main(__doc__, ["measure", "p50, or mean memory", "p99", "target", "verdict"], [idle],
         {"budget": {"running": 1100}})
