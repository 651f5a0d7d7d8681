"""What every endurance run checks: one receipt for each accepted call, and nothing left behind."""

import collections
import contextlib
import os
import re
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system/support"))

import harness  # noqa: E402

# What a caller knows of its call, short of an outcome.
REFUSED, ACCEPTED, UNKNOWN = "(refused)", "(accepted)", "(unknown)"
SETTLED_SECONDS = 0.4 * harness.SLOW
PAGE_RECEIPTS = 50  # few, or the audit itself would swell the heap that it watches


class Ledger:
    """Holds the receipt log against what callers saw. A call is known by its label "call"."""

    def __init__(self):
        self.seen = {}  # name: an outcome, REFUSED, ACCEPTED or UNKNOWN
        self.totals = collections.Counter()
        self._cursor = None

    def _read(self, supervisor):
        while True:
            page = supervisor.call("ReadReceipts", cursor=self._cursor, limit=PAGE_RECEIPTS)
            self._cursor = page["cursor"]
            yield from page["receipts"]
            if page["atEnd"]:
                return

    def check(self, supervisor, ran=()):
        """Checks the calls since the last check. `ran` has a name for each run of a tool."""
        wait_idle(supervisor)
        logged = collections.defaultdict(list)
        for receipt in self._read(supervisor):
            logged[receipt["labels"]["call"]].append(receipt["outcome"])
        strays = set(logged) - set(self.seen)
        assert not strays, f"receipts that came late or twice: {sorted(strays)}"
        runs = collections.Counter(ran)
        for name, seen in self.seen.items():
            outcomes, story = logged[name], f"call {name}: caller saw {seen}, ran {runs[name]}"
            assert runs[name] <= len(outcomes) <= 1, f"{story}, logged {outcomes}"
            expected = {REFUSED: not outcomes, ACCEPTED: bool(outcomes), UNKNOWN: True}
            assert expected.get(seen, outcomes == [seen]), f"{story}, logged {outcomes}"
            self.totals[outcomes[0] if outcomes else "never accepted"] += 1
        self.seen = {}

    def summary(self):
        return ", ".join(f"{count} {outcome}" for outcome, count in self.totals.most_common())


def wait_idle(supervisor):
    # Twice: a request whose caller has hung up may still be unread the first time.
    for _ in range(2):
        harness.wait_until(lambda: not supervisor.call("List")["calls"], "all calls to end")


def take_runs(folders):
    """The names that tools have appended to the file "ran" in each folder since last time."""
    names = []
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            names += (folder / "ran").read_text().split()
            (folder / "ran").unlink()
    return names


def census(supervisor):
    children = supervisor.children()
    return {
        "descriptors": len(supervisor.descriptors()),
        "children": len(children),
        "zombies": sum(not harness.is_running(pid) for pid in children),
        "mounts": Path(f"/proc/{supervisor.pid}/mountinfo").read_text().count("\n"),
        "cgroups": sum(1 for _ in os.walk(supervisor.cgroup)),
    }


def settled_census(supervisor):
    """The census once no jail is left and the pool has filled."""
    def settled():
        before = census(supervisor)
        time.sleep(SETTLED_SECONDS)
        return census(supervisor) == before and not supervisor.leaves() and before

    counts = harness.wait_until(settled, "the supervisor to come to rest")
    assert counts["zombies"] == 0, counts
    return counts


def check_flat(supervisor, baseline):
    """Waits until nothing is above `baseline`, and returns the census."""
    deadline = time.monotonic() + harness.TIMEOUT / 4
    while True:
        counts = census(supervisor)
        if all(counts[key] <= baseline[key] for key in baseline):
            return counts
        assert time.monotonic() < deadline, f"{baseline} grew to {counts}:\n" + "\n".join(
            supervisor.descriptors())
        time.sleep(0.05)


def heap_bytes(supervisor):
    return supervisor.memory("RssAnon")


def dying_cgroups(supervisor):
    stat = (supervisor.cgroup / "cgroup.stat").read_text()
    return int(re.search(r"nr_dying_descendants (\d+)", stat)[1])
