"""Descriptors run out under a call, and then the disk.

The call is refused or has one receipt, and the tool either never runs or finds itself confined
exactly as when nothing fails.
"""

import collections
import contextlib
from pathlib import Path

import audit
import scenarios
import supervisors
from audit import harness
from trial import CONFIG, Probe, Trial

PROCESSES = ["monitor", "server"]
VARIANTS = {"plain": {}, "proxy and terminal": scenarios.PROXY_AND_TERMINAL}


@contextlib.contextmanager
def probing(supervisor, folder, **fields):
    trial = Trial(supervisor, folder)
    probe = Probe(trial, **fields)
    assert probe.call() == "ran"
    trial.take_baseline()
    yield probe
    assert probe.call() == "ran"
    trial.check()


def descriptors(variant, process):
    """Gives the "monitor" or the "server" no spare descriptor, then more until a call runs."""
    results = collections.Counter()
    with supervisors.Root(CONFIG) as supervisor, harness.scratch() as folder, \
            probing(supervisor, folder, **VARIANTS[variant]) as probe:
        pid = {"monitor": supervisor.pid, "server": supervisor.server()}[process]
        with supervisor.connect() as connection:
            connection.call("List")
            used = len(supervisor.descriptors(pid))
            harness.limit_descriptors(pid, used)
            with contextlib.ExitStack() as stack:  # more than it can accept
                for _ in range(20):
                    stack.enter_context(supervisor.connect())
                results[probe.call(connection)] += 1
            for spare in range(100):
                harness.limit_descriptors(pid, used + spare)
                results[probe.call(connection)] += 1
                if results["ran"] == 3:
                    break
        harness.limit_descriptors(pid, 1024)
    print(f"{variant}, the {process} short of descriptors: {dict(results)}")
    return results


def disk():
    """Fills the file system of the receipt log, and frees it again."""
    with harness.scratch() as folder:
        state, results = folder / "state", collections.Counter()
        state.mkdir()
        small = harness.with_mounts(f"mount -t tmpfs -o size=8m,mode=700 small {state}")
        bulk = {f"bulk{n}": "x" * 250 for n in range(24)}
        with supervisors.Root(CONFIG, state_dir=state, wrapper=small) as supervisor, \
                probing(supervisor, folder, labels=bulk) as probe:
            filler = Path(f"/proc/{supervisor.pid}/root{state}/filler")
            with open(filler, "wb", buffering=0) as file:
                assert file.write(bytes(8 * harness.MIB)) < 8 * harness.MIB
            while results[audit.REFUSED] < 3:  # the log has set some room aside
                results[probe.call()] += 1
                assert results.total() < 5000, "a full disk refused no call"
            filler.unlink()
    print(f"full disk: {dict(results)}")
    return results
