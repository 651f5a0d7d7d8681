"""Calls of /bin/true without a pause, four in parallel."""

import contextlib
import time

from measure import TRUE, Driver, at_least, call, main, rivals, spawn, spread, turns

PARALLEL = 4
TARGETS = {"workspace": 1.5, "strict": 2}
SETTLE_SECONDS = 0.3  # the kernel frees namespaces late, at the cost of whoever runs next


def burst(drivers, jobs, usec):
    """The time of each run, and the seconds that all took."""
    time.sleep(SETTLE_SECONDS)
    start = time.monotonic()
    for driver, job in zip(drivers, jobs):
        driver.start(job, repeat_usec=usec)
    samples = [sample for driver in drivers for sample in driver.finish()]
    return samples, time.monotonic() - start


def sustain(jobs, quick):
    """Each contender's times and its rate. `jobs` has a job for each of its callers."""
    times, seconds = {name: [] for name in jobs}, dict.fromkeys(jobs, 0)
    with contextlib.ExitStack() as stack:
        drivers = [stack.enter_context(Driver()) for _ in range(PARALLEL)]
        for name in turns(jobs, 1 if quick else 15):
            samples, elapsed = burst(drivers, jobs[name], 500_000 if quick else 1_000_000)
            times[name] += samples
            seconds[name] += elapsed
    return times, {name: len(times[name]) / seconds[name] for name in jobs}


def sustained(supervisor, workspaces, quick):
    workspace = next(workspaces)
    ours = {f"tooljail, `{policy}`": policy for policy in TARGETS}
    others = [rivals(lambda: workspace, caller) for caller in range(PARALLEL)]
    jobs = {"bare spawn": [spawn(TRUE)] * PARALLEL}
    jobs |= {name: [contenders[name]() for contenders in others] for name in others[0]}
    jobs |= {name: [call(supervisor, TRUE, workspace=workspace, policy=policy)] * PARALLEL
             for name, policy in ours.items()}
    times, rates = sustain(jobs, quick)
    for name in jobs:
        line = [name, f"{rates[name]:.0f}", *spread(times[name])]
        if name in ours:
            line += at_least(TARGETS[ours[name]], rates[name] / rates["bubblewrap"], "bubblewrap")
        yield line


if __name__ == "__main__":
    main(__doc__, ["contender", "calls/s", "p50 ms", "p99 ms", "target", "verdict"], [sustained])
