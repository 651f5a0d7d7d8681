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
import network  # noqa: E402, F401
import rootless  # noqa: E402, F401
import sessions_support  # noqa: E402, F401

# What a caller knows of its call, short of an outcome.
REFUSED, ACCEPTED, UNKNOWN = "(refused)", "(accepted)", "(unknown)"
SETTLED_SECONDS = 0.4 * harness.SLOW
PATIENCE_SECONDS = harness.TIMEOUT / 4
PAGE_RECEIPTS = 50  # few, or the audit itself would swell the heap that it watches
HEAP_GROWTH_BYTES = 4 * harness.MIB
DYING_CGROUPS = 2000


class Ledger:
    """Holds the receipt log against what callers saw. A call is known by its label "call"."""

    def __init__(self):
        self.seen = {}  # name: an outcome, REFUSED, ACCEPTED or UNKNOWN
        self.usage = {}  # name: that of the receipt which its caller got
        self.totals, self.receipts = collections.Counter(), 0
        self._cursor = None

    def note(self, call):
        self.seen[call.name] = call.seen
        if call.usage:
            self.usage[call.name] = call.usage

    def _read(self, supervisor):
        while True:
            page = supervisor.call("ReadReceipts", cursor=self._cursor, limit=PAGE_RECEIPTS)
            assert not page.get("damagedBytes"), "the log is damaged"
            self._cursor = page["cursor"]
            yield from page["receipts"]
            if page["atEnd"]:
                return

    def check(self, supervisor, ran=()):
        """Checks the calls since the last check, and returns their receipts.

        `ran` has a name for each run of a tool.
        """
        wait_idle(supervisor)
        logged, receipts = collections.defaultdict(list), list(self._read(supervisor))
        for receipt in receipts:
            assert (name := receipt["labels"].get("call")), f"a receipt lacks its label: {receipt}"
            logged[name].append(receipt["outcome"])
            assert self.usage.get(name, receipt["usage"]) == receipt["usage"], (
                f"call {name}: caller saw {self.usage[name]}, logged {receipt['usage']}")
        strays = set(logged) - set(self.seen)
        assert not strays, f"receipts that came late or twice: {sorted(strays)}"
        runs = collections.Counter(ran)
        assert set(runs) <= set(self.seen), f"tools that ran late: {set(runs) - set(self.seen)}"
        for name, seen in self.seen.items():
            outcomes, story = logged[name], f"call {name}: caller saw {seen}, ran {runs[name]}"
            assert runs[name] <= len(outcomes) <= 1, f"{story}, logged {outcomes}"
            expected = {REFUSED: not outcomes, ACCEPTED: bool(outcomes), UNKNOWN: True}
            assert expected.get(seen, outcomes == [seen]), f"{story}, logged {outcomes}"
            self.totals[outcomes[0] if outcomes else "never accepted"] += 1
        self.seen, self.usage = {}, {}
        self.receipts += len(receipts)
        return receipts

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


def locked_uids(supervisor):
    """How many uids the monitor holds: each is a locked byte of a file."""
    count = 0
    for info in Path(f"/proc/{supervisor.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            for first, last in re.findall(r"OFDLCK .* (\d+) (\d+)$", info.read_text(), re.M):
                count += int(last) - int(first) + 1
    return count


def loop_devices(supervisor):
    count = 0
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):  # it is being detached
            count += str(supervisor.state_dir) in path.read_text()
    return count


def count_descriptors(pids):
    count = 0
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            count += len(os.listdir(f"/proc/{pid}/fd"))
    return count


def census(supervisor):
    """All that could be left behind. Every jail's processes descend from the monitor."""
    children, processes = supervisor.children(), supervisor.descendants()
    return {
        "descriptors": count_descriptors([supervisor.pid, *processes]),
        "processes": len(processes),
        "zombies": sum(not harness.is_running(pid) for pid in children),
        "mounts": Path(f"/proc/{supervisor.pid}/mountinfo").read_text().count("\n"),
        "cgroups": sum(1 for _ in os.walk(supervisor.cgroup)),
        "uids": locked_uids(supervisor),
        "loop devices": loop_devices(supervisor),
        "stage folders": len(list(supervisor.state_dir.glob("stages/*"))),
    }


def inventory(supervisor):
    lines = [f"stage {path.name}" for path in supervisor.state_dir.glob("stages/*")]
    lines += [f"cgroup {path}" for path in harness.matching(supervisor.cgroup, "calls/**/")]
    for pid in [supervisor.pid, *supervisor.descendants()]:
        with contextlib.suppress(FileNotFoundError):
            held = (re.sub(r":\[\d+\]|.*/", "", name) for name in supervisor.descriptors(pid))
            lines += [f"{pid} {harness.command_line(pid)[:2]} {dict(collections.Counter(held))}"]
    return "\n".join(lines)


def settled_census(supervisor):
    """The census once no jail is left and the pool has filled."""
    def settled():
        before = census(supervisor)
        time.sleep(SETTLED_SECONDS)
        return census(supervisor) == before and not supervisor.leaves() and before

    counts = harness.wait_until(settled, "the supervisor to come to rest")
    assert counts["zombies"] == counts["loop devices"] == counts["stage folders"] == 0, counts
    return counts


def check_empty(supervisor):
    """Waits until nothing of any call is left: only the server, and the pool with its uids."""
    def is_empty():
        counts, pool = census(supervisor), len(supervisor.children())
        return (counts["processes"] == pool + 1 and counts["uids"] <= pool
                and not counts["zombies"] + counts["loop devices"] + counts["stage folders"]
                and not harness.matching(supervisor.cgroup, "calls/*/"))

    harness.wait_until(is_empty, "the last of the calls to go")


def check_flat(supervisor, baseline):
    """Waits until nothing is above `baseline`, and returns the census."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        counts = census(supervisor)
        if all(counts[key] <= baseline[key] for key in baseline):
            return counts
        assert time.monotonic() < deadline, f"{baseline} grew to {counts}:\n{inventory(supervisor)}"
        time.sleep(0.05)


def heap_bytes(supervisor):
    return supervisor.memory("RssAnon")


def check_heap(supervisor, first_bytes):
    """A sanitizer holds freed memory back, and reports leaks itself at the end."""
    growth = heap_bytes(supervisor) - first_bytes
    assert growth <= HEAP_GROWTH_BYTES or supervisor.is_sanitized(), f"the heap grew by {growth}"


def log_bytes(supervisor):
    total = 0
    for path in supervisor.state_dir.glob("receipts/*.jsonl"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def dying_cgroups(supervisor):
    stat = (supervisor.cgroup / "cgroup.stat").read_text()
    return int(re.search(r"nr_dying_descendants (\d+)", stat)[1])
